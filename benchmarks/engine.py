"""The time and memory of indexing and searching documents. Keep the machine idle.

`prepare` builds the indexes that `command` and `large` search, and is not timed.
"""

import json
import lzma
import os
import random
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from command_line import absolute, parser_for, run_parts
from tables import record

from phrasematch import Index
from phrasematch.config import Config
from phrasematch.search.index import indexing
from phrasematch.search.index.files import StoredIndex
from phrasematch.search.index.gist import opening_text
from phrasematch.search.index.retriever import STOCK, GistRetriever

# 8263a51 would embed these abstracts for half an hour. Its search takes as long with any vectors.
RELEASED_INDEX = """
import numpy as np, phrasematch
from phrasematch.model.retriever import Retriever
rng = np.random.default_rng(0)
Retriever.whole = lambda self, texts: rng.standard_normal((len(texts), 384), np.float32) / 384**0.5
phrasematch.Index.build("abstracts.csv", "released")
"""
# A child's peak memory starts from its parent's, so a small process starts the command.
MEASURED = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
ANCHORS = {
    "A common term": "check valve",
    "A term that few documents have": "indicator lamp",
    "A claim": "A pump comprising a chamber closed by a flexible membrane, a check valve at the "
    "inlet, and a lamp that shows wear of the membrane",
}


@cache
def abstracts(data):
    return pd.read_csv(data / "abstracts.csv.xz", dtype=str, keep_default_na=False)


@cache
def full_texts(data):
    with lzma.open(data / "fulltext.jsonl.xz", "rt") as file:
        return file.readlines()


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def speed(args):
    """Each on a sample, with its libraries imported. Ours includes reading and writing."""
    from sentence_transformers import SentenceTransformer

    peer, rng = SentenceTransformer(STOCK, device="cpu"), random.Random(0)
    peer.encode("warm up")
    Index.build("sample", "timed", overwrite=True)
    sample = abstracts(args.data).sample(args.abstracts, random_state=0)
    sample.to_csv("some.csv", index=False)
    lines = rng.sample(full_texts(args.data), args.full_texts)
    Path("some.jsonl").write_text("".join(lines), "utf-8")
    records = map(json.loads, lines)
    paragraphs = [
        text for row in records for text in [row["abstract"], *row["claims"], *row["description"]]
    ]
    rows = []
    for name, file, count, texts in [
        ("abstracts", "some.csv", len(sample), sample.abstract.tolist()),
        ("full texts", "some.jsonl", len(lines), paragraphs),
    ]:
        ours = seconds(Index.build, file, "timed", overwrite=True)
        theirs = (
            seconds(peer.encode, rng.sample(texts, args.peer_texts)) * len(texts) / args.peer_texts
        )
        times = {"`index`, s": f"{ours:.1f}", "sentence-transformers, s": f"{theirs:.0f}"}
        rows.append(
            {"Documents": f"{count:,} {name}", **times, "Times as fast": f"{theirs / ours:.1f}"}
        )
    record("engine-indexing", rows)


def released_environment(args):
    return os.environ | {"PYTHONPATH": str(args.released / "src")}


def prepare(args):
    abstracts(args.data).to_csv("abstracts.csv", index=False)
    Path("fulltext.jsonl").write_text("".join(full_texts(args.data)), "utf-8")
    if not Path("indexes/abstracts").exists():
        Index.build("abstracts.csv", "abstracts")
    if args.released and not Path("indexes/released").exists():
        command = [sys.executable, "-c", RELEASED_INDEX]
        subprocess.run(command, env=released_environment(args), check=True)
    if not Path("indexes/large").exists():
        copy_documents()


def copy_documents():
    """A copy has its description's paragraphs shuffled, and takes the original's vector."""
    rng, vectors = random.Random(0), {}
    short = Index.load("abstracts").collection
    long = Index.build("fulltext.jsonl", "fulltext").collection
    for collection in (short, long):
        vectors.update(
            zip(map(opening_text, collection.documents()), collection.vectors, strict=True)
        )
    originals = list(short.documents()), list(long.documents())

    def copies(documents, count, name):
        for number in range(count):
            document = documents[number % len(documents)]
            description = list(document.section("description"))
            rng.shuffle(description)
            front = document.paragraphs[: len(document.paragraphs) - len(description)]
            yield replace(document, id=f"{name} {number}", paragraphs=(*front, *description))

    embed = GistRetriever.openings

    def reused(retriever, texts):
        if not all(text in vectors for text in texts):
            return embed(retriever, texts)
        return np.array([vectors[text] for text in texts])

    for name, scale in (("tenth", 1), ("large", 10)):
        documents = [
            *copies(originals[0], 10_000 * scale, "short"),
            *copies(originals[1], 500 * scale, "long"),
        ]
        with patch.object(GistRetriever, "openings", reused):
            indexing.add(StoredIndex.named(name), indexing.Addition(documents, name, Config()))


def run(index, anchor, repeats, environment=None):
    """The median seconds and the most MB of the whole command, with no vector kept from before."""
    results = []
    for _ in range(repeats):
        Path("indexes", index, "vectors.db").unlink(missing_ok=True)
        search = [sys.executable, "-m", "phrasematch", "search", index, "--anchor", anchor]
        printed = subprocess.check_output(
            [sys.executable, "-c", MEASURED, *search], env=environment
        )
        results.append([float(number) for number in printed.split()])
    times, memories = zip(*results, strict=True)
    return statistics.median(times), max(memories) * 1024 / 1e6


def command(args):
    rows = []
    for name, anchor in ANCHORS.items():
        now, _ = run("abstracts", anchor, args.repeats)
        before, _ = run("released", anchor, args.repeats, released_environment(args))
        times = {"`search`, s": f"{now:.1f}", "8263a51, s": f"{before:.1f}"}
        rows.append({"Anchor": name, **times, "Share": f"{now / before:.2f}"})
    record("engine-command", rows)


def large(args):
    rows = []
    for name, anchor in ANCHORS.items():
        whole, memory = run("large", anchor, args.repeats)
        tenth, _ = run("tenth", anchor, args.repeats)
        times = {"Seconds": f"{whole:.1f}", "With a tenth": f"{tenth:.1f}"}
        rows.append({"Anchor": name, "Memory, MB": f"{memory:.0f}", **times})
    record("engine-large", rows)


if __name__ == "__main__":
    parts = (prepare, speed, command, large)
    parser = parser_for(parts, __doc__)
    parser.add_argument("--released", type=absolute, help="A checkout of 8263a51.")
    parser.add_argument("--abstracts", type=int, default=3000)
    parser.add_argument("--full-texts", type=int, default=200)
    parser.add_argument("--peer-texts", type=int, default=256, help="Its time is scaled up.")
    parser.add_argument("--repeats", type=int, default=1)
    run_parts(parts, parser.parse_args())
