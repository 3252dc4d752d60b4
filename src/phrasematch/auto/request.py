"""From a user's request to a schedule. All that can be refused is refused here, before any work."""

import logging
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.auto.planning import Step, portfolio, strength
from phrasematch.auto.schedule import Schedule
from phrasematch.auto.tasks import REPORT, Tasks
from phrasematch.auto.timing import Estimates, Machine, count_words
from phrasematch.data import sources
from phrasematch.data.formats import is_named
from phrasematch.data.outputs import output_path
from phrasematch.data.pairs import pairs_of
from phrasematch.data.tables import Source, TableLike
from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle import script
from phrasematch.report.page import check_report_path
from phrasematch.runtime import distributed, hardware
from phrasematch.stacking.record import StackRecord
from phrasematch.store import locks
from phrasematch.store.guard import refuse_foreign
from phrasematch.store.runs import Run
from phrasematch.store.stacks import Stack
from phrasematch.training.job import Job

log = logging.getLogger(__name__)

# Kaggle keeps 20 of a kernel's output.
KAGGLE_GIGABYTES = 19


def prepare(
    name: str | None,
    data: dict[str, Any],
    extra: dict[str, Any],
    test: TableLike | None,
    settings: dict[str, Any],
    deadline: float,
) -> Schedule:
    """`data`, `extra` and `settings` are arguments of `train`."""
    if distributed.launched():
        raise PhraseMatchError("auto uses every GPU by itself. Start it without a launcher.")
    on_kaggle = "KAGGLE_KERNEL_RUN_TYPE" in os.environ
    if on_kaggle and data["input"] is None and not any(sources.INPUT.glob("[!.]*")):
        data = {**data, "input": _competition_folder()}
    plain = Job.read("minilm-l6", **data, settings=settings)
    job = plain.with_extra(extra["extra"], extra["teacher"])
    name = name or ("sample-auto" if job.manifest.sample else "auto")
    stack, config = Stack.named(name), job.config
    whole = hardware.set_up(config.device, config.precision, config.threads)

    source = _test_source(test, data["input"], job.source)
    submissions = [Path("submissions", f"{name}.csv"), *([script.SUBMISSION] if on_kaggle else [])]
    try:
        paths = [output_path(path, "predict", source.path, False) for path in submissions if source]
        check_report_path(REPORT, overwrite=False)
    except PhraseMatchError as error:  # its remedies are flags that `auto` lacks
        raise PhraseMatchError(f"{str(error).rpartition('. ')[0]}. Move it away.") from None
    options = {**data, **settings, "input": job.source.place, "device": whole.device.type}
    test_pairs = pairs_of(source) if source else None
    job.check_teacher(job.manifest.folds[:1])
    words = {
        "all": count_words(job.pairs),
        "fold": count_words(job.pairs) / len(job.manifest.folds),
        "extra": count_words(job.extra.rows if job.extra else None),
        "test": count_words(test_pairs),
    }
    disk, schedules = KAGGLE_GIGABYTES if on_kaggle else math.inf, []
    for machine in Machine.choices(whole):
        tasks = Tasks(name, {**options, "threads": machine.threads}, extra, test_pairs, paths)
        steps = [step for step in portfolio(job.manifest.folds) if _suits(step, job, machine)]
        _check_continues(stack, tasks, steps, job, plain)
        schedules.append(Schedule(steps, tasks, Estimates(machine, words), deadline, disk))
    schedule = max(schedules, key=_strongest_member)  # of equals, the first
    log.info("%s: %d worker(s) on %s.\n%s", name, len(schedule.running), whole, job.describe_data())
    return schedule


def _strongest_member(schedule: Schedule) -> float:
    planned = [step.member for queue in schedule.plan() for step in queue]
    return strength([*schedule.members(), *planned])


def _competition_folder() -> Path:
    inputs = script.input_folder()
    for file in script.find(inputs, "train.csv"):
        if script.COMPETITION in file.relative_to(inputs).parts:
            return file.parent
    raise PhraseMatchError(
        f"{inputs} lacks the competition's data. Choose Add Input and then {script.COMPETITION}, "
        "or name your own with --input."
    )


def _test_source(test: TableLike | None, input: TableLike | None, train: Source) -> Source | None:
    """The given one, or the one that stands beside the training table."""
    if test is not None:
        return sources.locate(test, "test", train.reading)
    if isinstance(input, pd.DataFrame) or train.path is None:
        return None
    folder = sources.INPUT if input is None else Path(input).expanduser()
    if not folder.is_dir():
        if folder.suffix.lower() == ".zip" and sources.holds(folder, "test"):
            return train
        if not is_named(folder.name, "train"):
            return None
        folder = folder.parent
    file = sources.search(folder, "test")
    return Source(file, train.reading) if file and train.path != sources.SAMPLE else None


def _suits(step: Step, job: Job, machine: Machine) -> bool:
    if step.member.config.member != "network":
        return not job.manifest.weights_digest
    try:
        job.check_teacher([step.fold])
    except PhraseMatchError:  # it lacks that fold
        return False
    return step.member.memory <= machine.gigabytes


def _check_continues(stack: Stack, tasks: Tasks, steps: list[Step], job: Job, plain: Job) -> None:
    """What is stored under the name must be earlier work of this very request."""
    record = stack.folder / Stack.RECORD
    refuse_foreign(record, "a stack")
    members = StackRecord.read(stack).members if record.exists() else []
    if any(not member.name.startswith(f"{stack.name}-") for member in members):
        raise PhraseMatchError(f"{stack.name} is a stack of your own. Choose another --name.")
    changed = []
    if record.exists() and StackRecord.read(stack).data_digest != job.manifest.data_digest:
        changed = ["data: the rows differ"]
    for member in {step.member for step in steps}:
        run = tasks.run(member)
        if (run.folder / Run.RECORD).exists():
            own = job if member.config.member == "network" else plain
            old = run.manifest()
            changed = (
                locks.differences(old, replace(own.manifest, settings=old.settings)) or changed
            )
    if changed:
        raise PhraseMatchError(
            f"{stack.name} was begun with other data:\n  "
            + "\n  ".join(changed)
            + "\nChoose another --name."
        )
