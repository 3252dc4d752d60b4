"""What a patent search gets from `pretrained`: its scores, its results, and its time and memory.

Keep the machine idle for `latency` and `million`.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import ndcg_score
from tables import record

from phrasematch import Index, Matcher, read_pairs
from phrasematch.data.pairs import RELATIONS

TOP = 10
ANCHORS = ["check valve", "heat sink", "image sensor", "drive shaft", "polymer coating"]
# In a process of its own, so that its peak is its own.
PEAK = """
import re, sys
from phrasematch.cli.main import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def scores(given):
    pairs = pd.read_csv(given.data / "validation.csv", dtype={"rating": str})
    matcher, rows = Matcher.load(given.model), []
    for mode, alone in {"In groups": False, "`--independent`": True}.items():
        found = matcher.evaluate(pairs, independent=alone)
        right = matcher.relations(pairs, independent=alone).relation == pairs.rating.map(RELATIONS)
        interval = "{:.3f} to {:.3f}".format(*found.pearson_interval)
        cells = {"Pearson": f"{found.pearson:.4f}", "95% interval": interval}
        rows.append({"Scored": mode, **cells, "Right relation": f"{right.mean():.0%}"})
    record("pretrained", rows)
    print(f"The commonest relation: {pairs.rating.value_counts(normalize=True).max():.0%}")


def quality(given):
    """Each anchor is searched once, in its commonest context. A gain is its pair's mean label."""
    train, held_out = (
        read_pairs(given.data / f"{name}.csv", labelled=True) for name in ("train", "validation")
    )
    phrases = sorted({*train.target, *held_out.target})
    Index.build(phrases, "targets", precision="fp32")
    index, found = Index.load("targets", model=given.model), []
    for anchor, rows in held_out.groupby("anchor"):
        gains, context = rows.groupby("target").score.mean(), rows.context.mode()[0]
        nearest = index._nearest(anchor, TOP).target
        vectors = index._embed([anchor, *nearest], index._cpu)
        rankings = {
            "all-MiniLM-L6-v2's cosine": nearest.iloc[np.argsort(-vectors[1:] @ vectors[0])],
            "`search`": index.search(anchor, context).target,
            "`search` with no context": index.search(anchor).target,
        }
        for name, ranking in rankings.items():
            places = pd.Series(range(TOP, 0, -1), ranking)
            both = pd.DataFrame({"gain": gains, "place": places}).fillna(0)
            found.append((name, anchor, ndcg_score([both.gain], [both.place], k=TOP)))
    table = pd.DataFrame(found).pivot(index=1, columns=0, values=2)[list(rankings)]
    draws = np.random.default_rng(0).integers(len(table), size=(1000, len(table)))
    rows = []
    for name in table:
        gain = (table[name] - table.iloc[:, 0]).to_numpy()
        span = "{:+.3f} to {:+.3f}".format(*np.quantile(gain[draws].mean(axis=1), [0.025, 0.975]))
        cells = {
            "nDCG@10": f"{table[name].mean():.3f}",
            "Gain, 95% interval": span * int(gain.any()),
        }
        rows.append({"Ranked by": name, **cells})
    record("search", rows)


def made_up(given, count):
    """A file of distinct phrases with the lengths and the words of the real ones."""
    real = [text.split() for text in read_pairs(given.data / "train.csv").target]
    rng, phrases = random.Random(0), {}
    while len(phrases) < count:
        phrases[" ".join([*rng.choice(real)[:-1], rng.choice(real)[-1]])] = None
    Path(file := f"phrases-{count}.txt").write_text("\n".join(phrases), "utf-8")
    return file


def seconds_a_query(name, model):
    index, times = Index.load(name, model=model), []
    for anchor in ["warm up", *ANCHORS * 2]:
        start = time.perf_counter()
        index.search(anchor, "F16")
        times.append(time.perf_counter() - start)
    return np.median(times[1:])


def latency(given):
    file = made_up(given, 100_000)
    Index.build(file, "hundred-thousand")
    own = seconds_a_query("hundred-thousand", given.model)
    cells = {"Seconds": f"{own:.2f}", "Peak memory, MiB": ""}
    record("search-time", [{"Work": "100,000 phrases: `search`, loaded", **cells}])


def million(given):
    commands = {
        "index": [made_up(given, 1_000_000), "--name", "million", "--overwrite"],
        "search": ["million", "--anchor", ANCHORS[0], "--model", given.model],
    }
    for name, flags in commands.items():
        start = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK, name, *flags]).split()[-1])
        cells = {"Seconds": round(time.perf_counter() - start), "Peak memory, MiB": peak // 1024}
        record("search-time", [{"Work": f"A million: the whole command `{name}`", **cells}])
    cells = {"Seconds": f"{seconds_a_query('million', given.model):.2f}", "Peak memory, MiB": ""}
    record("search-time", [{"Work": "A million: `search`, loaded", **cells}])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scores, quality, latency, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for folder in ("data", "work"):
        parser.add_argument(f"--{folder}", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--model", default="pretrained")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    for part in arguments.parts:
        parts[part](arguments)
