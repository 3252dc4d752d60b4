"""Screening, beside ASReview's default model. `timing` wants idle cores.

`reading` needs the Python of another environment, in which `pip install asreview` was run. Indexes
and ASReview's counts are kept in the working folder.
"""

import argparse
import json
import lzma
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import screening_trials
from fastapi.testclient import TestClient
from screening_trials import documents_read, landscapes, trial
from tables import record

from phrasematch import Index
from phrasematch.search.review.screening import Screening
from phrasematch.search.web.server import Access
from phrasematch.search.web.workbench.app import build_workbench
from phrasematch.search.web.workbench.projects import Projects

# The model's form was chosen on seeds 100 to 103.
SEEDS = range(10)
ADDRESS = "http://127.0.0.1"


def reading(args):
    table = landscapes(args.data)
    if not Path("indexes/landscapes").exists():
        export = table.drop_duplicates("id")[["id", "title", "abstract", "cpc"]]
        Index.build(export, "landscapes")
    collection, kept = Index.load("landscapes").collection, Path("asreview.json")
    if not kept.exists():
        command = [args.asreview, screening_trials.__file__, args.data, *map(str, SEEDS)]
        kept.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    rows = []
    for topic, counts in json.loads(kept.read_text()).items():
        ours = [our_count(collection, trial(table, topic, seed)) for seed in SEEDS]
        rows.append(
            {
                "Topic": topic.replace("_", " "),
                "ASReview": f"{np.mean(counts):.0f}",
                "phrasematch": f"{np.mean(ours):.0f}",
                "Change": f"{np.mean(ours) / np.mean(counts) - 1:+.0%}",
                "Seeds with less reading": f"{np.less(ours, counts).sum()} of {len(SEEDS)}",
            }
        )
    record("screening", rows)


def our_count(collection, documents):
    """The model of `Index.next`, which sees only the trial's documents."""
    numbers, labels = list(map(collection.find, documents.id)), documents.relevant.to_numpy()
    screening = Screening(map(collection.document, numbers), collection.vectors[numbers])

    def rank(read):
        return np.argsort(-screening.scores(dict(zip(read, labels[read], strict=True))))

    return documents_read(labels, rank)


def timing(args):
    """From the request that marks a document to the finished page of the next."""
    if not Path("indexes/abstracts").exists():
        with lzma.open(args.data / "abstracts.csv.xz") as file:
            Index.build(pd.read_csv(file, dtype=str), "abstracts")
    index = Index.load("abstracts")
    if (index.folder / "review").exists():
        sys.exit(f"{index.folder} has marks, which this would mix with its own.")
    command = [sys.executable, "-m", "phrasematch", "search", "abstracts", "--anchor", "heat sink"]
    search = min(seconds(subprocess.check_output, command) for _ in range(3))
    workbench = build_workbench(Projects(), Access(None, True, frozenset()).refusal)
    web, rows = TestClient(workbench, ADDRESS, headers={"Origin": ADDRESS}), []
    ids = iter(index.collection.table["id"].sample(frac=1, random_state=0))

    def mark(verdict):
        form = {"id": next(ids), "verdict": verdict}
        web.post("/projects/abstracts/screen", data=form).raise_for_status()

    try:
        for marks in (20, 500, 2_000):
            for position in range(len(index.review.marks()), marks):
                index.mark(next(ids), relevant=position % 10 == 0)
            step = statistics.median(seconds(mark, verdict) for verdict in ["yes", "no", "no"] * 3)
            rows.append(
                {
                    "Marks so far": f"{marks:,}",
                    "From a mark to the next document": f"{step:.3f} s",
                    "One `search` command": f"{search:.2f} s",
                    "Share": f"{step / search:.3f}",
                }
            )
    finally:
        shutil.rmtree(index.folder / "review")
    record("screening-time", rows)


def seconds(work, argument):
    start = time.perf_counter()
    work(argument)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["reading", "timing"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--asreview", default=sys.executable, metavar="PYTHON")
    args = parser.parse_args()
    {"reading": reading, "timing": timing}[args.figure](args)
