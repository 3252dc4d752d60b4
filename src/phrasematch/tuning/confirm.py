"""Trains the winner and the first trial on folds that the search never scored, seed by seed."""

import logging
import time
from dataclasses import asdict, dataclass

import numpy as np

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import paired_difference
from phrasematch.runtime import atomic
from phrasematch.runtime.hardware import Hardware
from phrasematch.store import locks
from phrasematch.store.recipes import differences
from phrasematch.store.runs import Run
from phrasematch.store.studies import STUDY_FORMAT, Confirmation, StudyFolder, TrialRecord
from phrasematch.training.fold import NetworkFold
from phrasematch.training.job import Job

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Confirmer:
    """Its trainings are ordinary runs in the study's folder, so they resume and are shared."""

    folder: StudyFolder
    base: TrialRecord
    """The trial with the settings as given."""
    winner: TrialRecord
    folds: list[int]
    seeds: int

    def train(self, job: Job, machine: Hardware) -> None:
        """Take each training that no other worker has, until all are done."""
        while left := self.untrained(job):
            for number, variant, fold in left:
                run = self._run(variant)
                try:
                    with locks.locked(run, variant.manifest, fold):
                        if not run.oof(fold).exists():
                            log.info("Confirming: trial %d, seed %d.", number, variant.config.seed)
                            task = NetworkFold(run, variant, fold, machine)
                            if run.result(fold):
                                task.complete()
                            else:
                                task.train()
                        atomic.discard(run.model(fold))
                        atomic.discard(run.checkpoint(fold))
                except locks.FoldBusyError:
                    time.sleep(1)

    def untrained(self, job: Job) -> list[tuple[int, Job, int]]:
        """Each with its trial's number and its fold."""
        trials = [self.base] if self.winner == self.base else [self.base, self.winner]
        return [
            (trial.number, variant, fold)
            for fold in self.folds
            for trial in trials
            for variant in self._variants(job, trial)
            if not self._run(variant).oof(fold).exists()
        ]

    def conclude(self, job: Job) -> Confirmation:
        """The statistics are those of `compare`."""
        variants = self._variants(job, self.base) + self._variants(job, self.winner)
        tables = [run.read_oof(self.folds).sort_values("id") for run in map(self._run, variants)]
        columns = np.column_stack([table["prediction"] for table in tables])
        paired = paired_difference(tables[0], columns, self.seeds)
        if paired is None:
            raise PhraseMatchError(
                f"Pearson is undefined on fold {', '.join(map(str, self.folds))}: its labels, or "
                "a model's scores, are all equal. Give --confirm another fold."
            )
        confirmation = Confirmation(
            trial=self.winner.number,
            folds=self.folds,
            base=paired.a,
            winner=paired.b,
            difference=paired.gain,
            interval=paired.interval,
            noise=paired.seed_noise,
            base_trial=self.base.number,
        )
        content = {"format": STUDY_FORMAT, **asdict(confirmation)}
        atomic.write_json(self.folder.confirmation_file, content)
        return confirmation

    def _variants(self, job: Job, trial: TrialRecord) -> list[Job]:
        """A trial's settings with each seed."""
        side = job if trial == self.base else job.changed(**trial.params)
        return [side.changed(seed=side.config.seed + more) for more in range(self.seeds)]

    def _run(self, variant: Job) -> Run:
        models = self.folder.confirmation_runs / "models"
        # By its settings and not its name, since the digest changes when a setting is added.
        for run in (Run(file.parent) for file in sorted(models.glob(f"*/{Run.RECORD}"))):
            if not differences(run.manifest(), variant.manifest):
                return run
        return Run(models / digest(*sorted(variant.manifest.settings.items())))
