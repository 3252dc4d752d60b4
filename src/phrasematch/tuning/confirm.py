"""Trains the winner and the first trial on folds that the search never scored, seed by seed."""

import logging
import time
from dataclasses import asdict, dataclass

import numpy as np

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import interval, pearson, pearson_draws
from phrasematch.runtime import atomic
from phrasematch.runtime.hardware import Hardware
from phrasematch.store import locks
from phrasematch.store.runs import Run
from phrasematch.store.studies import STUDY_FORMAT, Confirmation, StudyFolder, TrialRecord
from phrasematch.training.fold import NetworkFold
from phrasematch.training.job import Job

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """Its trainings are ordinary runs in the study's folder, so they resume and are shared."""

    folder: StudyFolder
    winner: TrialRecord
    folds: list[int]
    seeds: int

    def train(self, job: Job, machine: Hardware) -> None:
        """Take each training that no other worker has, until all are done."""
        while left := self.untrained(job):
            for side, variant, fold in left:
                run = self._run(variant)
                try:
                    with locks.locked(run, variant.manifest, fold):
                        if not run.oof(fold).exists():
                            log.info("Confirming: %s, seed %d.", side, variant.config.seed)
                            task = NetworkFold(run, variant, fold, machine)
                            (task.complete if run.result(fold) else task.train)()
                        atomic.discard(run.model(fold))
                        atomic.discard(run.checkpoint(fold))
                except locks.FoldBusyError:
                    time.sleep(1)

    def untrained(self, job: Job) -> list[tuple[str, Job, int]]:
        return [
            (side, variant, fold)
            for fold in self.folds
            for side, variants in self._sides(job).items()
            for variant in variants
            if not self._run(variant).oof(fold).exists()
        ]

    def conclude(self, job: Job) -> Confirmation:
        runs = [self._run(variant) for side in self._sides(job).values() for variant in side]
        scores, draws = np.zeros((2, self.seeds)), np.zeros(())
        for fold in self.folds:
            files = [run.read_oof([fold]).sort_values("id") for run in runs]
            labels, anchors = files[0]["score"], files[0]["anchor"]
            columns = np.column_stack([file["prediction"] for file in files])
            found = [pearson(labels, column) for column in columns.T]
            if None in found:
                raise PhraseMatchError(
                    f"Pearson is undefined on fold {fold}: its labels, or a model's scores, are "
                    "all equal. Give --confirm another fold."
                )
            # With one side only, as when the first trial won, both ends are that side.
            scores = scores + np.array(found).reshape(-1, self.seeds)[[0, -1]] / len(self.folds)
            drawn = pearson_draws(labels, columns, anchors)
            gains = (drawn[:, -self.seeds :] - drawn[:, : self.seeds]).mean(axis=1)
            # Folds of one size meet the same draws, which must not be taken for agreement.
            draws = draws + np.random.default_rng(fold).permutation(gains) / len(self.folds)
        base, winner = scores
        confirmation = Confirmation(
            self.winner.number,
            self.folds,
            base.tolist(),
            winner.tolist(),
            float((winner - base).mean()),
            interval(draws),
            float(np.sqrt(scores.var(axis=1, ddof=1).mean())) if self.seeds > 1 else None,
        )
        content = {"format": STUDY_FORMAT, **asdict(confirmation)}
        atomic.write_json(self.folder.confirmation_file, content)
        return confirmation

    def _sides(self, job: Job) -> dict[str, list[Job]]:
        trials = {0: job, self.winner.number: job.changed(**self.winner.params)}
        return {
            f"trial {number}": [
                side.changed(seed=side.config.seed + more) for more in range(self.seeds)
            ]
            for number, side in trials.items()
        }

    def _run(self, variant: Job) -> Run:
        models = self.folder.confirmation_runs / "models"
        # By its settings, since an earlier release had fewer of them, and so another digest.
        for run in (Run(file.parent) for file in sorted(models.glob(f"*/{Run.RECORD}"))):
            if not locks.differences(run.manifest(), variant.manifest):
                return run
        return Run(models / digest(*sorted(variant.manifest.settings.items())))
