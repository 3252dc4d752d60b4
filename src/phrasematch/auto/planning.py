"""The steps that `auto` may take, in the order of their worth, and which of them fit the time."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from phrasematch.config import Config, read_settings, validated
from phrasematch.store.runs import FULL, Fold

# benchmarks/portfolio.py writes it.
PORTFOLIO = Path(__file__).with_name("portfolio.json")
LAST_LISTED_FOLD = 4
# Steps shorter than this share of the strongest member's come before it, for an early stack.
QUICK = 1 / 8


@dataclass(frozen=True)
class Member:
    name: str
    settings: dict[str, Any] = field(compare=False)
    """For `train`."""
    width: int
    """Of its backbone, or 0."""
    probes: float
    """The arithmetic of a fold of the competition's data, in times of `timing.probe`."""
    memory: float
    disk: float
    """Gigabytes, as `memory` is."""
    pearson: float = 0.0
    """Of one model on the competition's data, or 0 where the portfolio has no run of it."""
    is_requested: bool = False
    """Whether the user gave it, with --config."""

    @cached_property
    def config(self) -> Config:
        stated = dict(self.settings)
        base = read_settings(stated.pop("config"))
        return validated({**base, **stated})

    def variant(self, suffix: str, **settings: Any) -> "Member":
        return replace(self, name=f"{self.name}-{suffix}", settings={**self.settings, **settings})

    def halved(self) -> "Member":
        """Stored in half precision, if it is a network."""
        if self.config.member != "network":
            return self
        return replace(self, settings={**self.settings, "save_half": True}, disk=self.disk / 2)


@dataclass(frozen=True)
class Step:
    member: Member
    fold: Fold

    def __str__(self) -> str:
        return f"{self.member.name}, {'all rows' if self.fold == FULL else f'fold {self.fold}'}"


Queues = list[list[Step]]
"""Each worker's steps in turn."""


@dataclass(frozen=True)
class Budget:
    cost: Callable[[Step], float]
    """In seconds."""
    busy: Sequence[float]
    """For each worker, the seconds for which it is still taken."""
    seconds: float
    gigabytes: float

    def fits(self, steps: Sequence[Step]) -> bool:
        return gigabytes_of(steps) <= self.gigabytes and self.end_of(steps) <= self.seconds

    def spread(self, steps: Sequence[Step]) -> Queues:
        """The longest first, each to the worker that is free soonest. A queue keeps their order."""
        queues: Queues = [[] for _ in self.busy]
        ends = list(self.busy)
        for step in sorted(steps, key=self.cost, reverse=True):
            worker = ends.index(min(ends))
            queues[worker].append(step)
            ends[worker] += self.cost(step)
        return [sorted(queue, key=steps.index) for queue in queues]

    def end_of(self, steps: Sequence[Step]) -> float:
        # A worker that overruns with its present step is no reason to leave another idle.
        workers = zip(self.busy, self.spread(steps), strict=True)
        ends = [taken + sum(map(self.cost, queue)) for taken, queue in workers if queue]
        return max(ends, default=0.0)

    def after(self, steps: Sequence[Step]) -> "Budget":
        """What is left if all further steps wait for these."""
        end = self.end_of(steps)
        busy = [max(taken, end) for taken in self.busy]
        return replace(self, busy=busy, gigabytes=self.gigabytes - gigabytes_of(steps))


def portfolio(folds: Sequence[int]) -> list[Step]:
    """The file counts five folds from 0. Further ones follow the last of those."""
    content = json.loads(PORTFOLIO.read_bytes())
    steps = []
    for name, seed, place in content["order"]:
        member = Member(name, **content["members"][name])
        if seed:
            member = member.variant(f"seed{seed}", seed=seed)
        if place == FULL:
            steps.append(Step(member, FULL))
        else:
            end = None if place == LAST_LISTED_FOLD else place + 1
            steps += [Step(member, fold) for fold in folds[place:end]]
    return steps


def plan(steps: Sequence[Step], begun: Collection[Member], budget: Budget) -> Queues:
    """A step is chosen if it fits beside all better ones.

    A member's first step gives the held-out rows by which it is stacked, so without that one it
    takes no other.
    """
    chosen: list[Step] = []
    joined, refused = set(begun), set[Member]()
    for step in dict.fromkeys([*_early_steps(steps, begun, budget), *steps]):
        if step.member in refused:
            continue
        if budget.fits([*chosen, step]):
            chosen.append(step)
            joined.add(step.member)
        elif step.member not in joined:
            refused.add(step.member)
    return budget.spread(chosen)


def opening(steps: Sequence[Step], begun: Collection[Member], budget: Budget) -> list[Step]:
    """With nothing begun, the cheapest member goes first, so that there is soon a result."""
    fitting = [step for step in first_steps(steps) if budget.fits([step])]
    return [] if begun or not fitting else [min(fitting, key=budget.cost)]


def first_steps(steps: Iterable[Step]) -> list[Step]:
    firsts: dict[Member, Step] = {}
    for step in steps:
        firsts.setdefault(step.member, step)
    return list(firsts.values())


def strength(members: Iterable[Member]) -> float:
    return max((member.pearson for member in members), default=0.0)


def gigabytes_of(steps: Iterable[Step]) -> float:
    return sum(step.member.disk for step in steps)


def _early_steps(steps: Sequence[Step], begun: Collection[Member], budget: Budget) -> list[Step]:
    """Small gains come quickly, and would leave no time for the strongest member that fits."""
    early = opening(steps, begun, budget)
    newcomers = [step for step in first_steps(steps) if step.member not in begun]
    for step in newcomers:
        if step.member.is_requested and step not in early and budget.fits([*early, step]):
            early.append(step)
    stronger = [step for step in newcomers if step.member.pearson > strength(begun)]
    for lead in sorted(stronger, key=lambda step: step.member.pearson, reverse=True):
        quick = _quick_steps(steps, QUICK * budget.cost(lead), budget)
        for before_lead in (quick, []):
            candidates = list(dict.fromkeys([*early, *before_lead, lead]))
            if budget.fits(candidates):
                return candidates
    return early


def _quick_steps(steps: Sequence[Step], seconds: float, budget: Budget) -> list[Step]:
    return list(takewhile(lambda step: budget.cost(step) < seconds, steps))
