"""One trial: the training of `train`, watched by the pruner, with nothing saved."""

import logging
import time
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import pandas as pd
import torch
from optuna import TrialPruned
from optuna.trial import Trial

from phrasematch.errors import TrainingFailedError
from phrasematch.metrics import Floats
from phrasematch.model.scorer import Scorer
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.studies import FOLD_STEPS
from phrasematch.training.fold import MEMORY_ADVICE, Split, fit
from phrasematch.training.job import Job
from phrasematch.training.teacher import Teacher
from phrasematch.training.trainer import Trainer
from phrasematch.training.transfer import untrained
from phrasematch.tuning.attempts import RUNGS, latest_attempts

log = logging.getLogger(__name__)

# Scoring takes time, so within the first fold it is done only where the pruner decides.
CHECKS = tuple(step for step in RUNGS if step < FOLD_STEPS)
# The system kills a process that takes too much memory, so such a trial must not return for ever.
MOST_KILLS = 3
# Tokens are kept for this many backbones, lengths and templates, in case the space varies them.
KEPT_TOKENIZATIONS = 4


class SearchOver(Exception):
    """No trial is left, or no time."""


@dataclass
class TrialObjective:
    job: Job
    folds: list[int]
    hardware: Hardware
    deadline: float
    splits: dict[tuple[object, ...], Split] = field(default_factory=dict)
    soft_labels: dict[int, Floats] = field(default_factory=dict)

    def __call__(self, trial: Trial) -> float:
        """The mean Pearson over the folds. A retry skips those that the trial had finished."""
        job = self.job.changed(**trial.params)
        number, progress = trial.number, _Progress(trial, len(self.folds))
        stated = ", ".join(f"{name} {value}" for name, value in trial.params.items())
        log.info("trial %d: %s", number, "the settings as given" if progress.is_first else stated)
        torch.cuda.empty_cache()
        kills = trial.user_attrs.get("kills", 0)
        trial.set_user_attr("kills", kills + 1)  # taken back below, unless the process is killed
        try:
            if kills >= MOST_KILLS:
                log.info("trial %d was killed %d times, perhaps for memory.", number, kills)
                raise TrainingFailedError("killed", "its worker was killed.")
            job.config.check()
            for fold in self.folds[len(progress.scores) :]:
                progress.fold_ended(self._fold(job, fold, progress))
        except TrialPruned:
            log.info("trial %d: pruned after %.0f%%.", number, 100 * progress.share)
            raise
        except TrainingFailedError as error:
            trial.set_user_attr("failure", error.outcome)
            log.info("trial %d failed: %s.", number, error.outcome)
            raise
        finally:
            trial.set_user_attr("kills", kills)
            trial.set_user_attr("share", round(progress.share, 6))
            trial.set_user_attr("seconds", round(progress.seconds, 3))
        log.info("trial %d: Pearson %.4f", number, fmean(progress.scores))
        return fmean(progress.scores)

    def _fold(self, job: Job, fold: int, progress: "_Progress") -> float:
        with memory_advice(MEMORY_ADVICE):
            scorer = untrained(job.config, job.manifest, fold)
        split = self._split(job, fold, scorer)
        checks = [] if progress.scores else list(CHECKS)
        clock = time.perf_counter()

        def watch(done: float, trainer: Trainer) -> None:
            nonlocal clock
            assert split.held_out
            progress.seconds += time.perf_counter() - clock
            progress.share = (len(progress.scores) + done) / len(self.folds)
            if time.time() > self.deadline and done < 1:
                raise SearchOver
            while checks and checks[0] <= done * FOLD_STEPS:
                with trainer.averaged():
                    pearson = split.held_out.quick_pearson(scorer, self.hardware)
                progress.report(_defined(pearson), checks.pop(0))
            clock = time.perf_counter()

        label = f"trial {progress.trial.number}, fold {fold}"
        result, _ = fit(scorer, split, job.config, self.hardware, label, watch=watch)
        return _defined(None if result.collapsed else result.pearson)

    def _split(self, job: Job, fold: int, scorer: Scorer) -> Split:
        tokenizer = scorer.tokenizer
        form = tokenizer.max_length, tokenizer.sections, tokenizer.arrangement, job.config.template
        key = (fold, job.config.backbone, form, tuple(job.pairs.columns))
        if key not in self.splits:
            if len(self.splits) >= KEPT_TOKENIZATIONS * len(self.folds):
                del self.splits[next(iter(self.splits))]
            rows = job.rows(fold, partial(self._teacher_scores, fold))
            self.splits[key] = Split.of(rows, job.titles, fold, tokenizer)
        return self.splits[key]

    def _teacher_scores(self, fold: int, teacher: Teacher, pairs: pd.DataFrame) -> Floats:
        if fold not in self.soft_labels:
            self.soft_labels[fold] = teacher.scores(pairs, fold, self.hardware)
        return self.soft_labels[fold]


class _Progress:
    def __init__(self, trial: Trial, folds: int) -> None:
        self.trial, self.folds = trial, folds
        self.is_first = latest_attempts(trial.study)[0].number == trial.number
        self.reported = set(trial.study.trials[trial.number].intermediate_values)
        finished = trial.user_attrs.get("folds", {"scores": [], "seconds": 0.0})
        self.scores: list[float] = finished["scores"]
        self.seconds: float = finished["seconds"]
        self.share = len(self.scores) / folds

    def report(self, pearson: float, step: int) -> None:
        if step not in self.reported:
            self.trial.report(pearson, step)
        is_last_step = step == FOLD_STEPS * self.folds
        # The first trial is what the others are measured against, so it runs to its end.
        if not (self.is_first or is_last_step) and self.trial.should_prune():
            raise TrialPruned

    def fold_ended(self, pearson: float) -> None:
        self.scores.append(pearson)
        self.report(fmean(self.scores), FOLD_STEPS * len(self.scores))
        self.trial.set_user_attr("folds", {"scores": self.scores, "seconds": self.seconds})


def _defined(pearson: float | None) -> float:
    if pearson is None:
        raise TrainingFailedError("collapsed", "the model gives every pair the same score.")
    return pearson
