"""One worker of a search: it takes trials until the study has its total, or the time is up."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import optuna

from phrasematch.runtime.hardware import Hardware
from phrasematch.store.studies import Definition, StudyFolder, StudyRecord
from phrasematch.training.job import Job
from phrasematch.tuning.export import export
from phrasematch.tuning.space import Space
from phrasematch.tuning.storage import Storage
from phrasematch.tuning.study import Study
from phrasematch.tuning.trials import OutOfTimeError, TrialRunner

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

    @contextmanager
    def opened(self) -> Iterator[Study]:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with self.storage.opened() as database:
                yield Study(self.folder, self.definition, self.space, self.storage, database)
        finally:
            optuna.logging.set_verbosity(verbosity)

    def export(self) -> StudyRecord:
        with self.opened() as study:
            return export(study)

    def work(self, job: Job, machine: Hardware) -> None:
        runner = TrialRunner(job, self.definition.folds, machine, self.deadline)
        waiting = False
        with self.opened() as study, suppress(OutOfTimeError):
            while time.time() < self.deadline:
                with study.next_trial(self.total) as trial:
                    if trial:
                        runner.run(trial)
                if trial:
                    export(study)
                elif study.unfinished(self.total):
                    # It stays, to take over if one of the others is killed.
                    if not waiting:
                        log.info("Waiting for the trials of other workers.")
                    waiting = True
                    time.sleep(POLL_SECONDS)
                else:
                    return
