"""Why seeds differ, and how often `compare` would mistake that for a gain.

It reads what scores.py has trained. A case is two seeds on one fold.
"""

import argparse
import contextlib
import os
import shutil
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scores import run_name

from phrasematch import compare, list_runs, read_oof


def swapped(rows, one, other):
    """The spread of the two runs' difference if each anchor drew its seed by a coin.

    If that is all of the real spread, no seed is better: each is lucky with other anchors.
    """
    anchor, chance = pd.factorize(rows.anchor)[0], np.random.default_rng(0)
    coins = chance.random((300, anchor.max() + 1))[:, anchor] < 0.5
    return np.std(
        [
            rows.score.corr(one.where(coin, other)) - rows.score.corr(other.where(coin, one))
            for coin in coins
        ]
    )


def passes_the_margin(names, fold):
    """On one fold, the noisiest case, and without the rule that equal settings never differ."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        others = shutil.ignore_patterns(f"fold[!{fold}.]*")
        for path in (Path(root, name) for root in ("models", "oof") for name in names):
            shutil.copytree(path, folder / path, ignore=others, copy_function=os.link)
        with contextlib.chdir(folder):
            found = compare(*names)
    return {
        "called": found.better is not None,
        "margin": abs(found.difference) > found.margin,
        "interval": found.interval[0] * found.interval[1] > 0,
    }


def pairs_of_seeds(variant):
    runs = set(list_runs().name)
    names = [name for seed in range(100) if (name := run_name(variant, seed)) in runs]
    for pair in combinations(names, 2):
        first, second = map(read_oof, pair)
        both = first.merge(second[["id", "prediction"]], on="id")
        for fold, rows in both.groupby("fold"):
            one, other = rows.prediction_x, rows.prediction_y
            scores = rows.score.corr(one), rows.score.corr(other)
            yield {
                "apart": (one - other).std(),
                "difference": scores[1] - scores[0],
                "by chance": swapped(rows, one, other),
                "gain": rows.score.corr(one + other) - np.mean(scores),
                **passes_the_margin(pair, fold),
            }


def summary(variant):
    found = pd.DataFrame(pairs_of_seeds(variant))
    spread = np.sqrt(found[["apart", "difference", "by chance"]].pow(2).mean())
    return {
        "Variant": f"`{variant}`",
        "Cases": len(found),
        "A score differs by": f"{spread['apart']:.3f}",
        "Pearson differs by": f"{spread['difference']:.4f}",
        "By chance alone": f"{spread['by chance']:.4f}",
        "Averaging gains": f"{found.gain.mean():.4f}",
        "Interval excludes 0": found.interval.sum(),
        "Beyond the margin": found.margin.sum(),
        "Called better": found.called.sum(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="+", help="as scores.py was given them")
    parser.add_argument("--work", type=Path, required=True)
    given = parser.parse_args()
    os.chdir(given.work)
    print(pd.DataFrame(map(summary, given.variants)).to_string(index=False))
