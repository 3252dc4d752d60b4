"""What keeps an out-of-fold file that was made elsewhere from being taken at its word."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from phrasematch.metrics import Floats, number_anchors

# Of 20 folds, one holds about this share of the rows.
LEAST_FILLED_SHARE = 0.04
# Of a filler's rows, at least this share lie in anchors that hold nothing else.
WHOLE_ANCHORS_SHARE = 0.8
# Or it is this many times as common as nine in ten of the values, and tells nothing of the labels.
SPIKE = 10

Mask = NDArray[np.bool_]


def unpredicted(values: Floats, rows: pd.DataFrame, folds: ArrayLike | None) -> Mask:
    """The rows that hold a filler, such as the 0 that an array keeps for an untrained fold.

    `rows` has their anchors and labels, and `folds` are the file's own, if it names them.
    """
    table = pd.DataFrame({"value": values, "label": rows["score"].to_numpy()})
    filled = np.zeros(len(table), dtype=bool)
    if folds is not None:
        filled |= _in_constant_part(table, folds)

    in_constant_anchor = _in_constant_part(table, number_anchors(rows["anchor"])[0])
    counts = table["value"].value_counts()
    for value, count in counts[counts >= LEAST_FILLED_SHARE * len(table)].items():
        holders = values == value
        fills_anchors = in_constant_anchor[holders].mean() >= WHOLE_ANCHORS_SHARE
        is_spike = count >= SPIKE * counts.quantile(0.9, interpolation="lower")
        if fills_anchors or (is_spike and _tells_nothing(table["label"], holders)):
            filled |= holders
    return filled


def describe_filler(file: object, values: Floats, filled: Mask) -> str:
    fillers = np.unique(values[filled])
    held = f"one value, {fillers[0]:g}" if len(fillers) == 1 else "one value for each fold"
    return (
        f"{filled.sum():,} of {len(values):,} rows of {file} hold {held}, as the rows of a fold "
        "that was not trained do."
    )


def describe_split(file: object, count: int) -> str:
    return (
        f"the folds of {file} split {count:,} of its anchors, so its model trained on anchors "
        "that it was scored on, and its score is too high."
    )


def _in_constant_part(table: pd.DataFrame, part_of_row: ArrayLike) -> Mask:
    """Whether each row's part has one value, although its labels differ."""
    distinct = table.groupby(np.asarray(part_of_row)).transform("nunique")
    return np.asarray((distinct["value"] == 1) & (distinct["label"] > 1))


def _tells_nothing(labels: "pd.Series[float]", holders: Mask) -> bool:
    """Whether these rows' labels lie as all labels do. Those of clipped predictions do not."""
    spread = labels.std()
    by_chance = 3 * spread / np.sqrt(holders.sum())
    has_like_mean = abs(labels[holders].mean() - labels.mean()) <= max(by_chance, 0.1 * spread)
    has_like_spread = labels[holders].std() >= 0.85 * spread
    return bool(has_like_mean and has_like_spread)
