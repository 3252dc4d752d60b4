"""Correlations, and how far they would move with another draw of anchors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phrasematch.data.text import canonical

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


def is_collapsed(scores: ArrayLike) -> bool:
    values = np.asarray(scores, dtype=float)
    return len(values) > 1 and not values.std() >= COLLAPSED_SPREAD


def evaluate(labels: ArrayLike, scores: ArrayLike, anchors: Iterable[str]) -> Evaluation:
    """Whole anchors are resampled: their rows share errors, so resampling rows would flatter."""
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
    names = np.array([canonical(anchor) for anchor in anchors], dtype=object)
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
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES if count > 1 else 0):
        yield np.bincount(random.integers(count, size=count), minlength=count).astype(float)
