"""Correlations, and how far they would move with other anchors or another seed."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from phrasematch.data.text import phrase_key

RESAMPLES = 1000
# Labels spread by about 0.26. A model whose scores spread less than this has learned nothing.
COLLAPSED_SPREAD = 0.005

Floats = NDArray[np.float64]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Evaluation:
    """A correlation is None where it is undefined. Intervals cover 95%."""

    rows: int
    anchors: int
    pearson: float | None
    pearson_interval: Interval | None
    spearman: float | None
    spearman_interval: Interval | None
    rows_with_trained_anchor: int = 0
    sample: bool = False


@dataclass(frozen=True)
class Difference:
    """Of side B's mean Pearson from side A's. A side has a model for each of its seeds."""

    a: list[float]
    b: list[float]
    gain: float
    interval: Interval | None
    seed_noise: float | None
    """The standard deviation of one model's Pearson, if a side has several."""
    degrees: float
    """The degrees of freedom of `seed_noise`."""


def pearson(labels: ArrayLike, scores: ArrayLike, weights: Floats | None = None) -> float | None:
    """None when either side is constant or not finite, so that it never wins a comparison."""
    x, y = np.asarray(labels, dtype=float), np.asarray(scores, dtype=float)
    if len(x) < 2 or not (np.isfinite(x).all() and np.isfinite(y).all()):
        return None
    share = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
    x, y = x - (share * x).sum(), y - (share * y).sum()
    spreads = np.sqrt([(share * x * x).sum(), (share * y * y).sum()])
    if spreads.min() < 1e-9:
        return None
    return float(np.clip((share * x * y).sum() / spreads.prod(), -1, 1))


def to_quarters(labels: "pd.Series[float]") -> "pd.Series[float]":
    """The nearest of the competition's five ratings."""
    return (labels * 4).round() / 4


def is_collapsed(scores: ArrayLike) -> bool:
    values = np.asarray(scores, dtype=float)
    return len(values) > 1 and not values.std() >= COLLAPSED_SPREAD


def evaluate(labels: ArrayLike, scores: ArrayLike, anchors: Iterable[str]) -> Evaluation:
    """Whole anchors are resampled: their rows share errors, so rows would understate the spread."""
    x, y = np.asarray(labels, dtype=float), np.asarray(scores, dtype=float)
    anchor_of_row, count = number_anchors(anchors)
    x_level, y_level = (np.unique(values, return_inverse=True)[1] for values in (x, y))

    def both(weights: Floats) -> tuple[float | None, float | None]:
        ranks = _ranks(x_level, weights), _ranks(y_level, weights)
        return pearson(x, y, weights), pearson(*ranks, weights)

    if not len(x):
        return Evaluation(0, 0, None, None, None, None)
    draws = [both(times[anchor_of_row]) for times in _resamples(count)]
    linear, ranked = both(np.ones(len(x)))
    return Evaluation(
        len(x),
        count,
        linear,
        interval(draw[0] for draw in draws),
        ranked,
        interval(draw[1] for draw in draws),
    )


def number_anchors(anchors: Iterable[str]) -> tuple[NDArray[np.intp], int]:
    names = np.array([phrase_key(anchor) for anchor in anchors], dtype=object)
    distinct, anchor_of_row = np.unique(names, return_inverse=True)
    return anchor_of_row, len(distinct)


def pearson_draws(labels: ArrayLike, columns: Floats, anchors: Iterable[str]) -> Floats:
    """Each column's Pearson in each resample of `evaluate`, or NaN where it is undefined.

    All columns meet the same resamples, so the difference of two is paired.
    """
    anchor_of_row, count = number_anchors(anchors)
    times = np.array(list(_resamples(count))).reshape(-1, count)
    rows = times @ np.bincount(anchor_of_row)

    def mean(values: Floats) -> Floats:
        return np.asarray(times @ np.bincount(anchor_of_row, values) / rows)

    x = np.asarray(labels, dtype=float)
    x = x - x.mean()
    draws = []
    for y in (columns - columns.mean(axis=0)).T:
        variances = np.array([mean(v * v) - mean(v) ** 2 for v in (x, y)])
        variances[variances < 1e-14] = np.nan
        draws.append((mean(x * y) - mean(x) * mean(y)) / np.sqrt(variances.prod(axis=0)))
    return np.column_stack(draws)


def pearsons(labels: ArrayLike, columns: Floats) -> Floats:
    """NaN where it is undefined."""
    return np.array([pearson(labels, column) for column in columns.T], dtype=float)


def paired_difference(rows: pd.DataFrame, columns: Floats, count: int) -> Difference | None:
    """From out-of-fold rows and a column for each model, A's `count` first. None if undefined."""
    labels = rows["score"].to_numpy()
    scores = pearsons(labels, columns)
    if np.isnan(scores).any():
        return None
    draws = pearson_draws(labels, columns, rows["anchor"])
    gains = draws[:, count:].mean(axis=1) - draws[:, :count].mean(axis=1)
    rows_by_fold = rows.groupby("fold").indices.values()
    by_fold = [pearsons(labels[fold_rows], columns[fold_rows]) for fold_rows in rows_by_fold]
    noise, degrees = seed_noise(np.array(by_fold), count)
    a, b = scores[:count], scores[count:]
    gain = float(b.mean() - a.mean())
    return Difference(a.tolist(), b.tolist(), gain, interval(gains), noise, degrees)


def seed_noise(by_fold: Floats, count: int) -> tuple[float | None, float]:
    """From each fold's and run's Pearson, A's `count` runs first. Also its degrees of freedom.

    Every fold is a training of its own, so more folds both show the noise and average it away.
    """
    is_defined = ~np.isnan(by_fold).any(axis=1)
    sides = np.hsplit(by_fold[is_defined], [count])
    degrees = sum(side.size - len(side) for side in sides)
    if not degrees:
        return None, math.inf
    squares = sum(np.square(side - side.mean(axis=1, keepdims=True)).sum() for side in sides)
    return math.sqrt(squares / degrees / len(by_fold)), degrees


def margin(over_anchors: Interval, seed_error: float, degrees: float) -> float:
    """The least difference that counts: Student's 95% bound from both kinds of noise."""
    from scipy import stats

    low, high = over_anchors
    error = math.hypot((high - low) / (2 * stats.norm.ppf(0.975)), seed_error)
    # The seeds' part may rest on few runs.
    satterthwaite = degrees * (error / seed_error) ** 4 if seed_error else math.inf
    return float(stats.t.ppf(0.975, satterthwaite) * error)


def interval(draws: Iterable[float | None]) -> Interval | None:
    defined = [draw for draw in draws if draw is not None and not np.isnan(draw)]
    if len(defined) < RESAMPLES / 2:
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)


def shown(value: float | None, interval: Interval | None = None) -> str:
    if value is None:
        return "undefined"
    if interval is None:
        return f"{value:.4f}"
    return f"{value:.4f} (95% interval {span(interval, '.3f')})"


def span(interval: Interval | None, form: str) -> str:
    return "" if interval is None else f"{interval[0]:{form}} to {interval[1]:{form}}"


def _ranks(level_of_row: NDArray[np.intp], weights: Floats) -> Floats:
    """Ranks with ties averaged, as if each row came `weights` times. It spares a sort per draw."""
    mass = np.bincount(level_of_row, weights)
    return np.asarray((mass.cumsum() - mass / 2)[level_of_row] / mass.sum(), dtype=float)


def _resamples(count: int) -> Iterator[Floats]:
    """How often each anchor is drawn."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES if count > 1 else 0):
        yield np.bincount(rng.integers(count, size=count), minlength=count).astype(float)
