"""The real scheduler and portfolio, through whole limits, on a simulated clock and disk."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from phrasematch import PhraseMatchError
from phrasematch.auto import contest, scheduler, timing
from phrasematch.auto.planning import portfolio
from phrasematch.auto.request import most_promising
from phrasematch.auto.tasks import Tasks
from phrasematch.auto.timing import Estimates, Machine, WordCounts

HOUR = 3600
# Of the competition's data.
WORDS = WordCounts(training=79_250, fold=15_850, extra=0, test=80)
# A checkpoint of DeBERTa-v3-large takes 3.6 GB, and twice that while it is replaced.
CHECKPOINT = 2 * 3.6 / 1.75


class World:
    """Two T4 cards. Each member is slower or faster than its estimate by a factor of its own."""

    def __init__(self, monkeypatch, probe, gigabytes, on_kaggle, seed=0, original=0.0):
        """`original` is its gain over the copy, or None if it does not download."""
        self.now, self.gigabytes, self.peak = 0.0, gigabytes, 0.0
        self.finished, self.workers, self.stacked, self.started = [], [], [], []
        self.seed, self.original = seed, original
        fakes = {
            "time": SimpleNamespace(monotonic=lambda: self.now),
            "parts": SimpleNamespace(carried=lambda call: call),
            "Worker": lambda _: Worker(self),
            "relay_logs": self.pass_time,
            "is_cached": lambda name: name != contest.ORIGINAL or original is not None,
            "backbone_folder": self.refuse,
            "_disk_gigabytes": lambda: self.gigabytes - self.stored(),
        }
        for name, fake in fakes.items():
            monkeypatch.setattr(scheduler, name, fake)
        monkeypatch.setattr(timing, "python_probe", lambda: 0.01)
        monkeypatch.setattr(timing, "probe", lambda width, *_: probe * width / 768)
        monkeypatch.setattr(Tasks, "is_done", lambda _, step: step in self.finished)
        monkeypatch.setattr(Tasks, "result", lambda _, step: self.result(step))
        machine = Machine(SimpleNamespace(precision="fp16"), 2, 14.5, [{}, {}])
        self.truth = Estimates(machine, WORDS)
        self.parts = Tasks("auto", {}, {}, None, []), Estimates(machine, WORDS)
        self.on_kaggle = on_kaggle

    def follow(self, seconds):
        deadline = self.now + seconds
        followed = scheduler.Scheduler(portfolio(range(5)), *self.parts, deadline, self.on_kaggle)
        followed.follow()
        assert self.now <= deadline and self.peak <= self.gigabytes
        return followed

    def refuse(self, name):
        raise PhraseMatchError(f"the hub did not give {name}.")

    def result(self, step):
        is_original = step.member.name.endswith("-original")
        pearson = step.member.pearson + (self.original if is_original else 0)
        return SimpleNamespace(pearson=pearson, collapsed=False)

    def stored(self):
        return sum(step.member.disk for step in self.finished)

    def pass_time(self, workers, seconds):
        working = [worker for worker in workers if worker.is_open]
        # As if each were saving all it can at this very moment.
        self.peak = max(self.peak, self.stored() + sum(worker.gigabytes for worker in working))
        self.now = min([self.now + seconds, *(worker.end for worker in working)])
        for worker in working:
            if worker.end <= self.now:
                worker.is_open, worker.has_ended = False, True
                self.finished += worker.steps


class Worker:
    def __init__(self, world):
        self.world, self.is_open, self.has_ended = world, True, False
        self.steps, self.gigabytes = [], 0.0

    def send(self, call):
        world = self.world
        seconds = world.truth.stacking(1)
        if call.func.__name__ == "train":
            step, checkpoints, _ = call.args
            surprise = random.Random(f"{world.seed}{step.member.name}").uniform(0.8, 1.25)
            seconds = surprise * world.truth.step(step)
            self.steps = [step]
            self.gigabytes = step.member.disk * (1 + CHECKPOINT * checkpoints)
            world.started.append((str(step), checkpoints))
        elif call.func.__name__ == "stack":
            world.stacked = list(world.finished)
        self.end = world.now + seconds

    def interrupt(self):
        self.is_open = False

    def join(self, seconds=None):
        pass

    def errors(self):
        return []


def names(steps):
    return [step.member.name for step in steps]


# No T4 was timed. These seconds for a probe make a large fold take from 5 minutes to 2 hours.
SPEEDS = (0.004, 0.015, 0.04, 0.09)
STRONG = {"cpu-best", "nli-deberta-v3-large", "deberta-v3-large"}
RUNS = [
    pytest.param(probe, seed, marks=[] if (probe, seed) == (0.04, 0) else [pytest.mark.sweep])
    for probe in SPEEDS
    for seed in range(3)
]


@pytest.mark.parametrize(("probe", "seed"), RUNS)
def test_eight_hours_on_kaggle_are_used_or_finish_every_strong_model(probe, seed, monkeypatch):
    world = World(monkeypatch, probe, gigabytes=20, on_kaggle=True, seed=seed)
    followed = world.follow(8 * HOUR)
    assert world.started[0][0] == "lexical, fold 0" and not followed.passed_over
    assert not any(checkpoints for _, checkpoints in world.started)
    assert world.stacked == world.finished and world.stored() <= 19
    strong = Counter(name for name in names(world.finished) if name in STRONG)
    assert strong.keys() == STRONG
    assert world.now > 7 * HOUR or set(strong.values()) == {6}  # five folds, and all rows


@pytest.mark.parametrize(("gigabytes", "resumable"), [(0.5, False), (8, False), (500, True)])
def test_elsewhere_checkpoints_are_kept_where_they_cost_no_model(gigabytes, resumable, monkeypatch):
    world = World(monkeypatch, 0.04, gigabytes, on_kaggle=False)
    world.follow(HOUR)
    assert all(checkpoints for _, checkpoints in world.started) == resumable
    assert ("cpu-best" in names(world.finished)) == (gigabytes > 1)


@pytest.mark.parametrize(("original", "suffix"), [(0.01, "-original"), (-0.01, ""), (None, "")])
def test_the_winner_of_the_trial_gets_the_time_in_this_command_and_the_next(
    original, suffix, monkeypatch
):
    world = World(monkeypatch, 0.04, 500, on_kaggle=False, original=original)
    world.follow(HOUR)
    for trial in ("base-short", "base-short-original"):
        assert (trial in names(world.finished)) == (original is not None)
    world.follow(HOUR)
    strong = {name for name in names(world.finished) if name.startswith(("cpu-best", "base-quick"))}
    assert {name.replace("-seed1", "") for name in strong} == {
        f"cpu-best{suffix}",
        f"base-quick{suffix}",
    }


def test_a_first_member_that_overruns_into_the_time_for_stacking_is_still_stacked(monkeypatch):
    world = World(monkeypatch, 0.04, 500, on_kaggle=False)
    monkeypatch.setattr(world.truth, "step", lambda _: 60)
    world.follow(90)
    assert names(world.finished)[:1] == ["lexical"]


def test_a_short_limit_is_not_spent_on_the_trial(monkeypatch):
    world = World(monkeypatch, 0.35, 500, on_kaggle=False, original=0.01)
    world.follow(HOUR)
    assert "base-quick" in names(world.finished)
    assert not any("original" in name for name in names(world.finished))


@pytest.mark.parametrize(
    ("beside_others", "alone", "workers"),
    [("base-quick", "cpu-best", 2), ("base-shallow", "base-quick", 1)],
)
def test_one_worker_gets_all_cores_only_for_a_clearly_stronger_member(
    beside_others, alone, workers, monkeypatch
):
    tasks, _ = World(monkeypatch, 0.04, 500, on_kaggle=False).parts

    def scheduler_for(member, count):
        steps = [step for step in portfolio(range(5)) if step.member.name == member]
        machine = Machine(SimpleNamespace(precision="bf16"), 2 // count, 16, [{}] * count)
        return scheduler.Scheduler(steps, tasks, Estimates(machine, WORDS), HOUR, on_kaggle=False)

    chosen = most_promising([scheduler_for(beside_others, 2), scheduler_for(alone, 1)])
    assert len(chosen.running) == workers
