"""Makes the models that ship with the package. docs/pretrained.md has the commands.

Each part reads the files of those before it from the current folder, and writes its own there.
"""

import argparse
import logging
import random
import shutil
from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from families import family_pairs, spelling
from inference import inference_logits
from labels import Calibration, joined_labels, joined_scores, may_match, stated_labels
from learning import (
    RATINGS,
    Labels,
    Pace,
    Rows,
    head_inputs,
    judge,
    learn,
    make_rows,
    refit_ratings,
)
from retriever import Embedder, fit_retriever
from safetensors.torch import load_file, save_file
from students import (
    BASE,
    BASE_RANK,
    LARGE,
    MINILM,
    PINNED_BASE,
    adapting,
    between,
    fast_student,
    larger_student,
    new_scorer,
    trained,
)
from unlabelled import COLUMNS, contexts_of, searched_pairs, turned_pairs

from phrasematch.data.text import canonical
from phrasematch.features.tokens import GroupTokenizer
from phrasematch.model.hub import backbone_folder
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer
from phrasematch.store.catalogue import PRETRAINED, PRETRAINED_FAST
from phrasematch.store.exports import Export
from phrasematch.store.runs import Run

log = logging.getLogger(__name__)

TRIPLES = Path(__file__).parents[1] / "benchmarks/labels/triples.tsv"
TERMS, STATED = Path("terms.csv"), Path("stated.csv")
PAIRS, LABELS = Path("pairs.parquet"), Path("labels.parquet")
LARGER, FAST, RETRIEVER = "larger.safetensors", "fast.safetensors", "retriever.safetensors"
# Of each kind of pair: how often an epoch shows it, and its weight in the loss.
JUDGE_DIET = {"rated": (4, 1.0), "stated": (1, 0.4)}
STUDENT_DIET = {"rated": (8, 1.0), "turned": (2, 0.8), "stated": (1, 0.8), "searched": (1, 0.6)}
# By then the students know the rated pairs by heart, and would learn nothing from them.
LAST_DIET = {"family": (1, 1.0), "turned": (1, 1.0), "stated": (1, 0.7), "searched": (1, 1.0)}
# The share of the groups in which `pretrained` sees each target alone.
ISOLATED = {"rated": 0.4, "turned": 0.4, "stated": 0.95, "searched": 0.9}
RATED_ANCHORS = 12_000


class Ending(NamedTuple):
    reminders: int
    """Pairs of each earlier kind in the last lesson."""
    share: float
    synonym_weight: float
    """Of the families' synonyms. It is the least with which 65% of the held-out ones are named."""


LARGER_ENDING, FAST_ENDING = Ending(2500, 0.45, 1.6), Ending(5000, 0.5, 3.0)


def read(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, keep_default_na=False, dtype={"rating": str, "ratings": str})


def state(args: argparse.Namespace) -> None:
    """The patents' terms, and what people have stated of pairs."""
    import statements
    from patents import read_patents, term_table

    patents, rng = list(read_patents(args.data)), random.Random(0)
    table = term_table(patents)
    table.to_csv(TERMS, index=False)
    terms = set(table["term"])
    sources = {
        "WordNet": statements.wordnet(args.wordnet, rng),
        "WordNet's opposites": statements.opposite_terms(args.wordnet, terms),
        "NASA Thesaurus": statements.nasa(args.thesaurus, rng),
        "CPC": statements.cpc(args.data / "cpc_groups.csv.xz", terms, rng),
        "Abbreviations": statements.defined(patents, rng),
        "Patents": statements.drafted(patents, terms, rng),
        "Random": statements.unrelated(sorted(terms), 8000, rng),
    }
    statements.stated_pairs(sources).to_csv(STATED, index=False)


