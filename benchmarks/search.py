"""What a patent search gets from `pretrained`: its results, and its time.

Keep the machine idle for `command`.
"""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from command_line import parser_for, run_parts
from sklearn.metrics import ndcg_score
from tables import RESULTS, record

from phrasematch import Index, Matcher, read_pairs, train
from phrasematch.data.sources import SAMPLE
from phrasematch.search.index.retriever import STOCK

TOP = 10
ANCHORS = ["check valve", "heat sink", "image sensor", "drive shaft", "polymer coating"]


def quality(args):
    """Each anchor is searched once, in its commonest context. A gain is its pair's mean label."""
    known, held_out = (
        read_pairs(args.data / f"{name}.csv", labelled=True) for name in ("train", "validation")
    )
    phrases, ndcgs = sorted({*known.target, *held_out.target}), []
    stock = Index.build(phrases, "stock", retriever=STOCK, precision="fp32")
    larger = Index.build(phrases, "targets", precision="fp32")
    fast = Index.load("targets", model="pretrained-fast")

    def by_cosine(index, anchor):
        nearest = index._content.nearest(anchor, TOP).target
        vectors = index._content.retriever.whole([anchor, *nearest])
        return nearest.iloc[np.argsort(-vectors[1:] @ vectors[0])]

    for anchor, rows in held_out.groupby("anchor"):
        gains, context = rows.groupby("target").score.mean(), rows.context.mode()[0]
        rankings = {
            "all-MiniLM-L6-v2's cosine": by_cosine(stock, anchor),
            "Our retriever's cosine": by_cosine(fast, anchor),
            "`search --model pretrained-fast`": fast.search(anchor, context).target,
            "The same with no context": fast.search(anchor).target,
            "`search`": larger.search(anchor, context).target,
        }
        for name, ranking in rankings.items():
            places = pd.Series(range(TOP, 0, -1), ranking)
            both = pd.DataFrame({"gain": gains, "place": places}).fillna(0)
            ndcgs.append((name, anchor, ndcg_score([both.gain], [both.place], k=TOP)))
    table = pd.DataFrame(ndcgs).pivot(index=1, columns=0, values=2)[list(rankings)]
    draws = np.random.default_rng(0).integers(len(table), size=(1000, len(table)))
    rows = []
    for name in table:
        gain = (table[name] - table.iloc[:, 0]).to_numpy()
        span = "{:+.3f} to {:+.3f}".format(*np.quantile(gain[draws].mean(axis=1), [0.025, 0.975]))
        cells = {
            "nDCG@10": f"{table[name].mean():.3f}",
            "Gain, 95% interval": span if gain.any() else "",
        }
        rows.append({"Ranked by": name, **cells})
    record("search", rows)


def corrections(args):
    """The ten pairs of the bundled sample that `pretrained` scores most too high, and too low."""
    held_out = read_pairs(args.data / "validation.csv", labelled=True)
    sample, before = read_pairs(SAMPLE, labelled=True), Matcher.load("pretrained")
    sample = sample[~sample.anchor.isin(held_out.anchor)]
    errors = before.predict(sample, independent=True) - sample.score
    marks = sample.loc[[*errors.nlargest(10).index, *errors.nsmallest(10).index]]
    start = time.perf_counter()
    train("full", name="mine", start_from="pretrained", input=marks, overwrite=True)
    print(f"Training took {time.perf_counter() - start:.0f} seconds.")
    rows = []
    for label, matcher in {
        "Before": before,
        "After": Matcher.load("mine"),
    }.items():
        error = abs(matcher.predict(marks, independent=True) - marks.score).mean()
        pearson = matcher.evaluate(held_out).pearson
        rows.append(
            {
                "": label,
                "Mean error on the twenty": f"{error:.2f}",
                "`validation.csv`": f"{pearson:.4f}",
            }
        )
    (RESULTS / "corrections.csv").unlink(missing_ok=True)
    record("corrections", pd.DataFrame(rows).rename(columns={"": "Model"}))


def command(args):
    """Each version searches an index of its own making. They take turns."""
    file, paths = made_up(args, 100_000), {"old": str(args.baseline), "new": ""}
    variants = {
        "0ccf0c8's `search`": ("old", "pretrained"),
        "`search`": ("new", "pretrained"),
        "`search --model pretrained-fast`": ("new", "pretrained-fast"),
    }

    def run(version, *words):
        environment = os.environ | {"PYTHONPATH": paths[version]}
        command, start = [sys.executable, "-m", "phrasematch", *words], time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start

    for version in paths:
        run(version, "index", file, "--name", version)
    turns = [
        [
            run(version, "search", version, "--anchor", anchor, "--model", model)
            for version, model in variants.values()
        ]
        for anchor in ["warm up", *ANCHORS[:3]]
    ]
    times, rows = np.median(turns[1:], axis=0), []
    for (label, (version, model)), seconds in zip(variants.items(), times, strict=True):
        loaded = f"{seconds_a_query(version, model):.2f}" if version == "new" else ""
        cells = {"Seconds": f"{seconds:.1f}", "Against 0ccf0c8": f"{seconds / times[0]:.2f}"}
        rows.append({"Command": label, **cells, "Seconds a query, once loaded": loaded})
    record("search-time", rows)


def made_up(args, count):
    """A file of distinct phrases with the lengths and the words of the real ones."""
    real = [text.split() for text in read_pairs(args.data / "train.csv").target]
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


if __name__ == "__main__":
    parts = (quality, corrections, command)
    parser = parser_for(parts, __doc__)
    parser.add_argument("--baseline", type=Path, help="For `command`: where 0ccf0c8 is installed.")
    run_parts(parts, parser.parse_args())
