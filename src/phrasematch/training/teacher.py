"""Which of a teacher's models may teach which student, with their scores or their layers."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from phrasematch.data.groups import group_pairs, whole_anchors
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError
from phrasematch.features.batches import NO_PAIR, Batch
from phrasematch.metrics import Floats
from phrasematch.model.encoder import Block, Route
from phrasematch.model.network import Network, Output
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_model
from phrasematch.runtime.hardware import Hardware
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.store.catalogue import Model
from phrasematch.store.migrations import hashed_settings
from phrasematch.store.runs import FULL, Fold

log = logging.getLogger(__name__)


REPORTED_PAIRS = 10_000
# Theseus: the probability that a student's layer runs rises from the first to 1, over the second's
# share of the steps. From then on the student trains whole.
FIRST_PROBABILITY, HANDOVER = 0.3, 0.5


@dataclass(frozen=True)
class Teacher:
    stored: Model
    anchor_folds: Mapping[str, int] | None = None
    """The student's, unless they are the teacher's own."""

    @cached_property
    def ensemble(self) -> Ensemble:
        ensemble = Ensemble(self.stored)
        ensemble.check_self_contained("new pairs")
        return ensemble

    def models(self, fold: Fold) -> list[FoldModel]:
        """Those that never saw the fold's labels. The weightiest member's comes first."""
        folds = self.anchor_folds or self.ensemble.record.anchor_folds
        held_out = {key for key, home in folds.items() if home == fold}
        every = self.ensemble.models
        if models := [one for one in every if not held_out & one.manifest.seen_anchors(one.result)]:
            return models
        for one in every:
            if one.fold == fold and one.result.picked_on_held_out:
                raise PhraseMatchError(
                    f"the epoch of {one} was picked on the labels of fold {fold}, so its student's "
                    "score there would be optimistic. Use a teacher with --keep last."
                )
        raise PhraseMatchError(
            f"{self.stored.name} has no usable fold {fold}, and its other models saw that "
            "fold's labels. Train that fold of the teacher first, on the same folds."
        )

    def recipe(self) -> str:
        """It stays the same as a run gains folds."""
        runs = {one.run.name: one.manifest for one in self.ensemble.models}
        stated = ({**hashed_settings(m.settings), **m.teaching} for m in runs.values())
        extra = (file.digest for m in runs.values() for file in m.extra)
        return digest(*runs, *(sorted(settings.items()) for settings in stated), *extra)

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
    scorer, scores = load_model(model.folder, hardware), np.empty(len(pairs))
    parts = whole_anchors(pairs["anchor"].tolist(), REPORTED_PAIRS)
    for done, rows in enumerate(parts, 1):
        grouping = group_pairs(pairs.iloc[rows], model.manifest.titles)
        scores[rows] = scorer.predict(grouping).scores
        if len(parts) > 1:
            log.info("%s has scored part %d of %d.", model, done, len(parts))
    return scores


def even_runs(depth: int, count: int) -> list[range]:
    """`depth` layers in `count` even runs."""
    return [range(*ends) for ends in pairwise(depth * at // count for at in range(count + 1))]


class HiddenStates(nn.ModuleList):
    """TinyBERT's loss: each layer's output, projected, against that of its run of the teacher's."""

    def __init__(self, student: Network, teacher: Scorer, share: float) -> None:
        own, other = (network.backbone.config.hidden_size for network in (student, teacher.network))
        super().__init__(
            nn.Identity() if own == other else nn.Linear(own, other) for _ in student.layers
        )
        self.teacher, self.share = teacher, share
        self.ends = [run[-1] for run in even_runs(len(teacher.network.layers), len(self))]

    def loss(self, batch: Batch[Tensor], pairs: Tensor, output: Output, _: Route) -> Tensor:
        with torch.no_grad():
            taught = self.teacher.network(batch).layers
        errors = [
            (project(states).float() - taught[end].float()).square().mean(dim=2)
            for project, states, end in zip(self, output.layers, self.ends, strict=True)
        ]
        real = batch.inputs.mask > 0
        mean = (torch.stack(errors).mean(dim=0) * real).sum() / real.sum()
        return self.share * (pairs != NO_PAIR).sum() * mean


class Theseus:
    """BERT-of-Theseus: in each step, some student layers give way to the teacher's."""

    def __init__(self, student: Network, teacher: Network) -> None:
        runs = even_runs(len(teacher.layers), len(student.layers))
        self.runs = [[teacher.blocks[at] for at in run] for run in runs]

    def __call__(self, progress: float) -> dict[int, list[Block]]:
        probability = FIRST_PROBABILITY + (1 - FIRST_PROBABILITY) * progress / HANDOVER
        draws = torch.rand(len(self.runs)).tolist()
        return {at: run for at, run in enumerate(self.runs) if draws[at] >= probability}
