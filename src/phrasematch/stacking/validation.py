"""Scores each blender on anchors that it was not fitted on, and chooses one."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.features.tabular import Features
from phrasematch.metrics import Floats, interval, number_anchors, pearson, pearson_draws
from phrasematch.runtime.cores import available_cores
from phrasematch.stacking.blenders import Blender, Part
from phrasematch.stacking.record import Result

# Two near-equal blends have a paired interval so narrow that any difference would count.
NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Comparison:
    members: list[Result]
    blenders: list[Result]
    simplest_good: str


def split(rows: pd.DataFrame, scores: Mapping[str, Floats], folds: NDArray[np.intp]) -> list[Part]:
    """`folds` rises through the rows, and keeps anchors whole."""
    anchors, labels = number_anchors(rows["anchor"])[0], rows["score"].to_numpy()
    parts = []
    for inside in (folds == fold for fold in np.unique(folds)):
        own = {name: values[inside] for name, values in scores.items()}
        parts.append(Part(own, labels[inside], anchors[inside], Features(rows[inside])))
    return parts


def nested(blender: Blender, parts: Sequence[Part]) -> Floats:
    """Each part as a blend predicts it whose scales, weights and trees come from the others."""

    def predict(held_out: Part) -> Floats:
        blend = blender([part for part in parts if part is not held_out])
        return blend.predict(held_out.scores, held_out.features)

    with ThreadPoolExecutor(available_cores()) as pool:
        return np.concatenate(list(pool.map(predict, parts)))


def compare(
    rows: pd.DataFrame, members: Mapping[str, Floats], blends: Mapping[str, Floats]
) -> Comparison:
    predictions = [*members.values(), *blends.values()]
    names, columns = [*members, *blends], np.column_stack(predictions)
    scores = [pearson(rows["score"], column) for column in predictions]
    draws = pearson_draws(rows["score"], columns, rows["anchor"])
    ranked = [-np.inf if score is None else score for score in scores]
    count = len(members)
    best_member, best_blend = int(np.argmax(ranked[:count])), count + int(np.argmax(ranked[count:]))

    def result(at: int) -> Result:
        own, best = scores[at], scores[best_member]
        if own is None or best is None or at == best_member:
            return Result(names[at], own, interval(draws[:, at]), None, None)
        paired = interval(draws[:, at] - draws[:, best_member])
        return Result(names[at], own, interval(draws[:, at]), own - best, paired)

    def is_good(at: int) -> bool:
        behind = interval(draws[:, best_blend] - draws[:, at])
        return at == best_blend or (behind is not None and behind[0] <= NEGLIGIBLE)

    results = [result(at) for at in range(len(names))]
    chosen = next(names[at] for at in range(count, len(names)) if is_good(at))
    return Comparison(results[:count], results[count:], chosen)
