"""Which of a teacher's models may teach which student, with their scores or their layers."""

import logging
from dataclasses import dataclass, replace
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
from phrasematch.model.network import Network, NetworkOutput
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_model
from phrasematch.runtime.hardware import Hardware
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.store.catalogue import Model
from phrasematch.store.migrations import hashed_settings
from phrasematch.store.runs import FULL, Fold, Manifest

log = logging.getLogger(__name__)


REPORTED_PAIRS = 10_000
# Theseus: the probability that a student's layer runs rises from the first to 1, over the second's
# share of the steps. From then on the student trains whole.
FIRST_PROBABILITY, HANDOVER = 0.3, 0.5


@dataclass(frozen=True)
class Teacher:
    stored: Model
    student: Manifest | None = None
    """For its folds, unless they are the teacher's own."""

    @cached_property
    def ensemble(self) -> Ensemble:
        ensemble = Ensemble(self.stored)
        ensemble.check_self_contained("new pairs")
        return ensemble

    def models(self, fold: Fold) -> list[FoldModel]:
        """Those that never saw the fold's labels. The weightiest member's comes first."""
        models, record = self.ensemble.models, self.ensemble.record
        student = self.student or replace(models[0].manifest, anchor_folds=record.anchor_folds)
        clean = [
            model
            for model in models
            if not student.count_leaked(fold, model.manifest.seen_anchors(model.result))
        ]
        if clean:
            return clean
        for model in models:
            if model.fold == fold and model.result.picked_on_held_out:
                raise PhraseMatchError(
                    f"the epoch of {model} was picked on the labels of fold {fold}, so its "
                    "student's score there would be optimistic. Use a teacher with --keep last."
                )
        raise PhraseMatchError(
            f"{self.stored.name} has no usable fold {fold}, and its other models saw that "
            "fold's labels. Train that fold of the teacher first, on the same folds."
        )

    def recipe(self) -> str:
        """It stays the same as a run gains folds."""
        runs = {model.run.name: model.manifest for model in self.ensemble.models}
        settings = [
            sorted({**hashed_settings(manifest.settings), **manifest.teaching}.items())
            for manifest in runs.values()
        ]
        extra = [file.digest for manifest in runs.values() for file in manifest.extra]
        return digest(*runs, *settings, *extra)

    def identity(self, fold: Fold) -> str:
        """It changes when one of the fold's teachers is trained again."""
        return digest(*(model.identity for model in self.models(fold)))

    def scores(self, pairs: pd.DataFrame, fold: Fold, hardware: Hardware) -> Floats:
        scores = {model: _scores(model, pairs, hardware) for model in self.models(fold)}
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
    bounds = [depth * run // count for run in range(count + 1)]
    return [range(start, end) for start, end in pairwise(bounds)]


class HiddenStates(nn.ModuleList):
    """TinyBERT's loss: each layer's output, projected, against that of its run of the teacher's."""

    def __init__(self, student: Network, teacher: Scorer, share: float) -> None:
        width = student.backbone.config.hidden_size
        teacher_width = teacher.network.backbone.config.hidden_size
        super().__init__(
            nn.Identity() if width == teacher_width else nn.Linear(width, teacher_width)
            for _ in student.layers
        )
        self.teacher, self.share = teacher, share
        self.ends = [run[-1] for run in even_runs(len(teacher.network.layers), len(self))]

    def loss(self, batch: Batch[Tensor], pairs: Tensor, output: NetworkOutput, _: Route) -> Tensor:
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
        self.runs = [[teacher.blocks[layer] for layer in run] for run in runs]

    def __call__(self, progress: float) -> dict[int, list[Block]]:
        probability = FIRST_PROBABILITY + (1 - FIRST_PROBABILITY) * progress / HANDOVER
        draws = torch.rand(len(self.runs)).tolist()
        return {layer: run for layer, run in enumerate(self.runs) if draws[layer] >= probability}
