"""One fold's training rows and held-out rows, tokenized once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from phrasematch.data.groups import group_pairs
from phrasematch.features.tokens import GroupTokenizer, TokenizedGroup
from phrasematch.metrics import pearson
from phrasematch.model.scorer import Scorer, means
from phrasematch.runtime.distributed import SINGLE_PROCESS, World
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.runs import FULL, Fold

UNRATED = -1


def with_predictions(rows: pd.DataFrame, scores: NDArray[np.float64]) -> pd.DataFrame:
    """Rounded as the out-of-fold file will hold them."""
    return rows.assign(prediction=scores.round(7))


class HeldOut:
    def __init__(
        self, rows: pd.DataFrame, titles: Mapping[str, str], tokenizer: GroupTokenizer
    ) -> None:
        self.rows, self.grouping = rows, group_pairs(rows, titles)
        self.tokenized = tokenizer(self.grouping.groups)

    def quick_pearson(
        self, scorer: Scorer, hardware: Hardware, world: World = SINGLE_PROCESS
    ) -> float | None:
        """With one order, to follow the training."""
        return pearson(self.rows["score"], self._scores(scorer, hardware, 1, world))

    def predicted(
        self, scorer: Scorer, hardware: Hardware, orders: int, world: World = SINGLE_PROCESS
    ) -> pd.DataFrame:
        """In float32, as `predict` scores."""
        scores = self._scores(scorer, Hardware(hardware.device), orders, world)
        return with_predictions(self.rows, scores)

    def _scores(
        self, scorer: Scorer, hardware: Hardware, orders: int, world: World
    ) -> NDArray[np.float64]:
        totals = world.sum(scorer.totals(self.tokenized, hardware, orders, part=world.part))
        return means(totals, hardware)[self.grouping.pair_of_row]


@dataclass(frozen=True)
class Split:
    fold: Fold
    rows: int
    groups: list[TokenizedGroup]
    labels: torch.Tensor
    weights: torch.Tensor
    """Of each pair in the loss. Their mean is 1."""
    ratings: torch.Tensor
    """The number of each pair's class, or UNRATED."""
    rating_names: list[str]
    held_out: HeldOut | None

    @classmethod
    def of(
        cls, pairs: pd.DataFrame, titles: Mapping[str, str], fold: Fold, tokenizer: GroupTokenizer
    ) -> "Split":
        rows = pairs if fold == FULL else pairs[pairs["fold"] != fold]
        grouping = group_pairs(rows, titles)
        ratings, names = torch.full([grouping.pair_count], UNRATED), []
        if "rating" in rows:
            classes, found = pd.factorize(rows["rating"].replace("", None), sort=True)
            names = list(found)
            # Of a repeated pair's classes, one that does not depend on the order of the rows.
            ratings = torch.tensor(pd.Series(classes).groupby(grouping.pair_of_row).max().tolist())
        weights = torch.ones(grouping.pair_count)
        if "weight" in rows:
            weights = torch.tensor(grouping.labels(rows["weight"]))
        return cls(
            fold,
            len(rows),
            tokenizer(grouping.groups),
            torch.tensor(grouping.labels(rows["score"])),
            weights / weights.mean().clamp(min=1e-30),
            ratings,
            names,
            None if fold == FULL else HeldOut(pairs[pairs["fold"] == fold], titles, tokenizer),
        )