def pair(args: argparse.Namespace) -> None:
    """Every pair that is to be learnt, with its kind: rated, stated, turned or searched."""
    rated = read(args.data / "train_rated.csv").merge(read(args.data / "folds.csv"))
    rated = rated.assign(target=rated["target"].map(canonical), ratings=rated["rating"])
    terms, stated = read(TERMS), read(STATED)
    names = stated.loc[(stated["part"] == "train") & (stated["ratings"] == "3 4"), "anchor"]
    rated_phrases = sorted({*rated["anchor"], *rated["target"]})
    searchable = sorted({*terms["term"], *names, *rated_phrases})
    phrases, embedder = sorted({*searchable, *stated["anchor"]}), Embedder(MINILM)
    vectors = pd.DataFrame(embedder.all_vectors(embedder.tokens(phrases)).cpu().numpy(), phrases)

    related, classed = rated[rated["score"] >= 0.5], terms[terms["context"] != ""]
    classes = dict(zip(related["target"], related["context"], strict=True))
    classes |= dict(zip(classed["term"], classed["context"], strict=True))
    contexts = contexts_of(vectors, classes)
    common = terms.loc[terms["patents"] >= 3, "term"]
    anchors = sorted({*common, *names, *random.Random(0).sample(rated_phrases, RATED_ANCHORS)})
    company = {
        term: text.split("|") for term, text in terms[["term", "company"]].to_numpy() if text
    }
    searched = searched_pairs(anchors, vectors.loc[searchable], company)
    kinds = {
        "rated": pd.concat([rated, rated.assign(context="")]).drop(columns=["score", "rating"]),
        "stated": stated.assign(context=stated["anchor"].map(contexts)),
        "turned": turned_pairs(rated, least_score=0.5),
        "searched": searched.assign(context=searched["anchor"].map(contexts)),
    }
    parts = [rows.assign(kind=kind).sort_values(COLUMNS[0]) for kind, rows in kinds.items()]
    pairs = pd.concat(parts).drop_duplicates(COLUMNS).reset_index(drop=True)
    pairs = pairs.fillna({"ratings": "", "part": "train", "fold": -1, "source": ""})
    pairs = pairs[~_is_kept_back(pairs, stated, args.data)].reset_index(drop=True)
    stated_labels(pairs).to_parquet(PAIRS)
    log.info("Pairs: %s", pairs["kind"].value_counts().to_dict())


def _is_kept_back(pairs: pd.DataFrame, stated: pd.DataFrame, data: Path) -> "pd.Series[bool]":
    """The triples' pairs, the validation split's anchors, and other copies of held-out pairs."""
    keys = {phrase: spelling(phrase) for phrase in {*pairs["anchor"], *pairs["target"]}}
    anchors, targets = pairs["anchor"].map(keys), pairs["target"].map(keys)
    triples = pd.read_csv(TRIPLES, sep="\t")[["term", "synonym", "neighbour"]].map(spelling)
    tested = {"|".join(pair) for triple in triples.to_numpy() for pair in permutations(triple, 2)}
    held_out = stated[stated["part"] != "train"]
    unseen = held_out["anchor"].map(spelling) + "|" + held_out["target"].map(spelling)
    validation = set(read(data / "validation.csv")["anchor"].map(spelling))
    both, is_made = anchors + "|" + targets, pairs["kind"] != "rated"
    is_copy = both.isin(set(unseen)) & is_made & (pairs["part"] == "train")
    in_validation = is_made & (anchors.isin(validation) | targets.isin(validation))
    return both.isin(tested) | is_copy | in_validation


def _tested_phrases(data: Path) -> set[str]:
    triples = pd.read_csv(TRIPLES, sep="\t")[["term", "synonym", "neighbour"]]
    anchors = TRIPLES.with_name("anchors.txt").read_text("utf-8").splitlines()
    return {*triples.to_numpy().flat, *anchors, *read(data / "validation.csv")["anchor"]}


def _rows(
    tokenizer: GroupTokenizer,
    pairs: pd.DataFrame,
    diet: dict[str, tuple[int, float]],
    isolated: dict[str, float],
) -> Rows:
    parts = []
    for kind, (passes, _) in diet.items():
        rows = pairs[(pairs["kind"] == kind) & (pairs["part"] == "train")]
        for seed in range(passes):
            # The rated pairs are there twice. One pass in four takes those without their context.
            is_shown = (rows["context"] == "") == (seed % 4 == 3)
            shown = rows[is_shown] if kind == "rated" else rows
            parts.append(make_rows(tokenizer, shown, isolated.get(kind, 1), seed))
    return Rows.joined(parts)


def _labels(
    pairs: pd.DataFrame, diet: dict[str, tuple[int, float]], synonym_weight: float = 1.6
) -> Labels:
    weights = {kind: weight for kind, (_, weight) in diet.items()}
    shares = pairs["kind"].map(weights).fillna(0)
    shares[(pairs["kind"] == "family") & (pairs["ratings"] == "3 4")] *= synonym_weight
    return Labels.of(pairs.assign(weight=shares))


