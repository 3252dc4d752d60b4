"""Keeps the workers busy with the best steps that still fit, and stacks what they finish."""

import logging
import math
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from phrasematch import parts
from phrasematch.auto.contest import Contest
from phrasematch.auto.planning import (
    Budget,
    Member,
    Queues,
    Step,
    first_steps,
    gigabytes_of,
    plan,
)
from phrasematch.auto.tasks import Tasks
from phrasematch.auto.timing import Estimates
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import shown
from phrasematch.model.hub import backbone_folder, is_cached
from phrasematch.runtime.console import duration
from phrasematch.runtime.processes import Worker, relay_logs
from phrasematch.stacking.record import StackRecord
from phrasematch.store import kinds
from phrasematch.store.places import Place
from phrasematch.store.runs import Fold
from phrasematch.store.stacks import Stack

log = logging.getLogger(__name__)

LINE_SECONDS = 60
# Kept free at the end, to stop the workers and to exit.
EXIT_SECONDS = 4
# Plans leave this share of the time free, since a step that is cut short gives nothing.
SLACK = 0.05
# An unfinished fold's checkpoint while it is replaced, in times of its model.
CHECKPOINT_SIZE = 6
# The models leave this much of the disk, or half of a smaller one, for the stack and the report.
SPARE_GIGABYTES = 1.0
# Kaggle keeps 20 of a kernel's output.
KAGGLE_GIGABYTES = 19
NO_BACKBONE = "no backbone"


@dataclass(frozen=True)
class Running:
    step: Step
    worker: Worker
    started: float
    resumed: bool
    checkpoints: bool
    stacks: bool
    """Whether it also makes the first stack, which then waits for no new process or free core."""


@dataclass(frozen=True)
class Plan:
    queues: Queues
    contest: Contest | None = None
    """One that is to be decided before its members begin."""

    @property
    def steps(self) -> list[Step]:
        return list(chain(*self.queues))

    def next_step(self, worker: int) -> Step | None:
        for step in self.queues[worker]:
            if not (self.contest and self.contest.awaits_winner(step)):
                return step
        return None


