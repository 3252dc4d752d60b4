"""Scores each blender on anchors that it was not fitted on, and chooses one."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.folds import leaks
from phrasematch.features.tabular import Features
from phrasematch.metrics import Floats, interval, number_anchors, pearson, pearson_draws
from phrasematch.runtime.cores import available_cores
from phrasematch.stacking.blenders import Blender, Part
from phrasematch.stacking.record import Result

# Two near-equal blends have a paired interval so narrow that any difference would count.
NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Standings:
    members: list[Result]
    blenders: list[Result]
    best_member: Result
    simplest_good: str | None
    """None if every blender scores below the best member."""


@dataclass(frozen=True)
class _Entrant:
    name: str
    pearson: float | None
    draws: Floats
    """Its Pearson in each resample of the anchors."""

    @property
    def rank(self) -> float:
        return -math.inf if self.pearson is None else self.pearson

    def against(self, best: "_Entrant") -> Result:
        gain = gain_interval = None
        if self is not best and self.pearson is not None and best.pearson is not None:
            gain, gain_interval = self.pearson - best.pearson, interval(self.draws - best.draws)
        return Result(self.name, self.pearson, interval(self.draws), gain, gain_interval)

    def keeps_up_with(self, best: "_Entrant") -> bool:
        """Whether it is not measurably behind."""
        lag = interval(best.draws - self.draws)
        return self is best or (lag is not None and lag[0] <= NEGLIGIBLE)


def split(rows: pd.DataFrame, scores: Mapping[str, Floats], folds: NDArray[np.intp]) -> list[Part]:
    """`folds` rises through the rows, and keeps anchors whole."""
    anchors, _ = number_anchors(rows["anchor"])
    labels = rows["score"].to_numpy()
    mirror_parts = folds.copy()
    for fold in np.unique(folds):
        mirror_parts[leaks(rows, rows[folds == fold]) & (folds != fold)] = fold
    parts = []
    for fold in np.unique(folds):
        inside = folds == fold
        part = Part(
            scores={name: values[inside] for name, values in scores.items()},
            labels=labels[inside],
            anchors=anchors[inside],
            features=Features(rows[inside]),
            number=int(fold),
            mirror_parts=mirror_parts[inside],
        )
        parts.append(part)
    return parts


def nested(blender: Blender, parts: Sequence[Part]) -> Floats:
    """Each part as a blend predicts it whose scales, weights and trees come from the others."""

    def predict(held_out: Part) -> Floats:
        blend = blender([part for part in parts if part is not held_out])
        return blend.predict(held_out.scores, held_out.features)

    with ThreadPoolExecutor(available_cores()) as pool:
        return np.concatenate(list(pool.map(predict, parts)))


def compare(
    rows: pd.DataFrame, member_scores: Mapping[str, Floats], blend_scores: Mapping[str, Floats]
) -> Standings:
    """The blends come simplest first."""
    members, blends = _entrants(rows, member_scores), _entrants(rows, blend_scores)
    best_member = max(members, key=lambda member: member.rank)
    best_blend = max(blends, key=lambda blend: blend.rank)
    good = [
        blend.name
        for blend in blends
        if blend.rank >= best_member.rank and blend.keeps_up_with(best_blend)
    ]
    return Standings(
        members=[member.against(best_member) for member in members],
        blenders=[blend.against(best_member) for blend in blends],
        best_member=best_member.against(best_member),
        simplest_good=good[0] if good else None,
    )


def _entrants(rows: pd.DataFrame, scores: Mapping[str, Floats]) -> list[_Entrant]:
    """Every call meets the same resamples, so the difference of any two is paired."""
    draws = pearson_draws(rows["score"], np.column_stack(list(scores.values())), rows["anchor"])
    return [
        _Entrant(name, pearson(rows["score"], scores[name]), column)
        for name, column in zip(scores, draws.T, strict=True)
    ]
