"""Time each stage on the real rows and on ten times as many, and measure very large predictions.

The copies have other anchors. The model is MiniLM's first layer: the less time a network takes,
the more any part that grows faster than the rows would show. Keep the machine idle.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from phrasematch import Matcher, read_pairs, stack, train
from phrasematch.data.folds import make_folds
from phrasematch.metrics import pearson
from phrasematch.runtime.console import muted
from phrasematch.store.records import write_record
from phrasematch.store.runs import FOLD_RECORD, MODEL_FORMAT, Run, read_fold_record

COPIES, MILLION, TARGETS = 10, 1_000_000, (5_000, 50_000)
MODEL = {"config": "minilm-l6", "head_layer": 1, "epochs": 1, "orders": 1, "awp": 0}
# The peak of a child would count this process too, since it begins as a copy of it.
PEAK = """
import re, sys
from phrasematch.cli.main import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def copied(rows, copies):
    """Each copy's anchors begin with a word of its own."""
    marks = sorted({word for word in rows.target if word.isalpha() and len(word) == 4})[:copies]
    parts = [rows.assign(id=rows.id + mark, anchor=f"{mark} " + rows.anchor) for mark in marks]
    return pd.concat(parts, ignore_index=True)


def timed(work, repeats=1):
    seconds = []
    for _ in range(repeats):
        started, result = time.perf_counter(), None  # the last result is freed first
        result = work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), result


def replace_predictions(run, fold, rows):
    stored, score = read_fold_record(run.model(fold)), pearson(rows.score, rows.prediction)
    stored["result"] |= {"fold": int(fold), "pearson": score, "run": None, "rows": None}
    write_record(run.model(fold) / FOLD_RECORD, MODEL_FORMAT, stored)
    run.write_oof(fold, rows)


def complete(name, pairs, predictions):
    """A run whose every fold is a copy of the one that was trained. Its scores mean nothing."""
    source, run = Run.named("run"), Run.named(name)
    for fold, rows in pairs.assign(prediction=predictions).groupby("fold"):
        shutil.copytree(source.model(0), run.model(fold))
        replace_predictions(run, fold, rows)
    run.write_manifest(source.manifest())
    return name


def stages(rows, folder):
    folder.mkdir()
    with chdir(folder), muted():
        rows.to_csv("train.csv", index=False)
        seconds, chance = {}, np.random.default_rng(0)
        seconds["reading"], pairs = timed(lambda: read_pairs("train.csv", labelled=True), 5)
        seconds["folding"], pairs["fold"] = timed(lambda: make_folds(pairs, 5), 5)
        seconds["one epoch"], _ = timed(lambda: train(0, name="run", input="train.csv", **MODEL))
        seconds["prediction"], scores = timed(lambda: Matcher.load("run").predict(pairs))
        names = [complete(n, pairs, scores + chance.normal(0, 0.05, len(pairs))) for n in "ab"]
        seconds["stacking"], _ = timed(lambda: stack(names, blender="lightgbm"))
    print(f"{len(rows):,} rows:", {name: round(s, 2) for name, s in seconds.items()}, flush=True)
    return pd.Series(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    rows = read_pairs(parser.parse_args().data / "train.csv", labelled=True)
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        stages(rows[:3000], Path("warm-up"))
        before, large, after = (
            stages(copied(rows, copies), Path(name))
            for name, copies in {"before": 1, "large": COPIES, "after": 1}.items()
        )
        times = {"36,473 rows": (before + after) / 2, "364,730 rows": large}
        print(pd.DataFrame(times).round(2).rename_axis("Seconds").to_string())

        os.chdir("before")
        # The stack that asks the least of the network and the most of the rest: one fold, trees.
        for folder in Path("models/stack/members").glob("*/fold[1-4]"):
            shutil.rmtree(folder)
        words = sorted(set(rows.target))
        phrases = [f"{words[at % len(words)]} {at // len(words)}" for at in range(max(TARGETS))]
        matcher, seconds = Matcher.load("stack"), []
        for count in TARGETS:
            chosen = phrases[:: max(TARGETS) // count]
            seconds.append(timed(lambda c=chosen: matcher.score("check valve", c, "F16"))[0])
            print(f"One anchor with {count:,} targets: {seconds[-1]:.1f} s", flush=True)
        print(f"That is {seconds[1] / seconds[0]:.1f} times as long.")

        copied(rows, -(-MILLION // len(rows)))[:MILLION].to_csv("million.csv", index=False)
        command = [sys.executable, "-c", PEAK, "predict", "stack", "--input", "million.csv"]
        seconds, printed = timed(lambda: subprocess.check_output(command, text=True))
        print(f"{MILLION:,} pairs: {seconds:.0f} s, {int(printed.split()[-1]) / 1024:,.0f} MiB")


if __name__ == "__main__":
    main()