def train_judge(args: argparse.Namespace) -> None:
    """A large model learns people's labels but one fold's, and then judges each pair alone."""
    torch.manual_seed(args.fold)
    pairs, scorer = pd.read_parquet(PAIRS), new_scorer(LARGE, isolated=1, dropout=0.1)
    scorer.network.word_embeddings.requires_grad_(False)
    rows = _rows(scorer.tokenizer, pairs[pairs["fold"] != args.fold], JUDGE_DIET, {})
    every_row = make_rows(scorer.tokenizer, pairs, isolated=1)
    learn(scorer.network, rows, _labels(pairs, JUDGE_DIET), Pace(4e-5, 1e-3, 0.96, rows=16))
    judged = judge(scorer.network, every_row, len(pairs))
    save_file({"judged": judged.half()}, f"judge{args.fold}.safetensors")
    held_out = (pairs["fold"] == args.fold) & (pairs["context"] != "")
    scores = pd.Series(judged[:, 0].numpy())[held_out]
    log.info("Pearson on fold %d, each pair alone: %.4f", args.fold, scores.corr(pairs["low"]))


def see_groups(args: argparse.Namespace) -> None:
    """Each fold of the runs scores every group as a whole, but the rated ones that it has seen."""
    pairs = pd.read_parquet(PAIRS)
    for run in map(Run.named, args.runs):
        rows = None
        for fold in (result.fold for result in run.results()):
            if (file := Path(f"groups-{run.name}-{fold}.parquet")).exists():
                continue
            scorer = load_scorer(run.model(fold), torch.device("cpu"))
            rows = rows or make_rows(scorer.tokenizer, pairs, isolated=0)
            scores = pd.DataFrame({"score": judge(scorer.network, rows, len(pairs))[:, 0].numpy()})
            scores[pairs["fold"].isin([-1, fold])].to_parquet(file)


def label(args: argparse.Namespace) -> None:
    pairs = pd.read_parquet(PAIRS)
    files = {int(file.stem[-1]): file for file in Path().glob("judge?.safetensors")}
    judges = {fold: load_file(file)["judged"].float() for fold, file in files.items()}
    judged = torch.stack(list(judges.values())).mean(dim=0)
    for fold, verdicts in judges.items():  # the others have seen these labels
        held_out = torch.tensor((pairs["fold"] == fold).to_numpy())
        judged[held_out] = verdicts[held_out]
    inferred, asked = torch.zeros(len(pairs), 6), may_match(judged)
    log.info("The inference model reads %d pairs.", asked.sum())
    inferred[asked] = inference_logits(backbone_folder(BASE), pairs[asked.numpy()])
    seen = [pd.read_parquet(file)["score"] for file in Path().glob("groups-*.parquet")]
    in_groups = pd.concat(seen, axis=1).mean(axis=1).reindex(pairs.index)
    judged[:, 0] = joined_scores(pairs, judged[:, 0], in_groups)

    unseen = torch.tensor((pairs["fold"].isin(list(judges)) | (pairs["part"] == "dev")).to_numpy())
    wanted = torch.tensor(pairs[RATINGS].to_numpy(np.float32))
    calibration = Calibration.fit(judged[unseen], inferred[unseen], wanted[unseen])
    ratings = calibration(judged, inferred).softmax(dim=1)
    joined_labels(pairs, judged, ratings).to_parquet(LABELS)


