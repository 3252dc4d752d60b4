"""Runs trials: the training of `train`, watched by the pruner, with nothing saved."""

import gc
import logging
import time
from dataclasses import dataclass, field
from statistics import fmean

import torch
from optuna import TrialPruned
from optuna.trial import Trial, TrialState

from phrasematch.errors import TrainingFailedError
from phrasematch.model.scorer import Scorer
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.studies import FOLD_STEPS
from phrasematch.training.fold import MEMORY_ADVICE, Split, fit
from phrasematch.training.job import Job
from phrasematch.training.trainer import Trainer
from phrasematch.training.transfer import untrained
from phrasematch.tuning.study import REDUCTION

log = logging.getLogger(__name__)

# Scoring takes time, so within a fold it is done only where the pruner decides.
CHECKS = (1, REDUCTION)
# Tokens are kept for this many backbones and lengths, in case the space varies them.
KEPT_TOKENISATIONS = 4


class OutOfTimeError(Exception):
    pass


@dataclass
class TrialRunner:
    job: Job
    folds: list[int]
    hardware: Hardware
    deadline: float
    splits: dict[tuple[object, ...], Split] = field(default_factory=dict)

    def run(self, trial: Trial) -> None:
        """Finish the trial, unless the time is up or the user interrupts."""
        job = self.job.changed(**trial.params)
        stated = ", ".join(f"{name} {value}" for name, value in trial.params.items())
        log.info("trial %d: %s", trial.number, stated if trial.number else "the settings as given")
        watcher = _Watcher(trial, len(self.folds), self.deadline)
        try:
            job.config.check()
            for fold in self.folds[len(watcher.scores) :]:
                watcher.fold_ended(self._fold(job, fold, watcher))
        except TrialPruned:
            log.info("trial %d: pruned after %.0f%%.", trial.number, 100 * watcher.share)
        except TrainingFailedError as error:
            trial.set_user_attr("failure", error.cause)
            watcher.finish(TrialState.FAIL)
            log.info("trial %d failed: %s.", trial.number, error.cause)
        else:
            watcher.finish(TrialState.COMPLETE)
            log.info("trial %d: Pearson %.4f", trial.number, fmean(watcher.scores))
        gc.collect()  # an error's traceback is a cycle
        torch.cuda.empty_cache()

    def _fold(self, job: Job, fold: int, watcher: "_Watcher") -> float:
        with memory_advice(MEMORY_ADVICE):
            scorer = untrained(job.config, job.manifest, fold)
        split = self._split(job, fold, scorer)

        def watch(done: float, trainer: Trainer) -> None:
            assert split.held_out
            for step in watcher.advance(done):
                with trainer.averaged():
                    watcher.check(step, split.held_out.quick_pearson(scorer, self.hardware))

        watcher.start_clock()
        label = f"trial {watcher.trial.number}, fold {fold}"
        result, _ = fit(scorer, split, job.config, self.hardware, label, watch=watch)
        return _defined(None if result.collapsed else result.pearson)

    def _split(self, job: Job, fold: int, scorer: Scorer) -> Split:
        tokenizer = scorer.tokenizer
        form = tokenizer.max_length, tokenizer.sections, tokenizer.arrangement
        key = (fold, job.config.backbone, *form, *job.pairs)
        if key not in self.splits:
            if len(self.splits) >= KEPT_TOKENISATIONS * len(self.folds):
                del self.splits[next(iter(self.splits))]
            self.splits[key] = Split.of(job.pairs, job.titles, fold, tokenizer)
        return self.splits[key]


class _Watcher:
    """Reports a trial's progress. One that is run again skips the folds that it had finished."""

    def __init__(self, trial: Trial, folds: int, deadline: float) -> None:
        self.trial, self.folds, self.deadline = trial, folds, deadline
        self.reported = set(trial.study.trials[trial.number].intermediate_values)
        finished = trial.user_attrs.get("folds", {"scores": [], "seconds": 0.0})
        self.scores: list[float] = finished["scores"]
        self.seconds: float = finished["seconds"]
        self.share = len(self.scores) / folds
        self.checks = [] if self.scores else list(CHECKS)
        self.start_clock()

    def start_clock(self) -> None:
        self.clock = time.perf_counter()

    def advance(self, done: float) -> list[int]:
        """Returns the pruner's steps that are due. Only the first fold has any within it."""
        self.seconds += time.perf_counter() - self.clock
        self.start_clock()
        self.share = (len(self.scores) + done) / self.folds
        if time.time() > self.deadline and done < 1:
            raise OutOfTimeError
        due = [step for step in self.checks if step <= done * FOLD_STEPS]
        del self.checks[: len(due)]
        return due

    def check(self, step: int, pearson: float | None) -> None:
        if step not in self.reported:
            self.trial.report(_defined(pearson), step)
        # The first trial is what the others are measured against, so it runs to its end.
        if step < FOLD_STEPS * self.folds and self.trial.should_prune() and self.trial.number:
            self.finish(TrialState.PRUNED)  # at once: the pruner would not decide this again
            raise TrialPruned
        self.start_clock()

    def fold_ended(self, pearson: float) -> None:
        self.scores.append(pearson)
        self.check(FOLD_STEPS * len(self.scores), fmean(self.scores))
        self.trial.set_user_attr("folds", {"scores": self.scores, "seconds": self.seconds})

    def finish(self, state: TrialState) -> None:
        self.trial.set_user_attr("share", round(self.share, 6))
        self.trial.set_user_attr("seconds", round(self.seconds, 3))
        value = fmean(self.scores) if state == TrialState.COMPLETE else None
        self.trial.study.tell(self.trial, value, state)


def _defined(pearson: float | None) -> float:
    if pearson is None:
        raise TrainingFailedError("collapsed", "the model gives every pair the same score.")
    return pearson
