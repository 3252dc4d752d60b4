"""Whether the shipped models tell a synonym from a neighbour. Each pair is judged alone.

It uses public names alone, so that it also runs with an earlier commit on the PYTHONPATH.
"""

import argparse
import os
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score
from tables import record

from phrasematch import Index, Matcher, read_pairs

LABELS = Path(__file__).resolve().with_name("labels")
# The ratings that recipes/statements.py gives to each kind of statement.
SYNONYM, SIBLING, RELATED, UNRELATED = "3 4", "2c 1a 1d", "2a 2b 2c 1a 1b 1c 1d", "0"
PAIRS_OF_A_KIND, CANDIDATES = 150, 30


def judged(matcher, pairs):
    """With the columns prediction, probability, and is_named if it is called a synonym."""
    pairs = pairs.reset_index(drop=True)
    relations = matcher.relations(pairs, independent=True)
    return pairs.assign(
        prediction=matcher.predict(pairs, independent=True),
        probability=relations.probability,
        is_named=relations.relation.isin(["synonym", "same"]),
    )


def held_out(args, *ratings):
    stated = pd.read_csv(args.stated, keep_default_na=False, dtype=str).query("part == 'test'")
    shuffled = stated[stated.ratings.isin(ratings)].sample(frac=1, random_state=0)
    return shuffled.groupby(["source", "ratings"]).head(PAIRS_OF_A_KIND)


def triples(matcher, name, args):
    rows = pd.read_csv(LABELS / "triples.tsv", sep="\t").rename(columns={"term": "anchor"})
    for context, label in ((rows.context, "With its class"), ("", "None")):
        synonyms = judged(matcher, rows.assign(target=rows.synonym, context=context))
        neighbours = judged(matcher, rows.assign(target=rows.neighbour, context=context))
        shares = {
            "The synonym scores higher": synonyms.prediction > neighbours.prediction,
            "Synonyms named so": synonyms.is_named,
            "Neighbours named synonyms": neighbours.is_named,
        }
        figures = {column: f"{values.mean():.1%}" for column, values in shares.items()}
        record("triples", [{"Model": name, "Context": label, **figures}], keys=2)


def validation(matcher, name, args):
    pairs = read_pairs(args.data / "validation.csv", labelled=True)
    alone = judged(matcher, pairs)
    is_synonym, named = alone.score >= 0.75, alone[alone.is_named]
    sure = named[named.probability.between(0.7, 0.9)]
    surest = named.sort_values("probability", ascending=False).score >= 0.75
    surest = surest[surest.cumsum() <= 0.45 * is_synonym.sum()]
    row = {
        "Model": name,
        "Pearson, in groups": f"{matcher.predict(pairs).corr(pairs.score):.4f}",
        "Each pair alone": f"{alone.prediction.corr(alone.score):.4f}",
        "Named synonyms that are": f"{is_synonym[alone.is_named].mean():.0%}",
        "Synonyms found": f"{alone.is_named[is_synonym].mean():.0%}",
        "Right, of the surest that find 45%": f"{surest.mean():.0%}",
        "Right, of those named at 70% to 90%": f"{(sure.score >= 0.75).mean():.0%} of {len(sure)}",
    }
    record("pretrained", [row])


def sources(matcher, name, args):
    pairs = judged(matcher, held_out(args, SYNONYM, SIBLING, RELATED, UNRELATED))
    by_kind = dict(list(pairs.groupby("ratings")))
    plain = pd.concat([by_kind[RELATED], by_kind[UNRELATED]])
    named = pairs.groupby(["ratings", "source"]).is_named.mean()
    row = {"Model": name}
    row |= {
        f"{source}: synonyms": named[SYNONYM, source] for source in ("WordNet", "Abbreviations")
    }
    row |= {f"{source}: siblings": share for source, share in named[SIBLING].items()}
    row.pop("WordNet's opposites: siblings", None)  # too few
    row["Related above unrelated"] = roc_auc_score(plain.ratings == RELATED, plain.prediction)
    record("sources", [{key: x if key == "Model" else f"{x:.0%}" for key, x in row.items()}])


def retriever(matcher, name, args):
    """With as many results as candidates, the model changes only their order."""
    pairs = held_out(args, SYNONYM, "3 4 2b").groupby("source").head(100)
    phrases = sorted({*read_pairs(args.data / "train.csv").target, *pairs.anchor, *pairs.target})
    Index.build(phrases, "phrases")
    queries = pairs[["anchor"]].drop_duplicates()
    results = Index.load("phrases", model=matcher).search(queries, top=CANDIDATES)
    offered = set(zip(results.anchor, results.target, strict=True))
    is_offered = pd.Series(map(offered.__contains__, zip(pairs.anchor, pairs.target, strict=True)))
    shares = is_offered.groupby(pairs.source.to_numpy()).mean()
    row = {"Retriever": args.label or "Now", "All": f"{is_offered.mean():.0%} of {len(pairs)}"}
    record("retriever", [row | {source: f"{share:.0%}" for source, share in shares.items()}])


def queries(matcher, name, args):
    """The terms that enter a Boolean query, other than those that hold the anchor's own words."""
    index, rows = Index.load("abstracts", model=None if name == "`pretrained`" else matcher), []
    for anchor in (LABELS / "anchors.txt").read_text("utf-8").splitlines():
        table = index.synonyms(anchor)
        for term in table.target[table.is_match]:
            if anchor not in term.lower().replace("-", " "):
                rows.append((anchor, term.lower()))
    terms = pd.DataFrame(rows, columns=["anchor", "term"])
    terms = terms.merge(pd.read_csv(LABELS / "queries.tsv", sep="\t"), "left")
    if terms.belongs.isna().any():
        raise SystemExit(f"Label these:\n{terms[terms.belongs.isna()].to_csv(index=False)}")
    counts = terms.groupby("anchor").size()
    row = {
        "Model": name,
        "Terms": len(terms),
        "That belong": f"{(terms.belongs == 'yes').mean():.0%}",
    }
    record("queries", [row | {"Anchors with two or more": f"{(counts >= 2).sum()} of 30"}])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (triples, validation, sources, retriever, queries)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--label", default="", help="An earlier commit's name in the tables.")
    parser.add_argument("--stated", type=Path, default="stated.csv", help="The recipe's, in WORK.")
    parser.add_argument("--models", nargs="+", default=["pretrained", "pretrained-fast"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    args = parser.parse_args()
    args.data = args.data.resolve()
    os.chdir(args.work)
    for model in args.models:
        matcher = Matcher.load(model)
        for part in args.parts:
            parts[part](matcher, f"`{model}` {args.label}".strip(), args)