class Scheduler:
    def __init__(
        self,
        steps: list[Step],
        tasks: Tasks,
        estimates: Estimates,
        deadline: float,
        on_kaggle: bool,
    ) -> None:
        """`deadline` is on the monotonic clock."""
        if on_kaggle:
            steps = [Step(step.member.halved(), step.fold) for step in steps]
        self.order, self.tasks, self.estimates = steps, tasks, estimates
        self.deadline, self.on_kaggle = deadline, on_kaggle
        self.spare_gigabytes = min(SPARE_GIGABYTES, _disk_gigabytes() / 2)
        self.contest = Contest.among(steps)
        originals = map(self.contest.on_original, steps) if self.contest else []
        self.steps = list(dict.fromkeys([*steps, *originals]))
        self.stack = Stack.named(tasks.name)
        self.running: list[Running | None] = [None] * len(estimates.machine.environments)
        # With a few words on why.
        self.passed_over = {
            step.member: "too little memory"
            for step in steps
            if step.member.memory > estimates.machine.gigabytes
        }
        self.collapsed: set[Member] = set()
        self.stacking: Worker | None = None
        self.stacking_began = self.stacking_seconds = self.last_line = 0.0
        self.stack_is_outdated = True
        self.has_reported = self.ran_out_of_time = False
        self.problems: list[str] = []
        self.score = ""
        for step in self.done():
            self._note_collapse(step)

    def active(self) -> list[Running]:
        return [running for running in self.running if running]

    def done(self) -> list[Step]:
        active = {running.step for running in self.active()}
        return [step for step in self.steps if step not in active and self.tasks.is_done(step)]

    def members(self) -> list[Member]:
        """Those that can be stacked: each has its first fold."""
        done = self.done()
        finished = [step.member for step in first_steps(self.steps) if step in done]
        return [member for member in finished if member not in self.collapsed]

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def reserve(self) -> float:
        """For the last stack and the report."""
        # The next step may add a fold to those that all members share.
        folds = max(len(self._shared_folds()), 1) + 1
        stacking = max(self.estimates.stacking(folds), 1.5 * self.stacking_seconds)
        return EXIT_SECONDS + stacking + self.estimates.stacking(0)

    def plan(self, any_disk: bool = False) -> Plan:
        taken = [*self.done(), *(running.step for running in self.active())]
        budget = self._budget()
        if any_disk:
            budget = replace(budget, gigabytes=math.inf)
        order, contest, winner = self.order, self.contest, self._winner()
        if contest and winner == contest.original:
            order = list(map(contest.on_original, order))
        steps = [step for step in order if step not in taken and self._can_train(step.member)]
        taken = [step for step in taken if step.member not in self.collapsed]
        can_contest = contest and not winner and contest.copy in [*steps, *taken]
        if contest and can_contest and (queues := contest.plan(steps, taken, budget)):
            return Plan(queues, contest)
        return Plan(plan(steps, {step.member for step in taken}, budget))

    def follow(self) -> None:
        with ExitStack() as held:
            self._claim(held)
            held.callback(self._stop_workers)
            self._train()
            self._finish()

    def _claim(self, held: ExitStack) -> None:
        """Keeps another `auto` off the stack, and `remove` off it and its members."""
        try:
            held.enter_context(FileLock(self.stack.locks() / "auto", timeout=0))
        except Timeout:
            cause = f"another auto is working on {self.stack.name}."
            raise PhraseMatchError(cause, "Wait for it.") from None
        held.enter_context(Place(self.stack.folder, kinds.STACK).in_use())
        for step in first_steps(self.steps):
            held.enter_context(Place(self.tasks.run(step.member).folder, kinds.RUN).in_use())

    def _stop_workers(self) -> None:
        workers = self._workers()
        for worker in workers:
            worker.interrupt()
        for worker in workers:  # each saves its state, if there is time
            worker.join(max(self.left() - EXIT_SECONDS / 2, 0))

    def _can_train(self, member: Member) -> bool:
        return member not in self.passed_over and member.memory <= self.estimates.machine.gigabytes

    def _budget(self) -> Budget:
        costs = {step: self.estimates.step(step) for step in self.steps}
        busy = [0.0] * len(self.running)
        for worker, running in enumerate(self.running):
            if running:
                spent = time.monotonic() - running.started
                busy[worker] = max(costs[running.step] - spent, 1.0)
        seconds = (1 - SLACK) * (self.left() - self.reserve())
        return Budget(costs.__getitem__, busy, seconds, self._free_gigabytes())

    def _free_gigabytes(self) -> float:
        """Once the running steps have saved their models, and deleted their checkpoints."""
        free = _disk_gigabytes() - self.spare_gigabytes
        if self.on_kaggle:
            free = min(free, KAGGLE_GIGABYTES - gigabytes_of(self.done()))
        for running in self.active():
            step = running.step
            checkpoint = self.tasks.run(step.member).checkpoint(step.fold)
            with suppress(FileNotFoundError):
                free += checkpoint.stat().st_size / 1e9
            free -= step.member.disk
        return free

    def _winner(self) -> Step | None:
        if not self.contest:
            return None
        copy, original = self.contest.copy, self.contest.original
        if original.member in self.passed_over:
            return copy
        if self.passed_over.get(copy.member) == NO_BACKBONE:
            return original
        scores = self._trial_scores()
        return max(scores, key=scores.__getitem__) if len(scores) == 2 else None

    def _trial_scores(self) -> dict[Step, float]:
        trials = [self.contest.copy, self.contest.original] if self.contest else []
        done = self.done()
        results = {trial: self.tasks.result(trial) for trial in trials if trial in done}
        return {trial: result.pearson or 0.0 for trial, result in results.items() if result}

    def _train(self) -> None:
        step_ended = True
        while self.left() > self.reserve():
            if step_ended:
                self._start_steps()
            if not self.active():
                if self.plan(any_disk=True).steps:
                    self._say("The disk has no room for another model, so the rest is not used.")
                return
            self._start_stacking()
            step_ended = self._wait(min(self.left() - self.reserve(), LINE_SECONDS))
            if self.active() and time.monotonic() - self.last_line >= LINE_SECONDS:
                self._say(f"Training {'; '.join(str(running.step) for running in self.active())}.")
        self.ran_out_of_time = True
        for running in self.active():
            if running.stacks and self._first_stack_is_coming():
                continue  # the time that is left was kept for that
            sequel = " A longer limit resumes it." if running.checkpoints else ""
            self._say(f"{running.step} is stopped for lack of time.{sequel}")
            running.worker.interrupt()

    def _finish(self) -> None:
        self.stack_is_outdated |= bool(self.problems)  # a fold may have ended under its hands
        while self.left() > EXIT_SECONDS:
            self._start_stacking()
            if not (self.stacking or self._first_stack_is_coming()):
                break
            self._wait(self.left() - EXIT_SECONDS)
        if self.stacking:
            log.warning("the last stack was not ready in time. The same command finishes it.")
        elif self.score:
            self._report()
        for problem in self.problems:
            log.warning("%s", problem)

    def _report(self) -> None:
        worker = self.stacking = self._worker(partial(self.tasks.report, self.members()))
        while worker.is_open and self.left() > EXIT_SECONDS:
            relay_logs([worker], self.left() - EXIT_SECONDS)
        errors = ["the report was not ready in time."] if worker.is_open else worker.errors()
        self.problems += errors
        self.has_reported = not errors

    def _start_steps(self) -> None:
        while True:
            current = self.plan()
            idle = [worker for worker, running in enumerate(self.running) if not running]
            ready = {step: worker for worker in idle if (step := current.next_step(worker))}
            if not ready:
                return
            step = min(ready, key=self.estimates.step)
            contest = current.contest
            # The copy's trial would be wasted without its rival.
            rivals = [contest.original] if contest and step == contest.copy else []
            if all(map(self._has_backbone, [*rivals, step])):
                self._start(step, ready[step], self._has_room_for_checkpoint(step, current))

    def _start(self, step: Step, place: int, checkpoints: bool) -> None:
        resumed = self.tasks.run(step.member).checkpoint(step.fold).exists()
        stacks = not (self.active() or self.members())
        worker = self._worker(partial(self.tasks.train, step, checkpoints, stacks), place)
        self.running[place] = Running(step, worker, time.monotonic(), resumed, checkpoints, stacks)
        self._say(f"Starting {step}, for about {duration(self.estimates.step(step))}.")

    def _has_room_for_checkpoint(self, step: Step, current: Plan) -> bool:
        """Beside every planned model, which is worth more than the means to resume this one."""
        saving = [step, *(running.step for running in self.active() if running.checkpoints)]
        needed = CHECKPOINT_SIZE * gigabytes_of(saving) + gigabytes_of(current.steps)
        # A kernel never resumes.
        return not self.on_kaggle and needed <= self._free_gigabytes()

    def _has_backbone(self, step: Step) -> bool:
        """Downloads it, or else passes the member over."""
        config, started = step.member.config, time.monotonic()
        if config.member == "lexical" or config.start_from or is_cached(config.backbone):
            return True
        log.info("Downloading %s. That does not count towards the limit.", config.backbone)
        try:
            backbone_folder(config.backbone)
        except PhraseMatchError as error:
            self._pass_over(step, NO_BACKBONE, str(error))
            return False
        finally:
            self.deadline += time.monotonic() - started
        return True

    def _first_stack_is_coming(self) -> bool:
        """From the first step's worker, unless another member has overtaken it."""
        for running in self.active():
            if running.stacks and running.worker.is_open:
                return self.tasks.is_done(running.step) or not self.members()
        return False

    def _start_stacking(self) -> None:
        if self.stacking or self._first_stack_is_coming() or not self.stack_is_outdated:
            return
        if members := self.members():
            self.stack_is_outdated, self.stacking_began = False, time.monotonic()
            self.stacking = self._worker(partial(self.tasks.stack, members))

    def _worker(self, call: Callable[[], None], place: int = 0) -> Worker:
        worker = Worker(self.estimates.machine.environments[place])
        worker.send(parts.carried(call))
        return worker

    def _workers(self) -> list[Worker]:
        trainers = [running.worker for running in self.active()]
        return [*trainers, self.stacking] if self.stacking else trainers

    def _wait(self, seconds: float) -> bool:
        """Returns whether a step has ended."""
        relay_logs(self._workers(), seconds)
        if self.stacking and not self.stacking.is_open:
            self.problems, self.stacking = self.stacking.errors(), None
            self.stacking_seconds = time.monotonic() - self.stacking_began
            self._note_stack()
        ended = [running for running in self.active() if running.worker.has_ended]
        for running in ended:
            self.running[self.running.index(running)] = None
            self._note_end(running)
        return bool(ended)

    def _note_end(self, running: Running) -> None:
        step = running.step
        if errors := running.worker.errors():
            self._pass_over(step, "failed", errors[0])
            return
        if self._note_collapse(step):
            return
        if not running.resumed:
            self.estimates.observe(step, time.monotonic() - running.started, running.stacks)
        self.stack_is_outdated = not running.stacks or self.done() != [step]
        if running.stacks:
            self._note_stack()
        scores = self._trial_scores()
        if step in scores and (winner := self._winner()):
            trials = [f"{trial.member.name} {shown(score)}" for trial, score in scores.items()]
            self._say(f"{winner.member.config.backbone} gets the time: {', '.join(trials)}.")

    def _note_stack(self) -> None:
        if (self.stack.folder / Stack.RECORD).exists():
            record = StackRecord.read(self.stack)
            self.score = f" Pearson so far: {shown(record.kept.pearson)} on {folds_of(record)}."
            self._say(f"Stacked {', '.join(record.blend.terms)}.")

    def _note_collapse(self, step: Step) -> bool:
        result = self.tasks.result(step)
        if not (result and result.collapsed):
            return False
        self.collapsed.add(step.member)
        self._pass_over(step, "collapsed", "it gives every pair nearly the same score.")
        return True

    def _pass_over(self, step: Step, outcome: str, reason: str) -> None:
        self.passed_over[step.member] = outcome
        if self.contest and (step, outcome) == (self.contest.original, NO_BACKBONE):
            log.info("%s does not download here, so its copy is used.", step.member.config.backbone)
        else:
            log.warning("%s failed, so that member is passed over: %s", step, reason)

    def _shared_folds(self) -> set[Fold]:
        """Those that all members have."""
        folds: dict[Member, set[Fold]] = {member: set() for member in self.members()}
        for step in self.done():
            if step.member in folds:
                folds[step.member].add(step.fold)
        return set.intersection(*folds.values()) if folds else set()

    def _say(self, news: str) -> None:
        self.last_line = time.monotonic()
        log.info("[%s left] %s%s", duration(max(self.left(), 0)), news, self.score)


def _disk_gigabytes() -> float:
    return shutil.disk_usage(Path()).free / 1e9


def folds_of(record: StackRecord) -> str:
    if not record.shared_folds:
        return "all folds"
    return f"fold {', '.join(map(str, record.shared_folds))}"
