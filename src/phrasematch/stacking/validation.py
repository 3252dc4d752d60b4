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
from phrasematch.stacking.record import Standing

# Two near-equal blends have a paired interval so narrow that any difference would count.
NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Comparison:
    members: list[Standing]
    blenders: list[Standing]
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
    names, columns = [*members, *blends], np.column_stack([*members.values(), *blends.values()])
    scores = [pearson(rows["score"], column) for column in columns.T]
    draws = pearson_draws(rows["score"], columns, rows["anchor"])
    of_members, of_blends = range(len(members)), range(len(members), len(names))

    def best(among: range) -> int:
        return max(among, key=lambda at: -2.0 if (score := scores[at]) is None else score)

    def standing(at: int) -> Standing:
        own, base = scores[at], best(of_members)
        if own is None or (top := scores[base]) is None or at == base:
            return Standing(names[at], own, interval(draws[:, at]), None, None)
        paired = interval(draws[:, at] - draws[:, base])
        return Standing(names[at], own, interval(draws[:, at]), own - top, paired)

    def is_good(at: int) -> bool:
        leader = best(of_blends)
        behind = interval(draws[:, leader] - draws[:, at])
        return at == leader or (behind is not None and behind[0] <= NEGLIGIBLE)

    chosen = names[next(filter(is_good, of_blends))]
    return Comparison(list(map(standing, of_members)), list(map(standing, of_blends)), chosen)