def larger(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    pairs, scorer = pd.read_parquet(LABELS), larger_student()
    rows = _rows(scorer.tokenizer, pairs, STUDENT_DIET, ISOLATED)
    with adapting(scorer.network, LARGER):
        learn(scorer.network, rows, _labels(pairs, STUDENT_DIET), Pace(8e-4, 1e-3, 0.97, 64, 2))


def fast(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    pairs, scorer = pd.read_parquet(LABELS), fast_student()
    rows = _rows(scorer.tokenizer, pairs, STUDENT_DIET, {})
    learn(scorer.network, rows, _labels(pairs, STUDENT_DIET), Pace(6e-4, 1e-3, 0.92, 128, 7))
    save_file(scorer.network.half().state_dict(), FAST)


def _last_lesson(data: Path, reminders: int) -> pd.DataFrame:
    """The families' pairs, among about as many as `reminders` of each kind that was learnt."""
    families = stated_labels(family_pairs(_tested_phrases(data)).query("part == 'train'"))
    learnt = pd.read_parquet(LABELS).query("part == 'train' and kind != 'rated'")
    # The teachers doubt many true synonyms, and those doubts are not to be learnt again.
    is_doubted = (learnt["kind"] == "searched") & (learnt["3"] + learnt["4"] > 0.2)
    parts = [families.assign(kind="family")]
    for _, rows in learnt[~is_doubted].groupby("kind"):
        groups = rows.groupby(["anchor", "context"]).ngroup()
        drawn = groups.drop_duplicates().sample(frac=reminders / len(rows), random_state=0)
        parts.append(rows[groups.isin(drawn)].assign(high=rows["low"]))
    return pd.concat(parts, ignore_index=True)


def sharpen_larger(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    pairs, scorer = _last_lesson(args.data, LARGER_ENDING.reminders), larger_student()
    rows = _rows(scorer.tokenizer, pairs, LAST_DIET, ISOLATED)
    with adapting(scorer.network, f"sharp-{LARGER}", start=LARGER):
        learn(scorer.network, rows, _labels(pairs, LAST_DIET), Pace(3e-4, 1e-4, 0.97, 4))


def sharpen_fast(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    pairs, scorer = _last_lesson(args.data, FAST_ENDING.reminders), trained(fast_student(), FAST)
    rows = _rows(scorer.tokenizer, pairs, LAST_DIET, {})
    learn(scorer.network, rows, _labels(pairs, LAST_DIET), Pace(1.5e-4, 1e-4, 0.92, 8, 2))
    save_file(scorer.network.half().state_dict(), f"sharp-{FAST}")


def retriever(args: argparse.Namespace) -> None:
    pairs = pd.read_parquet(LABELS).query("part == 'train'")
    abstracts = list(read(args.data / "abstracts.csv.xz")["abstract"])
    save_file(fit_retriever(MINILM, pairs, abstracts, steps=700), RETRIEVER)


def _finished(student: Callable[[], Scorer], file: str, ending: Ending, data: Path) -> Scorer:
    """The last lesson also spoils scores, so the student keeps a part of it.

    Its ratings, which no score reads, then learn the whole lesson.
    """
    before, after = trained(student(), file), trained(student(), f"sharp-{file}")
    scorer, pairs = between(before, after, ending.share), _last_lesson(data, ending.reminders)
    features, positions = head_inputs(scorer.network, _rows(scorer.tokenizer, pairs, LAST_DIET, {}))
    assert scorer.network.ratings
    labels = _labels(pairs, LAST_DIET, ending.synonym_weight)
    refit_ratings(scorer.network.ratings, features, positions, labels, stiffness=0.03)
    scorer.network.cpu()
    return scorer


def pack(args: argparse.Namespace) -> None:
    from packing import pack_adapter, pack_export

    rated, output = read(args.data / "train_rated.csv"), args.output.absolute()
    scorer = _finished(larger_student, LARGER, LARGER_ENDING, args.data)
    pack_adapter(scorer, PINNED_BASE, BASE_RANK, rated, Run(output / PRETRAINED.name))
    scorer = _finished(fast_student, FAST, FAST_ENDING, args.data)
    pack_export(scorer, rated, Export(output / PRETRAINED_FAST.name))
    shutil.copyfile(RETRIEVER, output / PRETRAINED.name / RETRIEVER)


def main() -> None:
    labelling = state, pair, train_judge, see_groups, label
    functions = *labelling, larger, fast, retriever, sharpen_larger, sharpen_fast, pack
    parts = {function.__name__.replace("_", "-"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="+", choices=parts)
    add("--data", type=Path, required=True, help="As in docs/results.md.")
    add("--wordnet", type=Path, default="/usr/share/wordnet", help="WordNet 3.0's folder.")
    add("--thesaurus", type=Path, default="thesaurus.csv", help="The NASA Thesaurus.")
    add("--fold", type=int, default=0, help="train-judge: the fold that it holds out.")
    add(
        "--runs",
        nargs="+",
        default=["best", "nli-deberta-v3-large"],
        help="see-groups: the teachers.",
    )
    add("--output", type=Path, default=PRETRAINED.folder.parent, help="pack. Default: the package.")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    for part in args.parts:
        parts[part](args)


if __name__ == "__main__":
    main()
