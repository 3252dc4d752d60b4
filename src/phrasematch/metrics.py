"""Correlations, and how far they would move with another draw of anchors."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phrasematch.data.text import canonical

RESAMPLES = 1000
# Labels spread by about 0.26. A model whose scores spread less than this has learned nothing.
COLLAPSED_SPREAD = 0.005

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Evaluation:
    """A correlation is None where it is undefined. Intervals cover 95%."""

    rows: int
    anchors: int
    pearson: float | None
    pearson_interval: tuple[float, float] | None
    spearman: float | None
    spearman_interval: tuple[float, float] | None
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
    names = np.array([canonical(anchor) for anchor in anchors], dtype=object)
    distinct, anchor_of_row = np.unique(names, return_inverse=True)
    x_level, y_level = (np.unique(values, return_inverse=True)[1] for values in (x, y))

    def both(weights: Floats) -> tuple[float | None, float | None]:
        ranks = _ranks(x_level, weights), _ranks(y_level, weights)
        return pearson(x, y, weights), pearson(*ranks, weights)

    if not len(x):
        return Evaluation(0, 0, None, None, None, None)
    count, random = len(distinct), np.random.default_rng(0)
    draws = []
    for _ in range(RESAMPLES if count > 1 else 0):
        times_drawn = np.bincount(random.integers(count, size=count), minlength=count)
        draws.append(both(times_drawn[anchor_of_row].astype(float)))
    linear, ranked = both(np.ones(len(x)))
    return Evaluation(
        len(x),
        count,
        linear,
        _interval(draw[0] for draw in draws),
        ranked,
        _interval(draw[1] for draw in draws),
    )


def shown(value: float | None, interval: tuple[float, float] | None = None) -> str:
    if value is None:
        return "undefined"
    if interval is None:
        return f"{value:.4f}"
    return f"{value:.4f} (95% interval {interval[0]:.3f} to {interval[1]:.3f})"


def _ranks(level_of_row: NDArray[np.intp], weights: Floats) -> Floats:
    """Ranks with ties averaged, as if each row came `weights` times. It spares a sort per draw."""
    mass = np.bincount(level_of_row, weights)
    return np.asarray((mass.cumsum() - mass / 2)[level_of_row] / mass.sum(), dtype=float)


def _interval(draws: Iterable[float | None]) -> tuple[float, float] | None:
    defined = [draw for draw in draws if draw is not None]
    if len(defined) < RESAMPLES / 2:
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)
