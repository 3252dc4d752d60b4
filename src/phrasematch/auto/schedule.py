"""Keeps the workers busy with the best steps that still fit, and stacks what they finish."""

import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from phrasematch.auto.planning import Member, Step, plan
from phrasematch.auto.tasks import REPORT, Tasks
from phrasematch.auto.timing import Estimates
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import shown
from phrasematch.model.hub import backbone_folder, is_cached
from phrasematch.runtime.console import duration
from phrasematch.runtime.processes import Worker, relay_logs
from phrasematch.stacking.record import StackRecord, held_out_rows
from phrasematch.store.stacks import Stack

log = logging.getLogger(__name__)

LINE_SECONDS = 60
# Kept free at the end, to stop the workers and to exit.
EXIT_SECONDS = 4
# Plans leave this share of the time free, since a step that is cut short gives nothing.
SLACK = 0.05
# An unfinished fold's checkpoint, in times of its model.
CHECKPOINT_SIZE = 4


@dataclass(frozen=True)
class Running:
    step: Step
    worker: Worker
    started: float
    resumed: bool


class Schedule:
    def __init__(
        self, steps: list[Step], tasks: Tasks, estimates: Estimates, deadline: float, disk: float
    ) -> None:
        """`deadline` is on the monotonic clock. `disk` caps the models' gigabytes."""
        self.steps, self.tasks, self.estimates = steps, tasks, estimates
        self.deadline, self.disk = deadline, disk
        self.stack = Stack.named(tasks.name)
        self.running: list[Running | None] = [None] * len(estimates.machine.environments)
        self.passed_over: set[Member] = set()
        self.collapsed: set[Member] = set()
        self.stacking: Worker | None = None
        self.stacking_began = self.stacking_seconds = self.last_line = 0.0
        self.outdated, self.problems = True, list[str]()
        self.score, self.reports = "", list[Path]()
        for step in self.done():
            self._note_collapse(step)

    def done(self) -> list[Step]:
        active = [one.step for one in self.running if one]
        return [step for step in self.steps if step not in active and self.tasks.is_done(step)]

    def members(self) -> list[Member]:
        """Those that can be stacked: each has its first fold."""
        first = {step.member: step for step in reversed(self.steps)}
        done = [step for step in self.done() if step == first[step.member]]
        return [step.member for step in done if step.member not in self.collapsed]

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def reserve(self) -> float:
        """For the last stack and the report."""
        # The next step may add a fold to those that all members share.
        folds = max(len(self._shared_folds()), 1) + 1
        stacking = max(self.estimates.stacking(folds), 1.5 * self.stacking_seconds)
        return EXIT_SECONDS + stacking + self.estimates.stacking(0)

    def plan(self) -> list[list[Step]]:
        active, done, now = [one for one in self.running if one], self.done(), time.monotonic()
        taken = [*done, *(one.step for one in active)]
        steps = [s for s in self.steps if s not in taken and s.member not in self.passed_over]
        costs = {step: self.estimates.step(step) for step in steps}
        busy = [
            max(self.estimates.step(one.step) - (now - one.started), 1.0) if one else 0.0
            for one in self.running
        ]
        largest = max((step.member.disk for step in steps), default=0.0)
        free = shutil.disk_usage(Path()).free / 1e9
        free = min(free, self.disk - sum(step.member.disk for step in taken))
        # At most half of it, or the small members would wait for room that only a large one needs.
        free -= min(len(busy) * CHECKPOINT_SIZE * largest, free / 2)
        seconds = (1 - SLACK) * (self.left() - self.reserve())
        return plan(steps, [step.member for step in taken], costs.__getitem__, busy, seconds, free)

    def follow(self) -> None:
        try:
            self._train()
            self._finish()
        finally:
            workers = self._workers()
            for worker in workers:
                worker.interrupt()
            for worker in workers:  # each saves its state, if there is time
                worker.join(max(self.left() - EXIT_SECONDS / 2, 0))

    def _train(self) -> None:
        changed = True
        while self.left() > self.reserve():
            if changed:
                self._start_steps()
            if not any(self.running):
                return
            self._start_stacking()
            changed = self._wait(min(self.left() - self.reserve(), LINE_SECONDS))
            if time.monotonic() - self.last_line >= LINE_SECONDS:
                self._say(f"Training {'; '.join(str(one.step) for one in self.running if one)}.")
        for one in filter(None, self.running):
            self._say(f"{one.step} is stopped for lack of time. A longer limit resumes it.")
            one.worker.interrupt()

    def _finish(self) -> None:
        self.outdated |= bool(self.problems)  # a fold may have ended under its hands
        while self.left() > EXIT_SECONDS and (self.stacking or (self.outdated and self.members())):
            self._start_stacking()
            self._wait(self.left() - EXIT_SECONDS)
        if self.stacking:
            log.warning("the last stack was not ready in time. The same command finishes it.")
        elif self.score:
            report = self.stacking = self._worker(partial(self.tasks.report, self.members()))
            while report.is_open and self.left() > EXIT_SECONDS:
                relay_logs([report], self.left() - EXIT_SECONDS)
            errors = ["the report was not ready in time."] if report.is_open else report.errors()
            self.problems, self.reports = [*self.problems, *errors], [] if errors else [REPORT]
        for problem in self.problems:
            log.warning("%s", problem)

    def _start_steps(self) -> None:
        while idle := [
            (at, q[0]) for at, q in enumerate(self.plan()) if q and not self.running[at]
        ]:
            at, step = idle[0]
            try:
                self._download(step.member)
            except PhraseMatchError as error:
                self._pass_over(step, str(error))
                continue
            resumed = self.tasks.run(step.member).checkpoint(step.fold).exists()
            worker = self._worker(partial(self.tasks.train, step), at)
            self.running[at] = Running(step, worker, time.monotonic(), resumed)
            self._say(f"Starting {step}, for about {duration(self.estimates.step(step))}.")

    def _download(self, member: Member) -> None:
        config, started = member.config, time.monotonic()
        if config.member != "lexical" and not is_cached(config.backbone):
            log.info("Downloading %s. That does not count towards the limit.", config.backbone)
            try:
                backbone_folder(config.backbone)
            finally:
                self.deadline += time.monotonic() - started

    def _start_stacking(self) -> None:
        if self.outdated and not self.stacking and (members := self.members()):
            self.outdated, self.stacking_began = False, time.monotonic()
            self.stacking = self._worker(partial(self.tasks.stack, members))

    def _worker(self, call: Callable[[], None], place: int = 0) -> Worker:
        worker = Worker(self.estimates.machine.environments[place])
        worker.send(call)
        return worker

    def _workers(self) -> list[Worker]:
        return [*(one.worker for one in self.running if one), *filter(None, [self.stacking])]

    def _wait(self, seconds: float) -> bool:
        """Returns whether a step has ended."""
        relay_logs(self._workers(), seconds)
        if self.stacking and not self.stacking.is_open:
            self.problems, self.stacking = self.stacking.errors(), None
            self.stacking_seconds = time.monotonic() - self.stacking_began
            if (self.stack.folder / Stack.RECORD).exists():
                record = StackRecord.read(self.stack)
                self.score = f" Pearson so far: {shown(record.kept.pearson)} on {folds_of(record)}."
                self._say(f"Stacked {', '.join(record.blend.terms)}.")
        ended = [one for one in self.running if one and one.worker.has_ended]
        for one in ended:
            self.running[self.running.index(one)] = None
            if errors := one.worker.errors():
                self._pass_over(one.step, errors[0])
            elif not self._note_collapse(one.step):
                self.outdated = True
                if not one.resumed:
                    self.estimates.observe(one.step, time.monotonic() - one.started)
        return bool(ended)

    def _note_collapse(self, step: Step) -> bool:
        result = self.tasks.run(step.member).result(step.fold)
        if collapsed := bool(result and result.collapsed):
            self.collapsed.add(step.member)
            self._pass_over(step, "it collapsed, and gives every pair nearly the same score.")
        return collapsed

    def _pass_over(self, step: Step, reason: str) -> None:
        self.passed_over.add(step.member)
        log.warning("%s failed, so that member is passed over: %s", step, reason)

    def _shared_folds(self) -> set[object]:
        done = self.done()
        each = [{step.fold for step in done if step.member == one} for one in self.members()]
        return set[object]().union(*each).intersection(*each)

    def _say(self, news: str) -> None:
        self.last_line = time.monotonic()
        log.info("[%s left] %s%s", duration(max(self.left(), 0)), news, self.score)


def folds_of(record: StackRecord) -> str:
    return (
        f"fold {', '.join(map(str, record.shared_folds))}" if record.shared_folds else "all folds"
    )


def conclusion(stack: Stack) -> str:
    record, rows = StackRecord.read(stack), held_out_rows(stack)
    count = "" if rows is None else f"{len(rows):,} "
    return (
        f"{stack.name}: nested Pearson {shown(record.kept.pearson, record.kept.interval)} on the "
        f"{count}held-out rows of {folds_of(record)}{' of the SAMPLE' if record.sample else ''}."
    )
