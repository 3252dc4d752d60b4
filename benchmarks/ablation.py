"""What each method adds to a preset, in results/TABLE.csv.

A fold's runs share a seed, and so their batches and dropout. Each fold has another seed, so the
interval over folds covers both noises. As with scores.py, start it once for each core.
"""

import argparse
import os
from itertools import product
from pathlib import Path

import pandas as pd
from scipy import stats
from scores import pearson, trained
from tables import record

from phrasematch.data.contexts import describe, read_titles

# The flags that change the preset, and whether they add the method or take it away.
METHODS = {
    "Warm-up": ("--warmup 0", False),
    "Layer decay": ("--layer-decay 1", False),
    "The Pearson loss": ("--loss mse", False),
    "Clues": ("--no-wording-clues", False),
    "Links": ("--no-attention-links", False),
    "AWP": ("--awp 0.002 --awp-start 0.65", True),
    "EMA": ("--ema 0.99", True),
    "Contexts together": ("--input joined.csv --row-length 384 --max-targets 128", True),
}


def join_contexts(data):
    """Gives every row all of its anchor's contexts, in words, so that an anchor is one group."""
    rows = pd.read_csv(data / "train.csv", dtype=str, keep_default_na=False)
    words = rows.context.map(describe(rows.context, read_titles()))
    rows["context"] = words.groupby(rows.anchor).transform(lambda own: "; ".join(sorted(set(own))))
    draft = Path(f".joined.{os.getpid()}")  # another process may be reading the file
    rows.to_csv(draft, index=False)
    draft.replace("joined.csv")


def pearsons(variant, folds):
    return pd.Series({fold: pearson(variant, fold, fold) for fold in folds})


def row(method, changes):
    flags, adds = METHODS[method]
    gains = changes if adds else -changes
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    return {
        "Method": method,
        "Changed by": f"`{flags}`",
        "Gain": f"{gains.mean():+.4f}",
        "95% interval": f"{low:+.4f} to {high:+.4f}",
        "Folds won": f"{(gains > 0).sum()} of {len(gains)}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", default="ablation")
    parser.add_argument("--base", default="--config minilm-l6 --awp 0", help="train's flags")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--folds", nargs="+", type=int, default=range(5))
    parser.add_argument("--data", type=Path, required=True, help="holds train.csv and folds.csv")
    parser.add_argument("--work", type=Path, required=True)
    given = parser.parse_args()
    data, folds = given.data.resolve(), given.folds
    given.work.mkdir(parents=True, exist_ok=True)
    os.chdir(given.work)
    join_contexts(data)

    variants = {method: f"{given.base} {METHODS[method][0]}" for method in given.methods}
    runs = list(product([given.base, *variants.values()], folds))
    for variant, fold in runs:
        trained(variant, fold, fold, data)
    if all(trained(variant, fold, fold, data) for variant, fold in runs):  # the last process
        base = pearsons(given.base, folds)
        record(given.table, [row(m, pearsons(v, folds) - base) for m, v in variants.items()])
