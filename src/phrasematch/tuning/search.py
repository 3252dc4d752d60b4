"""What each worker does: one trial after another, until the study has its total or time is up."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from optuna import Study
from optuna.exceptions import UpdateFinishedTrialError
from optuna.pruners import NopPruner
from optuna.storages import RetryHeartbeatStaleTrialCallback
from optuna.trial import Trial, TrialState, create_trial

from phrasematch.config import validated
from phrasematch.errors import PhraseMatchError, TrainingFailedError
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.studies import Definition, StudyFolder, StudyRecord
from phrasematch.training.job import Job
from phrasematch.tuning.attempts import (
    HalvingPruner,
    latest_attempts,
    queue_retries,
    running_trials,
)
from phrasematch.tuning.export import export
from phrasematch.tuning.objective import SearchOver, TrialObjective
from phrasematch.tuning.proposals import propose
from phrasematch.tuning.space import Space
from phrasematch.tuning.storage import Database, Storage, identity_of

log = logging.getLogger(__name__)

POLL_SECONDS = 1
WAITING = "Waiting for the trials of other workers."


@dataclass(frozen=True)
class Search:
    folder: StudyFolder
    definition: Definition
    space: Space
    storage: Storage
    total: int
    deadline: float
    identity: str = ""
    """Of its study, known once the search has begun."""

    def locate(self, database: Database) -> tuple[Study, StudyFolder]:
        """Under the storage's lock, since any command may move a replacement in."""
        pruner = HalvingPruner() if self.definition.pruning else NopPruner()
        for folder in (self.folder.replacement, self.folder):
            study = database.study(folder.name, pruner)
            if study and identity_of(study) == self.identity:
                return study, folder
        raise PhraseMatchError(
            f"another command has replaced the study {self.folder.name}.",
            "Give this search another --name.",
        )

    def export(self) -> StudyRecord:
        with self.storage.opened() as database:
            return self._export(database)

    def work(self, job: Job, machine: Hardware) -> None:
        objective = TrialObjective(job, self.definition.folds, machine, self.deadline)
        watched: set[int] = set()
        is_waiting = False
        with self.storage.opened() as database, suppress(SearchOver):
            while time.time() < self.deadline:
                # Optuna's `MaxTrialsCallback` would let each worker overshoot the total. So the
                # lock is held from the count until the trial has begun.
                with ExitStack() as turn:
                    turn.enter_context(self.storage.lock())
                    study, _ = self.locate(database)
                    running = running_trials(study, database, watched)
                    has_trial = self._queue(study)
                    if has_trial:
                        _run_trial(study, objective, begun=turn.close)
                if has_trial:
                    self._export(database)
                elif running:  # it stays, to take over if another worker is killed
                    if not is_waiting:
                        log.info(WAITING)
                    time.sleep(POLL_SECONDS)
                else:
                    return
                is_waiting = not has_trial

    def _export(self, database: Database) -> StudyRecord:
        with self.storage.lock():  # so that newer files are never replaced with older ones
            study, folder = self.locate(database)
            queue_retries(study)
            return export(study, folder, self.definition)

    def _queue(self, study: Study) -> bool:
        """See that a retry is waiting, or else a new trial. False if there is neither."""
        queue_retries(study)
        trials = latest_attempts(study)
        waiting = [trial for trial in trials[: self.total] if trial.state == TrialState.WAITING]
        if waiting:
            upcoming = min(waiting, key=lambda trial: trial.number)
            if earlier := RetryHeartbeatStaleTrialCallback.retry_history(upcoming):
                message = "trial %d was interrupted, and is run again as trial %d."
                log.info(message, earlier[-1], upcoming.number)
            return True
        if len(trials) >= self.total:
            return False
        params = propose(validated(self.definition.settings), self.space, trials)
        if params is None:
            return False
        # With its parameters in one transaction, so that a kill cannot leave half a trial.
        distributions = {name: self.space[name] for name in params}
        study.add_trial(
            create_trial(state=TrialState.WAITING, params=params, distributions=distributions)
        )
        return True


def _run_trial(study: Study, objective: TrialObjective, begun: Callable[[], None]) -> None:
    """Through `optimize`, which alone keeps up a trial's heartbeat."""
    # Optuna refuses the result of a trial that it has already failed with a bare ValueError. One
    # that comes before the trial, or from within it, is a real fault.
    is_real_fault = True

    def attempt(trial: Trial) -> float:
        nonlocal is_real_fault
        begun()
        is_real_fault = False
        try:
            return objective(trial)
        except ValueError:
            is_real_fault = True
            raise

    try:
        study.optimize(attempt, n_trials=1, catch=TrainingFailedError, gc_after_trial=True)
    except AssertionError as error:  # Optuna's, when it cannot store a trial's end
        raise error.__context__ or error from None
    except (ValueError, UpdateFinishedTrialError):
        if is_real_fault:
            raise
        log.info("This worker was silent for too long, and another took its trial.")
