"""Where two sides differ: in which kinds of rows, and in which rows most."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.data.contexts import code_of, section_of
from phrasematch.data.text import canonical
from phrasematch.features.wording import Phrase, overlap
from phrasematch.metrics import Floats, pearsons, to_quarters

# How many anchors, classes and rows are named as having moved most.
MOVED = 5


@dataclass(frozen=True)
class Slice:
    by: str
    value: str
    rows: int
    error_a: float
    """The root of the mean squared error. Within one label there is no Pearson."""
    error_b: float
    difference: float | None
    """B's Pearson minus A's."""


@dataclass(frozen=True)
class MovedRow:
    anchor: str
    target: str
    context: str
    label: float
    a: float
    b: float


@dataclass(frozen=True)
class SharedRows:
    """Held-out rows, and each side's predictions for them, with a column for each of its runs."""

    rows: pd.DataFrame
    a: Floats
    b: Floats

    def gains(self) -> "pd.Series[float]":
        """How much smaller each row's squared error is for B."""
        labels = self.rows[["score"]].to_numpy()
        squares_a = np.square(self.a - labels).mean(axis=1)
        squares_b = np.square(self.b - labels).mean(axis=1)
        return pd.Series(squares_a - squares_b)

    def slices(self) -> list[Slice]:
        keys: dict[str, Any] = {
            "CPC section": self.rows["context"].map(section_of).replace("", "none"),
            "label": to_quarters(self.rows["score"]),
            "anchor's words": _anchor_words_in_target(self.rows),
        }
        return [
            self._slice(by, value, part)
            for by, key in keys.items()
            for value, part in self.rows.groupby(key, observed=True)
        ]

    def moved_slices(self, gains: "pd.Series[float]") -> list[Slice]:
        """The anchors and the classes with the largest sum of `gains`."""
        keys = {
            "anchor": self.rows["anchor"].map(canonical),
            "class": self.rows["context"].map(code_of),
        }
        slices = []
        for by, key in keys.items():
            for value, gain in gains.groupby(key).sum().nlargest(MOVED).items():
                if gain > 0 and value:
                    slices.append(self._slice(by, value, self.rows[key == value]))
        return slices

    def moved_rows(self, gains: "pd.Series[float]") -> list[MovedRow]:
        scored = self.rows.assign(a=self.a.mean(axis=1), b=self.b.mean(axis=1))
        moved = scored.loc[gains[gains > 0].nlargest(MOVED).index]
        cells = moved[["anchor", "target", "context", "score", "a", "b"]].to_numpy().tolist()
        return [MovedRow(*row) for row in cells]

    def _slice(self, by: str, value: object, part: pd.DataFrame) -> Slice:
        labels = part["score"].to_numpy()
        a, b = self.a[part.index], self.b[part.index]
        gain = fmean(pearsons(labels, b)) - fmean(pearsons(labels, a))
        return Slice(
            by=by,
            value=str(value),
            rows=len(part),
            error_a=_mean_error(labels, a),
            error_b=_mean_error(labels, b),
            difference=None if math.isnan(gain) else gain,
        )


def slice_table(slices: list[Slice]) -> str:
    if not slices:
        return ""
    table = pd.DataFrame(slices).astype({"difference": float})
    table.columns = pd.Index(["By", "", "Rows", "A's error", "B's error", "Pearson, B - A"])
    return table.to_string(index=False, float_format="{:.4f}".format, na_rep="-")


def row_table(rows: list[MovedRow]) -> str:
    table = pd.DataFrame(rows).rename(columns=str.capitalize)
    return table.to_string(index=False, float_format="{:.2f}".format, max_colwidth=40)


def _mean_error(labels: Floats, predictions: Floats) -> float:
    squares = np.square(predictions - labels[:, None])
    error_of_run = np.sqrt(squares.mean(axis=0))
    return fmean(error_of_run)


def _anchor_words_in_target(rows: pd.DataFrame) -> pd.Categorical:
    shares = []
    for anchor, target in zip(rows["anchor"], rows["target"], strict=True):
        shared = overlap(Phrase.of(canonical(anchor)), Phrase.of(canonical(target)))
        shares.append(shared.anchor_covered)
    return pd.cut(np.array(shares), [-1, 0, 1 - 1e-9, 1], labels=["none", "some", "all"])
