"""What each worker does: `study.optimize`, until the study has its total or the time is up."""

import logging
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.pruners import NopPruner, SuccessiveHalvingPruner
from optuna.storages import RetryHeartbeatStaleTrialCallback, fail_stale_trials
from optuna.trial import FrozenTrial, Trial, TrialState, create_trial

from phrasematch.config import validated
from phrasematch.errors import TrainingFailedError
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.studies import Definition, StudyFolder, StudyRecord
from phrasematch.training.job import Job
from phrasematch.tuning.export import export
from phrasematch.tuning.objective import REDUCTION, Objective, SearchOver
from phrasematch.tuning.proposals import propose
from phrasematch.tuning.space import Space
from phrasematch.tuning.storage import Database, Storage

log = logging.getLogger(__name__)

POLL_SECONDS = 1


@dataclass(frozen=True)
class Search:
    folder: StudyFolder
    definition: Definition
    space: Space
    storage: Storage
    total: int
    deadline: float
    study_id: int = 0
    """Known once the search has begun."""

    @contextmanager
    def opened(self) -> Iterator["Study"]:
        with self.storage.opened() as database:
            yield Study(self, database)

    def export(self) -> StudyRecord:
        with self.opened() as study:
            return study.export()

    def work(self, job: Job, machine: Hardware) -> None:
        objective = Objective(job, self.definition.folds, machine, self.deadline)

        def export_trials(*_: object) -> None:
            study.export()

        with self.opened() as study:
            while True:
                try:
                    study.optimize(
                        lambda trial: objective(trial, study.number_of(trial)),
                        catch=TrainingFailedError,
                        callbacks=[export_trials],
                        gc_after_trial=True,
                    )
                except SearchOver:
                    return
                except AssertionError as error:  # Optuna's, when it cannot store a trial's end
                    raise error.__context__ or error from None
                except (ValueError, UpdateFinishedTrialError) as error:
                    if isinstance(error, ValueError) and "Cannot tell a FAIL" not in str(error):
                        raise
                    log.info("This worker was silent for too long, and another took its trial.")


class Study(optuna.Study):
    """Optuna fails an interrupted trial, and retries it under a new number.

    Here the retry stands in its place, so that the budget, the sampler, the pruner and the files
    see a search that was never interrupted.
    """

    def __init__(self, search: Search, database: Database) -> None:
        halving = SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION)
        pruner = halving if search.definition.pruning else NopPruner()
        with search.storage.lock():  # another command may be renaming it
            name = database.get_study_name_from_id(search.study_id)
            super().__init__(name, database, pruner=pruner)
        self.search, self.database = search, database

    def get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        latest: dict[int, FrozenTrial] = {}
        for trial in super().get_trials():
            trial.number = trial.system_attrs.get("failed_trial", len(latest))
            if trial.state == TrialState.FAIL and "failure" not in trial.user_attrs:
                trial.state, trial.datetime_complete = TrialState.WAITING, None
            latest[trial.number] = trial
        return [trial for trial in latest.values() if states is None or trial.state in states]

    def number_of(self, trial: Trial) -> int:
        return next(one.number for one in self.trials if one._trial_id == trial._trial_id)

    def ask(self, fixed_distributions: Any = None) -> Trial:
        """The budget is checked here, since `MaxTrialsCallback` lets each worker overshoot it."""
        search = self.search
        watched: set[int] = set()
        while time.time() < search.deadline:
            with search.storage.lock():
                if super().get_trials(False, [TrialState.WAITING]) or self._enqueue():
                    return super().ask()
                running = running_trials(self, self.database, watched)
                if not running and not self._interrupted():
                    break
            time.sleep(POLL_SECONDS)  # it stays, to take over if another worker is killed
        raise SearchOver

    def export(self) -> StudyRecord:
        with self.search.storage.lock():  # so that newer files are never replaced with older ones
            return export(self, self.search.folder, self.search.definition)

    def _interrupted(self) -> list[FrozenTrial]:
        trials = self.trials[: self.search.total]
        return [trial for trial in trials if trial.state == TrialState.WAITING]

    def _enqueue(self) -> bool:
        """Queue a retry, or else a new trial. False if there is neither."""
        if interrupted := self._interrupted():
            trial = interrupted[0]
            log.info("trial %d was interrupted, and is run again.", trial.number)
            if "folds" not in trial.user_attrs:  # it starts afresh, and so does the pruner
                trial.system_attrs, trial.intermediate_values = {}, {}
            RetryHeartbeatStaleTrialCallback(inherit_intermediate_values=True)(self, trial)
            return True
        search, trials = self.search, self.trials
        if len(trials) >= search.total:
            return False
        params = propose(validated(search.definition.settings), search.space, trials)
        if params is None:
            return False
        # With its parameters in one transaction, so that a kill cannot leave half a trial.
        distributions = {name: search.space[name] for name in params}
        self.add_trial(
            create_trial(state=TrialState.WAITING, params=params, distributions=distributions)
        )
        return True


def running_trials(study: optuna.Study, database: Database, watched: set[int]) -> set[int]:
    """The ids of those whose heartbeat is not stale. They are added to `watched`."""
    fail_stale_trials(study)
    running = {trial._trial_id for trial in study.get_trials(states=[TrialState.RUNNING])}
    if running and not watched:
        log.info("Waiting for the trials of other workers.")
    for trial_id in running - watched:
        database.record_heartbeat(trial_id)  # one killed before its first would never go stale
    watched |= running
    return running
