"""Searching the documents of patents.csv, beside BM25 and all-MiniLM-L6-v2's cosine.

Keep the machine idle for `timing` and `tenfold`, or pass --cpu-seconds. The files in labels/ are
model-labelled.
"""

import argparse
import os
import random
import re
import resource
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import bm25s
import numpy as np
import pandas as pd
from nltk.stem import SnowballStemmer
from sentence_transformers import SentenceTransformer
from tables import record

from phrasematch import Index
from phrasematch.data.text import digest
from phrasematch.search.index.retriever import STOCK
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import document_terms

LABELS = Path(__file__).resolve().with_name("labels")
# A document below this rank counts as not found, for every method.
TOP = 30
CLAIMS = 5


@cache
def patents(data):
    table = pd.read_csv(data / "patents.csv", dtype=str, keep_default_na=False)
    return table.rename(columns=lambda name: name.removeprefix("patent_"))


def abstracts(args):
    """The titles are left out, since they are the queries."""
    return patents(args.data)[["number", "abstract"]].rename(columns={"number": "id"})


@cache
def peer():
    return SentenceTransformer(STOCK, device="cpu")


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
    """The weights were chosen on the even rows of the rewordings. The odd rows are the test."""
    documents = patents(args.data)
    train = pd.concat(map(pd.read_csv, [args.data / "train.csv", *args.taught]))
    pairs = {*zip(train.anchor, train.target, strict=True)}
    pairs |= {(target, anchor) for anchor, target in pairs}
    queries = pd.read_csv(LABELS / "rewordings.tsv", sep="\t", dtype=str)
    queries = queries[1::2] if args.half == "test" else queries[::2]
    queries = queries.merge(documents, left_on="patent_number", right_on="number")
    taught = np.array(
        [is_taught(query.title, query.rewording, pairs) for query in queries.itertuples()]
    )

    Index.build(abstracts(args), "abstracts", precision="fp32")
    index = Index.load("abstracts", model=args.model)
    if not Path("peer.npy").exists():
        np.save("peer.npy", peer().encode(documents.abstract.tolist()))
    vectors, stem = np.load("peer.npy"), cache(SnowballStemmer("english").stem)

    def tokens(texts):
        options = {"return_ids": False, "show_progress": False}
        return bm25s.tokenize(texts, stemmer=lambda words: list(map(stem, words)), **options)

    bm25 = bm25s.BM25()
    bm25.index(tokens(documents.abstract.tolist()), show_progress=False)

    def best(scores):
        return documents.number.iloc[np.argsort(-scores)[:TOP]].tolist()

    methods = {
        "BM25": lambda text: best(bm25.get_scores(*tokens([text]))),
        "Cosine": lambda text: best(vectors @ peer().encode(text)),
        "`search`": lambda text: index.search(text, top=TOP).id.tolist(),
    }
    rows = []
    for name, texts in {"Titles": queries.title, "Reworded": queries.rewording[~taught]}.items():
        ranks = pd.DataFrame(0.0, texts.index, list(methods))
        for row, text in texts.items():
            for method, search in methods.items():
                if queries.number[row] in (ids := search(text)):
                    ranks.loc[row, method] = 1 / (ids.index(queries.number[row]) + 1)
        gain = (ranks["`search`"] - ranks[ranks[["BM25", "Cosine"]].mean().idxmax()]).to_numpy()
        means = np.random.default_rng(0).choice(gain, (2000, len(gain))).mean(axis=1)
        low, high = np.quantile(means, [0.025, 0.975])
        lead = f"{gain.mean():+.3f} ({low:+.3f} to {high:+.3f})"
        cells = {**ranks.mean().map("{:.3f}".format), "Lead, with 95% interval": lead}
        rows.append({"Queries": name, "Count": len(texts), **cells})
    if args.half == "test":
        record("documents", rows)
    else:
        print(pd.DataFrame(rows).to_string(index=False))


def drawn_terms(args):
    """200 of the distinct terms, each with the first patent and sentence that have it."""
    firsts = {}
    for patent in patents(args.data).itertuples():
        sentences = split_sentences(patent.title) + split_sentences(patent.abstract)
        for sentence, sentence_terms in zip(sentences, document_terms(sentences), strict=True):
            for term in sentence_terms:
                firsts.setdefault(term.wording.lower(), (patent.number, sentence))
    # By a hash, so that a small change to the extraction leaves most of the draw as it is.
    return {term: firsts[term] for term in sorted(firsts, key=digest)[:200]}


