"""How well documents are found, beside BM25 and all-MiniLM-L6-v2's cosine.

The files in labels/ are model-labelled. benchmarks/engine.py has the times.
"""

import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import bm25s
import numpy as np
import pandas as pd
from command_line import parser_for, run_parts
from scipy.optimize import minimize
from scipy.special import expit
from tables import record

from phrasematch import Index
from phrasematch.search.index import ranking
from phrasematch.search.index.retriever import Retriever
from phrasematch.search.index.signals import Probe
from phrasematch.search.language.terms import stem

LABELS = Path(__file__).resolve().with_name("labels")
# A document below this rank counts as not found, for every method.
TOP = 30
FOLDS = 5
FITTED_TITLES = 600


@cache
def patents(data):
    table = pd.read_csv(data / "patents.csv", dtype=str, keep_default_na=False)
    return table.rename(columns=lambda name: name.removeprefix("patent_"))


class Task(NamedTuple):
    name: str
    documents: pd.DataFrame
    queries: pd.DataFrame
    """text, wanted (a list of rows), source (its own row, or -1) and group."""


def indexed(task):
    if not Path("indexes", task.name).exists():
        Index.build(task.documents, task.name)
    return Index.load(task.name)


def citation_task(data):
    columns = ["id", "title", "abstract", "date", "cpc", "topic"]
    table = pd.read_csv(data / "landscapes.csv.xz", dtype=str, keep_default_na=False)
    table = table.drop_duplicates("id", ignore_index=True)[columns]
    rows = pd.read_csv(data / "citations.csv").map(
        dict(zip(table.id, table.index, strict=True)).get
    )
    wanted = rows.groupby("citing").cited.agg(list)
    citing = table.loc[wanted.index]
    queries = {
        "text": texts_of(citing),
        "wanted": wanted,
        "source": citing.index,
        "group": citing.topic,
    }
    return Task("citations", table.drop(columns="topic"), pd.DataFrame(queries))


def passage_task(data):
    table = pd.read_csv(data / "claim_passages.csv.xz")
    table["row"], passages = table.passage.factorize()
    claims = table[table.label == 1].groupby("claim", sort=False)
    queries = claims.agg(wanted=("row", list), group=("application", "first"))
    documents = pd.DataFrame(
        {"id": [f"p{row}" for row in range(len(passages))], "abstract": passages}
    )
    return Task("passages", documents, queries.assign(text=queries.index, source=-1))


def title_tasks(data, half):
    """Titles are left out of the documents. Even rows are for fitting, and odd ones the test."""
    table = patents(data)
    documents = table[["number", "abstract"]].rename(columns={"number": "id"})
    queries = pd.read_csv(LABELS / "rewordings.tsv", sep="\t", dtype=str)[half::2]
    queries = queries.merge(table.reset_index(), left_on="patent_number", right_on="number")
    queries = queries.assign(wanted=[[row] for row in queries["index"]], source=-1, group=0)
    return [
        Task("titles", documents, queries.assign(text=queries[column]))
        for column in ("title", "rewording")
    ]


def texts_of(documents):
    return (
        documents.title + ". " + documents.abstract if "title" in documents else documents.abstract
    )


def peer_vectors(name, texts):
    """MiniLM in float32 ONNX, cut at 256 tokens as sentence-transformers cuts."""
    file = Path(f"peer-{name}.npy")
    if not file.exists():
        retriever = Retriever.stock()
        retriever.tokenizer.enable_truncation(256)
        np.save(file, retriever.whole(list(texts)))
    return np.load(file)


