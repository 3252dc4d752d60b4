"""The unlabelled pairs on which a student imitates its teacher."""

import random
from collections.abc import Set

import pandas as pd

from phrasematch.data.text import canonical

COLUMNS = ["anchor", "target", "context"]
# Added to a target's label to give its chance of becoming an anchor. A target close to the old
# anchor makes a group like a real one, with close and distant targets.
LEAST_CHANCE = 0.1


def made_pairs(rows: pd.DataFrame, count: int, barred: Set[str], seed: int) -> pd.DataFrame:
    """About `count` new pairs: a target becomes the anchor of the other phrases of its group.

    `rows` are training rows, and none of the `barred` phrases becomes an anchor.
    """
    text = rows[COLUMNS].map(canonical).assign(score=rows["score"]).sort_values([*COLUMNS, "score"])
    chance, phrases, candidates = random.Random(seed), {}, []
    for key, group in text.groupby(["anchor", "context"]):
        phrases[key] = {group["anchor"].iloc[0], *group["target"]}
        for target, score in zip(group["target"], group["score"], strict=True):
            # The earliest of exponential waits is a weighted draw without replacement.
            candidates.append((chance.expovariate(LEAST_CHANCE + score), target, key))
    made: list[tuple[str, str, str]] = []
    taken = set()
    for _, anchor, key in sorted(candidates):
        context = str(key[1])
        if len(made) < count and anchor not in barred and (anchor, context) not in taken:
            taken.add((anchor, context))
            made += [(anchor, target, context) for target in sorted(phrases[key] - {anchor})]
    return pd.DataFrame(made, columns=COLUMNS)


def without_anchors(pairs: pd.DataFrame, barred: Set[str]) -> pd.DataFrame:
    return pairs.loc[~pairs["anchor"].map(canonical).isin(barred), COLUMNS]