def terms(args):
    labels = pd.read_csv(LABELS / "terms.tsv", sep="\t", dtype=str, keep_default_na=False)
    whole = dict(zip(labels.term, labels.whole == "yes", strict=True))
    drawn = drawn_terms(args)
    if unlabelled := [term for term in drawn if term not in whole]:
        for term in unlabelled:
            print(drawn[term][0], term, drawn[term][1], sep="\t")
        sys.exit("The extraction has changed. Label the terms above in labels/terms.tsv.")
    share = f"{np.mean([whole[term] for term in drawn]):.1%}"
    record("documents-terms", [{"Terms drawn": len(drawn), "Whole technical terms": share}])


class Clock:
    """Elapsed seconds, or those of the processor, which other programs disturb less."""

    def __init__(self, args):
        self.read = time.process_time if args.cpu_seconds else time.perf_counter
        self.unit = "CPU" if args.cpu_seconds else "elapsed"
        self.rows = []

    @contextmanager
    def __call__(self, work, documents, repeats=1):
        start = self.read()
        yield
        self.rows.append({"Work": work, "Documents": f"{documents:,}"})
        self.rows[-1]["Seconds"] = f"{(self.read() - start) / repeats:.1f}"
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        self.rows[-1] |= {"Clock": self.unit, "Peak memory so far, MiB": peak}
        print(self.rows[-1], flush=True)


def timing(args):
    """All in float32, with the libraries imported. Indexing includes loading the retriever."""
    documents, clock = abstracts(args)[:: args.every], Clock(args)
    count = len(documents)
    options = {"precision": "fp32", "overwrite": True}
    Index.build(documents[:3], "tenth", **options)
    with clock("`index`, a tenth", len(documents[::10])):
        Index.build(documents[::10], "tenth", **options)
    with clock("`index`", count):
        Index.build(documents, "timed", **options)
    peer().encode("warm up")
    with clock("Cosine peer", count):
        peer().encode(documents.abstract.tolist())
    with clock("Cosine peer, a part", 500):
        peer().encode(documents.abstract.sample(500, random_state=0).tolist())
    lines = (args.data / "claims.tsv").read_text("utf-8").splitlines()
    claims = [line.split("\t")[1] for line in random.Random(0).sample(lines, CLAIMS)]
    index = Index.load("timed", model=args.model)
    index.search("warm up")
    with clock(f"`chart` of a claim and ten documents, loaded, mean of {CLAIMS}", count, CLAIMS):
        for claim in claims:
            index.chart(claim, top=10, output="chart.html")
    with clock("`search` for a term, loaded", count):
        index.search("speech recognition device")
    record("documents-time", clock.rows)


def tenfold(args):
    """Each copy changes a fifth of the long words, so that its passages and many terms are new."""
    documents, clock, copies = abstracts(args), Clock(args), []
    for copy in range(10):
        rng = random.Random(copy)

        def varied(word, rng=rng, copy=copy):
            return "abcdefghij"[copy] + word[0] if copy and rng.random() < 0.2 else word[0]

        texts = [re.sub(r"\b[a-z]{7,}", varied, text) for text in documents.abstract]
        copies.append(pd.DataFrame({"id": documents.id + f"-{copy}", "abstract": texts}))
    options = {"precision": "fp32", "overwrite": True, "retriever": args.retriever}
    label = ", with a tiny retriever" if args.retriever else ""
    Index.build(documents[:3], "tenfold", **options)
    with clock(f"`index`, once{label}", len(documents)):
        Index.build(documents, "tenfold", **options)
    with clock(f"`index`, ten varied copies{label}", 10 * len(documents)):
        Index.build(pd.concat(copies), "tenfold", **options)
    record("documents-time", clock.rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (titles, terms, timing, tenfold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for folder in ("data", "work"):
        parser.add_argument(f"--{folder}", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--model")
    parser.add_argument("--taught", nargs="*", default=[], type=os.path.abspath, help="More pairs.")
    parser.add_argument("--half", choices=("development", "test"), default="development")
    parser.add_argument("--cpu-seconds", action="store_true", help="For a machine that is busy.")
    parser.add_argument("--every", type=int, default=1, help="For `timing`: 5 takes a fifth.")
    parser.add_argument("--retriever", help="For `tenfold`: a tiny one shows the rest of the work.")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    for part in arguments.parts:
        parts[part](arguments)