def peer_scores(task):
    """For each method, a row of scores for each query."""
    texts, options = (
        texts_of(task.documents).tolist(),
        {"return_ids": False, "show_progress": False},
    )

    def tokens(texts):
        return bm25s.tokenize(texts, stemmer=lambda words: list(map(stem, words)), **options)

    def standard(scores):
        return (scores - scores.mean(1, keepdims=True)) / (scores.std(1, keepdims=True) + 1e-9)

    engine = bm25s.BM25()
    engine.index(tokens(texts), show_progress=False)
    bm25 = np.array(list(map(engine.get_scores, tokens(task.queries.text.tolist()))))
    vectors = peer_vectors(task.name, texts)
    if task.name == "citations":
        cosine = vectors[task.queries.source] @ vectors.T
    else:
        cosine = peer_vectors(f"{task.name}-queries", task.queries.text) @ vectors.T
    return {"BM25": bm25, "Cosine": cosine, "Both": standard(cosine) + standard(bm25) / 2}


def recall(order, query):
    found = [row for row in order[:11] if row != query.source][:10]
    return len({*found} & {*query.wanted}) / len(query.wanted)


class Pool(NamedTuple):
    rows: np.ndarray
    signals: np.ndarray
    query: tuple


def pools(task, weights, with_source=True):
    """What `search` orders for each query that has the kind of signals that `weights` names."""
    collection = indexed(task).collection
    collection.document = cache(collection.document)  # the same ones come up again and again
    everything, found = np.arange(len(task.documents)), []
    assert collection.table.id.tolist() == task.documents.id.tolist()
    for query in task.queries.itertuples():
        probe = Probe.of_text(collection, query.text)
        allowed = everything if with_source else everything[everything != query.source]
        order, [signals] = ranking.shortlist(collection, [probe], allowed, False)
        is_other_kind = signals.keys() != weights.keys()
        if is_other_kind:  # its order is fixed, as a single signal
            fixed = ranking.SHORT_WEIGHTS if probe.is_short else ranking.LONG_WEIGHTS
            values = sum(weight * signals[name] for name, weight in fixed.items())
        else:
            values = np.stack([signals[name] for name in weights], axis=1)
        found.append(Pool(order[: len(values)], values, query))
    return found


def fitted(pools_of_tasks, depth):
    """The weights that put most wanted rows above a smooth `depth`. Each task counts alike."""
    gaps, shares, rivals = [], [], []
    for task_pools in pools_of_tasks:
        for rows, signals, query in task_pools:
            for place in np.flatnonzero(np.isin(rows, query.wanted)) if signals.ndim == 2 else []:
                gaps.append(signals - signals[place])
                shares.append(1 / len(query.wanted) / len(task_pools))
                rivals.append((rows != query.source) & (rows != rows[place]))
    gaps, shares, rivals = map(np.array, (gaps, shares, rivals))
    scales = gaps.std(axis=1).mean(axis=0) + 1e-6
    gaps = gaps / scales

    def loss(weights):
        ahead = rivals * expit(gaps @ weights)
        ranks = ahead.sum(axis=1) / depth
        credits = 1 / (1 + ranks**2)
        slopes = (shares * 2 * credits**2 * ranks / depth)[:, None] * ahead * (1 - ahead)
        return 2e-4 * weights @ weights - shares @ credits, 4e-4 * weights + np.tensordot(
            slopes, gaps
        )

    weights = minimize(loss, np.ones(len(scales)) / 2, jac=True, method="L-BFGS-B").x / scales
    return weights / np.abs(weights).sum()


def ordered(pool, weights):
    sums = pool.signals @ weights if pool.signals.ndim == 2 else pool.signals
    return pool.rows[np.argsort(-sums, kind="stable")]


def fit(args):
    """Prints the weights of a short text's signals, for ranking.py."""
    plain, reworded = title_tasks(args.data, 0)
    table = patents(args.data)
    listed = pd.read_csv(LABELS / "rewordings.tsv", sep="\t", dtype=str).patent_number
    others = table[~table.number.isin(listed)].sample(FITTED_TITLES, random_state=0)
    queries = others.assign(text=others.title, wanted=[[row] for row in others.index], source=-1)
    tasks = [plain._replace(queries=queries), reworded]
    short = [pools(task, ranking.SHORT_WEIGHTS) for task in tasks]
    print(dict(zip(ranking.SHORT_WEIGHTS, fitted(short, 1.5).round(3).tolist(), strict=True)))


