"""What every kind of scorer offers: a network, trees or an export. No torch."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.groups import Grouping
from phrasematch.features.tokens import GroupTokenizer
from phrasematch.features.windows import later_windows
from phrasematch.metrics import Floats
from phrasematch.runtime.console import muted


class Predictions(NamedTuple):
    scores: Floats
    """From 0 to 1."""
    ratings: dict[str, Floats]
    """The probability of each class. Empty unless a network was trained on ratings."""

    def take(self, rows: NDArray[np.int64]) -> "Predictions":
        return Predictions(self.scores[rows], {name: p[rows] for name, p in self.ratings.items()})


class Predictor(Protocol):
    @property
    def tokenizer(self) -> GroupTokenizer | None:
        """What cuts long phrases, if anything does."""

    def predict(
        self, grouping: Grouping, orders: int = 1, independent: bool = False
    ) -> Predictions:
        """For each row, from one pass."""


def predict_in_windows(
    model: Predictor, grouping: Grouping, orders: int, independent: bool = False
) -> Predictions:
    """A pair that the model would cut gets the predictions of its best window."""
    windows, owners = (
        later_windows(grouping.groups, model.tokenizer) if model.tokenizer else ([], [])
    )
    if not windows:
        return model.predict(grouping, orders, independent)
    pairs = np.arange(grouping.pair_count)
    with muted():
        # The cut pair is the first window. It stays in its group, so no other score moves.
        first = model.predict(Grouping(grouping.groups, pairs), orders, independent)
        rest = model.predict(Grouping(windows, np.arange(len(windows))), independent=True)
    scores = np.append(first.scores, rest.scores)
    ratings = {name: np.append(p, rest.ratings[name]) for name, p in first.ratings.items()}
    best = pd.Series(scores).groupby(np.append(pairs, owners)).idxmax().to_numpy()
    return Predictions(scores, ratings).take(best[grouping.pair_of_row])
