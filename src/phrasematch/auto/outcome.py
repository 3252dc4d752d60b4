"""What `auto` tells the user: its plan, its result, or why there is none."""

import math
from pathlib import Path

from phrasematch.auto.planning import first_steps
from phrasematch.auto.scheduler import Scheduler, folds_of
from phrasematch.auto.tasks import REPORT
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import shown
from phrasematch.runtime.console import duration
from phrasematch.stacking.blenders import ALONE
from phrasematch.stacking.record import StackRecord, held_out_rows
from phrasematch.store.stacks import Stack


def check_something_fits(scheduler: Scheduler, limit: float) -> None:
    if scheduler.members() or scheduler.plan().steps:
        return
    firsts = first_steps(scheduler.order)
    steps = [step for step in firsts if step.member not in scheduler.passed_over]
    if not steps and scheduler.collapsed:
        raise _no_member(scheduler)
    if not steps or scheduler.plan(any_disk=True).steps:
        raise PhraseMatchError("no model fits this machine's free memory and disk.", "Free some.")
    needed = min(map(scheduler.estimates.step, steps)) + scheduler.reserve()
    spent = limit - scheduler.left()
    shortest = 1.3 * (spent + needed)  # with room for the next timing to differ
    raise PhraseMatchError(
        f"{duration(limit)} is too short for any model on this machine.",
        f"Give --time-limit {math.ceil(shortest / 5) * 5}s or more.",
    )


def describe_plan(scheduler: Scheduler, spent: float) -> str:
    plan, rows, end = scheduler.plan(), [], 0.0
    for worker, queue in enumerate(plan.queues, 1):
        start = 0.0
        for step in queue:
            seconds = scheduler.estimates.step(step)
            rows.append(
                (start, f"{worker:>6}  {duration(start):>7}  {duration(seconds):>7}  {step}")
            )
            start += seconds
        end = max(end, start)
    lines = ["Worker    Start    Takes  Step", *(line for _, line in sorted(rows))]
    if plan.contest:
        lines.append(
            f"If {plan.contest.original.member.config.backbone} downloads and wins that trial, the "
            f"later members on {plan.contest.copy.member.config.backbone} use it instead."
        )
    if done := scheduler.done():
        lines.append(f"{len(done)} step(s) are finished already.")
    if passed_over := _passed_over(scheduler):
        lines.append(f"Passed over: {passed_over}.")
    total = duration(spent + end + scheduler.reserve())
    lines.append(f"In all, with stacking and predicting: {total}. Nothing was trained.")
    return "\n".join(lines)


def describe_result(scheduler: Scheduler) -> str:
    """The score never stands without what explains a low one. Raises if there is no stack."""
    stack = scheduler.stack
    if not (stack.folder / Stack.RECORD).exists():
        raise _no_member(scheduler)
    record, rows = StackRecord.read(stack), held_out_rows(stack)
    kind = "Pearson" if record.blender == ALONE else "nested Pearson"
    count = "" if rows is None else f"{len(rows):,} "
    return (
        f"{stack.name}: {kind} {shown(record.kept.pearson, record.kept.interval)} on the {count}"
        f"held-out rows of {folds_of(record)}{' of the SAMPLE' if record.sample else ''}.\n"
        f"Members: {', '.join(record.blend.terms)}.\n"
        f"Device: {scheduler.estimates.machine}. Passed over: {_passed_over(scheduler) or 'none'}."
    )


def describe_files(scheduler: Scheduler) -> str:
    paths = [Path("models", scheduler.stack.name)]
    paths += [output.path for output in scheduler.tasks.submissions]
    if scheduler.has_reported:
        paths.append(REPORT)
    return f"Saved: {', '.join(path.as_posix() for path in paths if path.exists())}"


def _passed_over(scheduler: Scheduler) -> str:
    outcomes = dict(scheduler.passed_over)
    begun = {step.member for step in [*scheduler.done(), *scheduler.plan().steps]}
    for step in scheduler.order:
        if step.member.is_requested and step.member not in begun:
            outcomes.setdefault(step.member, "it does not fit the time or the disk")
    names: dict[str, list[str]] = {}
    for member, outcome in outcomes.items():
        names.setdefault(outcome, []).append(member.name)
    return "; ".join(f"{', '.join(names[outcome])} ({outcome})" for outcome in names)


def _no_member(scheduler: Scheduler) -> PhraseMatchError:
    remedies = []
    if scheduler.passed_over or scheduler.problems:
        remedies.append("Mend what the warnings name.")
    if scheduler.ran_out_of_time or not remedies:
        remedies.append("A longer --time-limit goes on from here.")
    passed_over = _passed_over(scheduler)
    cause = "no member was finished and stacked."
    return PhraseMatchError(
        f"{cause} Passed over: {passed_over}." if passed_over else cause, " ".join(remedies)
    )