def citations(args):
    """Each fifth of the topics and applications is ranked by weights fitted on the others.

    Also prints the weights that are fitted on all, for ranking.py.
    """
    tasks = [citation_task(args.data), passage_task(args.data)]
    task_pools = [pools(task, ranking.LONG_WEIGHTS) for task in tasks]
    print(dict(zip(ranking.LONG_WEIGHTS, fitted(task_pools, 10).round(3).tolist(), strict=True)))
    groups = [sorted(set(task.queries.group)) for task in tasks]
    folds = {group: place % FOLDS for names in groups for place, group in enumerate(names)}
    weights = []
    for fold in range(FOLDS):
        others = [
            [pool for pool in found if folds[pool.query.group] != fold] for found in task_pools
        ]
        weights.append(fitted(others, 10))
    lines = [
        ("Citations", tasks[0], task_pools[0]),
        ("Examiners' passages", tasks[1], task_pools[1]),
    ]
    lines.append(
        (
            "Citations, with the citing patent filtered out",
            tasks[0],
            pools(tasks[0], ranking.LONG_WEIGHTS, False),
        )
    )
    rows = []
    for name, task, found in lines:
        queries = list(task.queries.itertuples())
        recalls = {
            method: list(map(recall, np.argsort(-scores, axis=1), queries))
            for method, scores in peer_scores(task).items()
        }
        orders = (ordered(pool, weights[folds[pool.query.group]]) for pool in found)
        recalls = pd.DataFrame(recalls | {"`search`": list(map(recall, orders, queries))})
        cells = {
            **recalls.mean().map("{:.3f}".format),
            "Lead, with 95% interval": lead(recalls["`search`"] - recalls["Both"]),
        }
        rows.append({"Queries": name, "Count": len(queries), **cells})
    record("documents-citations", rows)


def lead(gains):
    means = np.random.default_rng(0).choice(gains, (2000, len(gains))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return f"{gains.mean():+.3f} ({low:+.3f} to {high:+.3f})"


def is_taught(title, rewording, pairs):
    """Whether the rewording swaps in a phrase that was taught with one of the title's."""

    def phrases(text):
        words = re.findall(r"\w+", text.lower())
        return {
            " ".join(words[start : start + size])
            for start in range(len(words))
            for size in range(1, 5)
        }

    old, new = phrases(title), phrases(rewording)
    return any((dropped, added) in pairs for dropped in old - new for added in new - old)


def titles(args):
    """The mean reciprocal rank, through `Index.search`."""
    train = pd.concat(map(pd.read_csv, [args.data / "train.csv", *args.taught]))
    pairs = {*zip(train.anchor, train.target, strict=True)}
    pairs |= {(target, anchor) for anchor, target in pairs}
    plain, reworded = title_tasks(args.data, 1)
    queries = reworded.queries
    taught = np.array([is_taught(row.title, row.rewording, pairs) for row in queries.itertuples()])
    indexed(plain)
    index, rows = Index.load(plain.name, model=args.model), []
    for name, asked in {"Titles": plain.queries, "Reworded": queries[~taught]}.items():
        results = index.search(
            asked[["number", "text"]].set_axis(["id", "anchor"], axis=1), top=TOP
        )
        ranks = results.loc[results.id == results.query_id, "rank"]
        rows.append(
            {
                "Queries": name,
                "Count": len(asked),
                "`search`": f"{(1 / ranks).sum() / len(asked):.3f}",
            }
        )
    record("documents-titles", rows)


if __name__ == "__main__":
    parts = (fit, citations, titles)
    parser = parser_for(parts, __doc__)
    parser.add_argument("--model")
    parser.add_argument("--taught", nargs="*", default=[], type=os.path.abspath, help="More pairs.")
    run_parts(parts, parser.parse_args())
