"""What `auto` gives its workers to do. Each is a process of its own, which can be stopped."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.auto.planning import Member, Step
from phrasematch.data.groups import group_pairs
from phrasematch.data.outputs import Output, OutputTakenError
from phrasematch.data.submissions import write_submission
from phrasematch.data.text import digest
from phrasematch.metrics import Floats
from phrasematch.model.predictions import predict_in_windows
from phrasematch.runtime import atomic
from phrasematch.runtime.console import muted
from phrasematch.runtime.faults import memory_advice
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.stacking.fit import restack
from phrasematch.store.readings import trained_reading
from phrasematch.store.runs import FULL, FoldResult, Run
from phrasematch.store.stacks import Stack

log = logging.getLogger(__name__)

REPORT = Path("report.html")


@dataclass(frozen=True)
class Tasks:
    name: str
    options: dict[str, Any]
    """For `train`: the machine, and the data as it was when the command began."""
    network_options: dict[str, Any]
    """More of them, for networks alone, as trees take no weights."""
    test: pd.DataFrame | None
    submissions: list[Output]

    def run(self, member: Member) -> Run:
        return Run.named(f"{self.name}-{member.name}")

    def is_done(self, step: Step) -> bool:
        run = self.run(step.member)
        return run.model(step.fold).exists() and (step.fold == FULL or run.oof(step.fold).exists())

    def result(self, step: Step) -> FoldResult | None:
        return self.run(step.member).result(step.fold)

    def train(self, step: Step, checkpoints: bool, stacks: bool) -> None:
        """It also scores the test file, so that a submission is always only a blend away."""
        from phrasematch.training.run import train  # stacking does without torch

        run, member = self.run(step.member), step.member
        options = {**member.settings, **self.options}
        if member.config.member == "network":
            options |= {**self.network_options, "checkpoints": checkpoints}
        with muted(), memory_advice():
            train(step.fold, name=run.name, **options)
            model = FoldModel(run, step.fold, run.manifest())
            if self.test is not None:
                self._test_scores(model, self.test)
        if stacks and not model.result.collapsed:
            self.stack([member])

    def stack(self, members: list[Member]) -> None:
        with muted():
            replaced = restack([self.run(member).name for member in members], self.name)
        if not replaced:
            log.info("A new blend scores worse on the rows that both have, so the last one stays.")
        if self.test is not None:
            self._submit(self.test)

    def report(self, members: list[Member]) -> None:
        from phrasematch.report.page import write_report

        with muted():
            write_report([self.name, *(self.run(member).name for member in members)], output=REPORT)

    def _submit(self, test: pd.DataFrame) -> None:
        with muted():
            ensemble = Ensemble(Stack.named(self.name))
            by_model = {model: self._test_scores(model, test) for model in ensemble.models}
        reading = trained_reading(ensemble.stored)
        scores = reading.scale * ensemble.combine(test, by_model, {})
        header = reading.names.get("id", "id"), "score"
        for output in self.submissions:
            try:
                with output.writing() as draft:
                    write_submission(draft, test["id"], scores, header)
            except OutputTakenError as error:
                remedy = f"It stays as it is. `phrasematch predict {self.name}` writes another."
                log.warning("%s", error.with_remedy(remedy))

    def _test_scores(self, model: FoldModel, test: pd.DataFrame) -> Floats:
        home = Run.named(model.run.name).folder  # the model may be a stack's copy
        file = home / f".test-{digest(model.identity, *test.to_numpy().ravel())}.npy"
        if file.exists():
            return np.asarray(np.load(file))
        from phrasematch.model.storage import load_model
        from phrasematch.runtime.hardware import set_up

        machine = set_up(self.options["device"], "fp32", self.options["threads"])
        scorer = load_model(model.folder, machine)
        grouping = group_pairs(test, model.manifest.titles)
        scores = predict_in_windows(scorer, grouping, model.manifest.config.orders).scores
        if home.exists():
            atomic.write_array(file, scores)
        return scores
