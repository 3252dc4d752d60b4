"""Prepares one fold of a student: its network, its guidance, and its rows with soft labels."""

import logging
from dataclasses import dataclass

import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.numpy import load, save

from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import Floats
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer
from phrasematch.runtime import atomic
from phrasematch.store.runs import FULL, Fold
from phrasematch.training.distillation.guidance import HiddenStates, Theseus, even_runs
from phrasematch.training.distillation.settings import Teaching
from phrasematch.training.distillation.teacher import Teacher
from phrasematch.training.distillation.unlabelled import COLUMNS, made_pairs, without_anchors
from phrasematch.training.finetuning import NO_GUIDANCE, Guidance
from phrasematch.training.fold import FoldTrainer, Start
from phrasematch.training.objective import seed_for
from phrasematch.training.split import Split
from phrasematch.training.starts import continued, untrained

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StudentTrainer(FoldTrainer):
    teacher: Teacher
    teaching: Teaching
    extra: pd.DataFrame | None
    """The user's unlabelled pairs."""

    def check(self, fold: Fold) -> None:
        self._guidance(self._student(fold), fold)

    def start(self, fold: Fold) -> Start:
        student = self._student(fold)
        guidance = self._guidance(student, fold)
        split = Split.of(self._taught_rows(fold), self.job.titles, fold, student.tokenizer)
        return Start(student, split, guidance)

    def _student(self, fold: Fold) -> Scorer:
        config, count = self.job.config, self.teaching.layers
        if self.teaching.student == "backbone":
            student = untrained(config, self.job.manifest, fold)
            depth = student.network.depth
            count = count or depth
        else:
            student = continued(self.teacher.models(fold)[0].folder, config)
            depth = student.network.depth
            count = count or max(depth // 2, 1)
        if count > depth:
            raise PhraseMatchError(f"there are only {depth} layers to keep. Lower --layers.")
        # Theseus needs a layer that fits into the place of each block. Otherwise the lower layers
        # are kept, as they still work without those above.
        spread = [run[0] for run in even_runs(depth, count)]
        student.network.keep_layers(
            spread if self.teaching.student == "theseus" else [*range(count)]
        )
        return student

    def _guidance(self, student: Scorer, fold: Fold) -> Guidance:
        weight, theseus = self.teaching.hidden_weight, self.teaching.student == "theseus"
        if not (weight or theseus):
            return NO_GUIDANCE
        model = self.teacher.models(fold)[0]
        teacher = load_scorer(model.folder, self.hardware.device)
        teacher.network.requires_grad_(False)
        for network in (student.network, teacher.network):
            family = network.family
            if len(family.layers) != 1 or family.shares_layers or family.time_first:
                raise PhraseMatchError(
                    f"the layers of a {network.backbone.config.model_type} model cannot be matched "
                    "one by one. Use neither --hidden-weight nor --student theseus."
                )
        # A block runs with the mask and the positions of the student's layer that it stands in for.
        kinds = getattr(teacher.network.backbone.config, "layer_types", None) or ()
        if theseus and len(set(kinds)) > 1:
            raise PhraseMatchError(
                f"{model.run.name} has layers with local and with global attention, which cannot "
                "stand in for each other. Use --student pruned."
            )
        replaced = Theseus(student.network, teacher.network) if theseus else None
        if weight:
            own, other = student.tokenizer, teacher.tokenizer
            if own.backend.get_vocab() != other.backend.get_vocab():
                problem = "has another vocabulary"
            elif own.sections != other.sections:
                problem = "has other section tokens"
            elif own.max_length > other.max_length:
                problem = "reads longer sequences"
            elif len(student.network.layers) > len(teacher.network.layers):
                problem = "has more layers"
            else:
                student.arrange(other.arrangement)  # both read the same batches
                torch.manual_seed(seed_for(self.job.config, fold, "projections"))
                tasks = {"projections": HiddenStates(student.network, teacher, weight)}
                return Guidance(tasks, replaced, teacher.network.shares_rows)
            raise PhraseMatchError(
                f"the student {problem} than {model}, so their hidden states cannot be compared. "
                "Leave out --hidden-weight."
            )
        return Guidance(replaced=replaced)

    def _taught_rows(self, fold: Fold) -> pd.DataFrame:
        """The training rows and the unlabelled ones with soft labels, then the held-out rows."""
        pairs, teaching = self.job.pairs, self.teaching
        held_out = pairs["fold"] == fold
        rows, seed = pairs[~held_out], seed_for(self.job.config, fold, "made pairs")
        # Nor a training anchor: its labelled group would be mixed with unlabelled targets.
        barred = set(map(canonical, pairs["anchor"]))
        parts = [made_pairs(rows, round(teaching.made_pairs * len(rows)), barred, seed)]
        if self.extra is not None:
            parts.append(without_anchors(self.extra, barred))
            if dropped := len(self.extra) - len(parts[-1]):
                log.warning("%d unlabelled pairs are left out: their anchor is labelled.", dropped)
        unlabelled = pd.concat(parts, ignore_index=True)
        share = teaching.teacher_weight
        shown = pd.concat([unlabelled, rows[COLUMNS]]) if share else unlabelled
        scores = self._teacher_scores(shown, fold)
        if share:
            rows = rows.assign(
                score=(1 - share) * rows["score"] + share * scores[len(unlabelled) :]
            )
        unlabelled = unlabelled.assign(id="", score=scores[: len(unlabelled)], fold=-1)
        if "weight" in rows:
            unlabelled["weight"] = rows["weight"].mean()
        return pd.concat([rows, unlabelled, pairs[held_out]]).astype(pairs.dtypes)

    def _teacher_scores(self, pairs: pd.DataFrame, fold: Fold) -> Floats:
        """Kept on disk, so that resuming does not wait for the teacher again."""
        file = self.run.soft_labels(fold)
        key = digest(self.teacher.identity(fold), *map(tuple, pairs[COLUMNS].to_numpy()))
        try:
            return load(file.read_bytes())[key]
        except (FileNotFoundError, SafetensorError, KeyError):
            atomic.discard(self.run.checkpoint(fold))  # it learnt from other scores
        label = "full model" if fold == FULL else f"fold {fold}"
        log.info("%s: the teacher scores %s pairs.", label, f"{len(pairs):,}")
        scores = self.teacher.scores(pairs, fold, self.hardware)
        atomic.write_bytes(file, save({key: scores}))
        return scores
