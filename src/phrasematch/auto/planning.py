"""The steps that `auto` may take, in the order of their worth, and which of them fit the time."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from phrasematch.config import Config, read_settings, validated
from phrasematch.store.runs import FULL, Fold

# benchmarks/portfolio.py writes it.
PORTFOLIO = Path(__file__).with_name("portfolio.json")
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

    @property
    def config(self) -> Config:
        stated = dict(self.settings)
        return validated({**read_settings(stated.pop("config")), **stated})


@dataclass(frozen=True)
class Step:
    member: Member
    fold: Fold

    def __str__(self) -> str:
        return f"{self.member.name}, {'all rows' if self.fold == FULL else f'fold {self.fold}'}"


def portfolio(folds: Sequence[int]) -> list[Step]:
    """The file counts five folds from 0. Further ones follow the last of those."""
    content, steps = json.loads(PORTFOLIO.read_bytes()), []
    for name, seed, place in content["order"]:
        member = Member(name, **content["members"][name])
        if seed:
            settings = {**member.settings, "seed": seed}
            member = replace(member, name=f"{name}-seed{seed}", settings=settings)
        own = [FULL] if place == FULL else folds[place : place + 1 if place < 4 else None]
        steps += [Step(member, fold) for fold in own]
    return steps


def plan(
    steps: Iterable[Step],
    begun: Iterable[Member],
    cost: Callable[[Step], float],
    busy: Sequence[float],
    seconds: float,
    gigabytes: float,
) -> list[list[Step]]:
    """Each worker's steps in turn. `busy` has the seconds for which each is still taken.

    A step is chosen if it fits beside all better ones. A member's first step gives the held-out
    rows by which it is stacked, so without that one it takes no other.
    """
    chosen: list[Step] = []
    joined, refused = set(begun), set[Member]()

    def fit(some: list[Step]) -> bool:
        has_room = sum(step.member.disk for step in some) <= gigabytes
        return has_room and max(_spread(some, cost, busy)[1]) <= seconds

    for step in _strongest_early(list(steps), joined, cost, fit):
        member = step.member
        if member in refused:
            continue
        if fit([*chosen, step]):
            chosen.append(step)
            joined.add(member)
        elif member not in joined:
            refused.add(member)
    return [sorted(queue, key=chosen.index) for queue in _spread(chosen, cost, busy)[0]]


def _strongest_early(
    steps: list[Step],
    begun: set[Member],
    cost: Callable[[Step], float],
    fit: Callable[[list[Step]], bool],
) -> list[Step]:
    """Small gains come quickly, and would leave no time for the strongest member that fits."""
    firsts = {step.member: step for step in reversed(steps)}
    for lead in sorted(firsts.values(), key=lambda one: (-one.member.pearson, steps.index(one))):
        if lead.member.pearson <= strength(begun):
            break
        quick = steps[: [cost(step) >= QUICK * cost(lead) for step in steps].index(True)]
        for early in (quick, quick[:1]):
            if fit([*early, lead]):
                return list(dict.fromkeys([*early, lead, *steps]))
    return steps


def strength(members: Iterable[Member]) -> float:
    return max((member.pearson for member in members), default=0.0)


def _spread(
    steps: list[Step], cost: Callable[[Step], float], busy: Sequence[float]
) -> tuple[list[list[Step]], list[float]]:
    """The longest first, each to the worker that is free soonest. Also when each would end."""
    queues: list[list[Step]] = [[] for _ in busy]
    ends = list(busy)
    for step in sorted(steps, key=lambda step: -cost(step)):
        at = ends.index(min(ends))
        queues[at].append(step)
        ends[at] += cost(step)
    # One that overruns with its present step is no reason to leave another idle.
    return queues, [end if queue else 0.0 for queue, end in zip(queues, ends, strict=True)]
