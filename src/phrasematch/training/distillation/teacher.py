"""Which of a teacher's models may teach which student, and what they say."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from phrasematch.data.groups import group_pairs, whole_anchors
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import Floats
from phrasematch.model.members import load_model
from phrasematch.runtime.hardware import Hardware
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.store.catalogue import Model
from phrasematch.store.migrations import hashed_settings
from phrasematch.store.runs import FULL, Fold

log = logging.getLogger(__name__)

REPORTED_PAIRS = 10_000


@dataclass(frozen=True)
class Teacher:
    stored: Model

    @cached_property
    def ensemble(self) -> Ensemble:
        ensemble = Ensemble(self.stored)
        ensemble.check_self_contained("new pairs")
        return ensemble

    def models(self, fold: Fold) -> list[FoldModel]:
        """Those that never saw the fold's labels. The weightiest member's comes first."""
        every = self.ensemble.models
        if fold == FULL:
            return every
        found = [one for one in every if one.fold == fold]
        if not found:
            raise PhraseMatchError(
                f"{self.stored.name} has no usable fold {fold}, and its other models saw that "
                "fold's labels. Train that fold of the teacher first."
            )
        for one in found:
            if one.result.picked_on_held_out:
                raise PhraseMatchError(
                    f"the epoch of {one} was picked on the labels of fold {fold}, so its student's "
                    "score there would be flattered. Use a teacher with --keep last."
                )
        return found

    def recipe(self) -> str:
        """It stays the same as a run gains folds."""
        runs = {one.run.name: one.manifest for one in self.ensemble.models}
        stated = ({**hashed_settings(m.settings), **m.teaching} for m in runs.values())
        return digest(*runs, *(sorted(settings.items()) for settings in stated))

    def identity(self, fold: Fold) -> str:
        """It changes when one of the fold's teachers is trained again."""
        return digest(*(one.identity for one in self.models(fold)))

    def scores(self, pairs: pd.DataFrame, fold: Fold, hardware: Hardware) -> Floats:
        scores = {one: _scores(one, pairs, hardware) for one in self.models(fold)}
        if fold == FULL:
            return self.ensemble.combine(pairs, scores, {})
        # A stack's weights and trees were fitted on the labels of every fold.
        return np.asarray(np.mean(list(scores.values()), axis=0))


def _scores(model: FoldModel, pairs: pd.DataFrame, hardware: Hardware) -> Floats:
    """With one order: each further one would cost as much again, for little."""
    scorer, scores = load_model(model.folder, hardware.device), np.empty(len(pairs))
    parts = whole_anchors(pairs["anchor"].tolist(), REPORTED_PAIRS)
    for done, rows in enumerate(parts, 1):
        grouping = group_pairs(pairs.iloc[rows], model.manifest.titles)
        scores[rows] = scorer.score_rows(grouping, hardware, orders=1)
        if len(parts) > 1:
            log.info("%s has scored part %d of %d.", model, done, len(parts))
    return scores
