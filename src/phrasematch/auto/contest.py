"""Which weights get the time: the portfolio's copy of a backbone, or the original.

The copy was tuned for natural language inference, and downloads in more places. Each trains one
short fold, and all members on that backbone then take the winner's weights.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from phrasematch.auto.planning import (
    Budget,
    Member,
    Queues,
    Step,
    first_steps,
    opening,
    plan,
    strength,
)

ORIGINAL = "microsoft/deberta-v3-base"
TRIAL_MEMBER = "base-short"
# The trials are held only if stronger members then get at least this many times their time.
LEAST_PRIZE = 3


@dataclass(frozen=True)
class Contest:
    copy: Step
    """Its trial."""
    members: frozenset[Member]
    """Those on the copy's weights."""

    @classmethod
    def among(cls, steps: Sequence[Step]) -> "Contest | None":
        firsts = first_steps(steps)
        for trial in firsts:
            if trial.member.name == TRIAL_MEMBER:
                backbone = trial.member.config.backbone
                listed = [step.member for step in firsts if not step.member.is_requested]
                on_copy = [member for member in listed if member.config.backbone == backbone]
                return cls(trial, frozenset(on_copy))
        return None

    @property
    def original(self) -> Step:
        return self.on_original(self.copy)

    def on_original(self, step: Step) -> Step:
        if step.member not in self.members:
            return step
        return Step(step.member.variant("original", backbone=ORIGINAL), step.fold)

    def awaits_winner(self, step: Step) -> bool:
        return step.member in self.members and step != self.copy

    def plan(self, steps: Sequence[Step], taken: Collection[Step], budget: Budget) -> Queues | None:
        """The trials and then the rest of `steps`. None if the time is better spent without."""
        begun = {step.member for step in taken}
        trials = [step for step in (self.original, self.copy) if step not in taken]
        first = list(dict.fromkeys([*opening(steps, begun, budget), *trials]))
        if not budget.fits(first):
            return None
        rest = [step for step in steps if step not in first]
        later = plan(rest, begun | {step.member for step in first}, budget.after(first))

        at_stake = [step for step in chain(*later) if self.awaits_winner(step)]
        prize = sum(
            budget.cost(step)
            for step in at_stake
            if step.member not in begun and step.member.pearson > self.copy.member.pearson
        )
        with_trials = {step.member for step in chain(taken, first, *later)}
        without_trials = {step.member for step in chain(*plan(steps, begun, budget))}
        crowds_out = strength(with_trials) < strength(without_trials)
        if crowds_out or prize < LEAST_PRIZE * sum(map(budget.cost, trials)):
            return None
        return [[*head, *tail] for head, tail in zip(budget.spread(first), later, strict=True)]
