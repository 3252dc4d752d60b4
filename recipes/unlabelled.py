"""Pairs of the kinds that a search meets, for the teachers to label."""

import random
from collections.abc import Iterator

import pandas as pd
import torch
from learning import DEVICE
from torch import Tensor

COLUMNS = ["anchor", "target", "context"]
# A term's targets: its nearest, more of the nearest that share no word with it, and random ones.
NEAREST, REWORDED, RANDOM = 12, 9, 2
CANDIDATES = 120
WITH_CONTEXT = 0.65


def nearest(queries: Tensor, known: Tensor, count: int) -> list[list[int]]:
    known = known.to(DEVICE)
    found = [(part.to(DEVICE) @ known.T).topk(count).indices for part in queries.split(2000)]
    positions: list[list[int]] = torch.cat(found).tolist()
    return positions


def searched_pairs(
    anchors: list[str], vectors: pd.DataFrame, company: dict[str, list[str]]
) -> pd.DataFrame:
    """Each anchor with its nearest phrases, and with some that are only related, or not at all."""
    rng, phrases = random.Random(0), list(vectors.index)
    queries, known = torch.tensor(vectors.loc[anchors].to_numpy()), torch.tensor(vectors.to_numpy())
    words = [set(phrase.split()) for phrase in phrases]

    def targets(anchor: str, positions: list[int]) -> Iterator[str]:
        anchor_words = set(anchor.split())
        reworded = [near for near in positions[NEAREST:] if anchor_words.isdisjoint(words[near])]
        further = rng.sample(positions[NEAREST:], 2)
        for position in (*positions[:NEAREST], *reworded[:REWORDED], *further):
            yield phrases[position]
        yield from company.get(anchor, [])[:2]
        yield from rng.sample(phrases, RANDOM)

    rows = [
        (anchor, target)
        for anchor, positions in zip(anchors, nearest(queries, known, CANDIDATES), strict=True)
        for target in dict.fromkeys(targets(anchor, positions))
        if target != anchor
    ]
    return pd.DataFrame(rows, columns=["anchor", "target"])


def contexts_of(vectors: pd.DataFrame, known: dict[str, str]) -> dict[str, str]:
    """A phrase without a class takes its nearest phrase's. Many get none, as in many searches."""
    rng, classed = random.Random(0), sorted(known)
    queries, others = (
        torch.tensor(vectors.to_numpy()),
        torch.tensor(vectors.loc[classed].to_numpy()),
    )
    return {
        phrase: known[classed[position]] if rng.random() < WITH_CONTEXT else ""
        for phrase, [position] in zip(vectors.index, nearest(queries, others, 1), strict=True)
    }


def turned_pairs(rated: pd.DataFrame, least_score: float) -> pd.DataFrame:
    """A target that is close to its anchor becomes the anchor of the rest of its group."""
    rows, taken = [], set(zip(rated["anchor"], rated["context"], strict=True))
    for (anchor, context), group in rated.groupby(["anchor", "context"]):
        phrases = {str(anchor), *group["target"]}
        for turned in group.loc[group["score"] >= least_score, "target"]:
            if (turned, context) not in taken:
                taken.add((turned, context))
                rows += [(turned, target, context) for target in sorted(phrases - {turned})]
    return pd.DataFrame(rows, columns=COLUMNS)
