"""The ways to fit a blend. A new one is a function and an entry in BLENDERS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from phrasematch.errors import PhraseMatchError
from phrasematch.features.tabular import Features
from phrasematch.metrics import Floats
from phrasematch.model import trees
from phrasematch.stacking.blend import Blend, Share

GREEDY_PICKS = 50
# Relative to a member's variance. Members correlate by 0.9 and more, so the useful ones are small.
RIDGE_PENALTIES = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0)
RIDGE_FOLDS = 4


@dataclass(frozen=True)
class Part:
    """The rows of one fold. A blender sees the parts that it is given, and nothing else."""

    scores: dict[str, Floats]
    labels: Floats
    anchors: NDArray[np.intp]
    features: Features
    number: int
    mirror_parts: NDArray[np.intp]
    """For each row (a, b), the number of the part that holds (b, a), or else its own."""


Blender = Callable[[Sequence[Part]], Blend]
Weigher = Callable[[Floats, Floats, NDArray[np.intp]], Floats]
"""From standardised members, centred labels and anchor numbers to weights of any size."""


def equal(members: Floats, labels: Floats, anchors: NDArray[np.intp]) -> Floats:
    return np.ones(members.shape[1])


def non_negative(members: Floats, labels: Floats, anchors: NDArray[np.intp]) -> Floats:
    """Exact: the point of a cone that is nearest to the labels also has the least angle to them."""
    weights = np.asarray(nnls(members, labels, maxiter=100 * members.shape[1])[0])
    return np.where(weights > 1e-9 * weights.max(), weights, 0.0)


def greedy(members: Floats, labels: Floats, anchors: NDArray[np.intp]) -> Floats:
    """Add the member that helps most, again and again, and keep the best blend on the way."""
    products, aligned = members.T @ members, members.T @ labels
    picks = best = np.zeros(len(aligned))
    best_fit = -np.inf
    for _ in range(GREEDY_PICKS):
        candidates = picks + np.eye(len(aligned))
        lengths = np.sqrt(np.maximum(((candidates @ products) * candidates).sum(axis=1), 1e-12))
        fits = candidates @ aligned / lengths
        picks = candidates[fits.argmax()]
        if fits.max() > best_fit + 1e-12:
            best, best_fit = picks, fits.max()
    return best


def ridge(members: Floats, labels: Floats, anchors: NDArray[np.intp]) -> Floats:
    """The penalty is chosen on inner folds of whole anchors."""
    from sklearn.linear_model import Ridge

    def solve(rows: NDArray[np.bool_], penalty: float) -> Floats:
        if not rows.any():
            return np.zeros(members.shape[1])
        model = Ridge(penalty * rows.sum(), fit_intercept=False).fit(members[rows], labels[rows])
        return np.asarray(model.coef_)

    inner = np.unique(anchors, return_inverse=True)[1] % RIDGE_FOLDS
    folds = [inner == fold for fold in range(RIDGE_FOLDS)]

    def error(penalty: float) -> float:
        misses = [members[out] @ solve(~out, penalty) - labels[out] for out in folds]
        return float(np.square(np.concatenate(misses)).sum())

    return solve(np.ones(len(labels), dtype=bool), min(RIDGE_PENALTIES, key=error))


def linear(weigh: Weigher, parts: Sequence[Part]) -> Blend:
    names = list(parts[0].scores)
    raw = np.column_stack([np.concatenate([part.scores[name] for part in parts]) for name in names])
    labels = np.concatenate([part.labels for part in parts])
    centres, spreads = raw.mean(axis=0), np.maximum(raw.std(axis=0), 1e-9)
    members, centred = (raw - centres) / spreads, labels - labels.mean()

    weights = weigh(members, centred, np.concatenate([part.anchors for part in parts]))
    if not weights.any():  # no member runs with the labels, and the gain below will be 0
        weights = np.ones(len(names))
    weights = weights / abs(weights).sum()
    # Least squares, so that a score is the label to expect.
    mixed = members @ weights
    gain = max(mixed @ centred / max(mixed @ mixed, 1e-12), 0.0)
    terms = {
        name: Share(float(centre), float(spread), float(weight))
        for name, centre, spread, weight in zip(names, centres, spreads, weights, strict=True)
        if weight
    }
    return Blend(terms, float(labels.mean()), float(gain))


def boosted(parts: Sequence[Part]) -> Blend:
    """Trees on what the non-negative blend gets wrong."""
    base = linear(non_negative, parts)
    inputs = [base.read(part.scores, part.features) for part in parts]
    features = {name: np.concatenate([table[name] for table in inputs]) for name in inputs[0]}
    errors = np.concatenate([part.labels - base.linear(part.scores) for part in parts])
    # Trees could learn a held-out label by heart from its mirror.
    mirror_parts = np.concatenate([part.mirror_parts for part in parts])
    learnt = np.isin(mirror_parts, [part.number for part in parts])
    if not learnt.any():
        return base
    features = {name: values[learnt] for name, values in features.items()}
    return replace(base, correction=trees.grow(features, errors[learnt]))


def of_regressor(regressor: Any) -> Blender:
    """From a scikit-learn regressor, which must be linear: a stack stores weights, not objects."""
    from sklearn.base import clone

    name = type(regressor).__name__

    def weigh(members: Floats, labels: Floats, anchors: NDArray[np.intp]) -> Floats:
        return np.ravel(clone(regressor).fit(members, labels).coef_).astype(float)

    if not hasattr(regressor, "get_params"):
        raise PhraseMatchError(f"a blender is a name or a scikit-learn regressor, not {name}.")
    probe = np.random.default_rng(0).random((60, 3))
    fitted = clone(regressor).fit(probe, probe @ [3.0, 2.0, 1.0])
    weights = np.ravel(getattr(fitted, "coef_", [np.nan] * 3))
    intercepts = np.ravel(fitted.predict(probe)) - probe @ weights
    is_linear = np.ptp(intercepts) < 1e-6
    if not is_linear:
        raise PhraseMatchError(
            f"{name} is not linear, so it could be stored only as a pickle, which would run code "
            "on loading. Give a linear regressor, or for trees the blender lightgbm."
        )
    return partial(linear, weigh)


# In place of a blender's name, where the best member is kept, since no blend reaches it.
ALONE = "best member"

# The simplest first.
BLENDERS: dict[str, Blender] = {
    "mean": partial(linear, equal),
    "nnls": partial(linear, non_negative),
    "greedy": partial(linear, greedy),
    "ridge": partial(linear, ridge),
    "lightgbm": boosted,
}
