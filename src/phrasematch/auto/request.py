"""From a user's request to a scheduler. All that can be refused is refused before any work."""

import logging
import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.auto.planning import Step, portfolio, strength
from phrasematch.auto.requested import requested_member, with_requested
from phrasematch.auto.scheduler import Scheduler
from phrasematch.auto.tasks import REPORT, Tasks
from phrasematch.auto.timing import Estimates, Machine, WordCounts, count_words
from phrasematch.config import Config, ConfigSource
from phrasematch.data import contexts, sources
from phrasematch.data.folds import blocks_of
from phrasematch.data.formats import is_named
from phrasematch.data.outputs import Output
from phrasematch.data.pairs import pairs_of
from phrasematch.data.reading import TrainingReading
from phrasematch.data.tables import Source, TableLike
from phrasematch.errors import PhraseMatchError, taken_from
from phrasematch.kaggle import script
from phrasematch.report.page import check_report_path
from phrasematch.runtime import distributed, hardware
from phrasematch.stacking.record import StackRecord
from phrasematch.store import kinds
from phrasematch.store.places import Place
from phrasematch.store.recipes import differences
from phrasematch.store.runs import Manifest, Run
from phrasematch.store.stacks import Stack
from phrasematch.training.extra import ExtraSources
from phrasematch.training.job import Job

log = logging.getLogger(__name__)

# How far another seed moves the Pearson of a fold.
SEED_NOISE = 0.009

# The data is read under these settings, which take every kind of row.
ANY_NETWORK = "minilm-l6"


@dataclass(frozen=True)
class Request:
    """The arguments of `auto`."""

    name: str | None = None
    config: ConfigSource | None = None
    input: TableLike | None = None
    test: TableLike | None = None
    folds_file: TableLike | None = None
    cpc_titles: TableLike | None = None
    extra: ExtraSources = ()
    teacher: str | Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Data:
    """The tables as they were at the start, so that editing a file reaches no member."""

    options: dict[str, Any]
    network_options: dict[str, Any]
    """Both are for `train`."""
    for_trees: Job
    for_networks: Job

    @classmethod
    def read(cls, request: Request) -> "_Data":
        settings = dict(request.settings)
        reading = taken_from(TrainingReading, settings)
        titles = contexts.read_titles(
            contexts.DESCRIPTIONS if request.cpc_titles is None else request.cpc_titles
        )
        folds_file = request.folds_file
        tables: dict[str, Any] = {
            "input": sources.locate_training(request.input, reading).snapshot(),
            "folds_file": None if folds_file is None else Source.of(folds_file).snapshot(),
            "cpc_titles": pd.DataFrame(titles.items(), columns=["code", "title"]),
        }
        plain = Job.read(ANY_NETWORK, **tables, settings=settings)
        job = plain.with_extra(request.extra, request.teacher)
        extra_sources = job.extra.sources if job.extra else []
        extra = [(source.snapshot(), weight) for source, weight in extra_sources]
        return cls({**tables, **settings}, {"extra": extra, "teacher": request.teacher}, plain, job)

    def job_for(self, config: ConfigSource) -> Job:
        tables = {name: self.options[name] for name in ("input", "folds_file", "cpc_titles")}
        job = Job.read(config, **tables, settings={"folds": self.for_trees.config.folds})
        is_network = job.config.member == "network"
        return job.with_extra(*self.network_options.values()) if is_network else job


def prepare(request: Request, deadline: float) -> Scheduler:
    if distributed.launched():
        raise PhraseMatchError("auto uses every GPU by itself.", "Start it without a launcher.")
    on_kaggle = "KAGGLE_KERNEL_RUN_TYPE" in os.environ
    if on_kaggle and request.input is None and not any(sources.INPUT.glob("[!.]*")):
        request = replace(request, input=_competition_folder())
    data = _Data.read(request)
    job = data.for_networks
    _check_enough(job)
    job.check_teacher(job.manifest.folds[:1])
    name = request.name or ("sample-auto" if job.manifest.sample else "auto")
    stack = Stack.named(name)
    whole = hardware.set_up(job.config.device, job.config.precision, job.config.threads)

    test_source = _test_source(request, job.source)
    test = pairs_of(test_source) if test_source else None
    submissions = _checked_outputs(name, test_source, on_kaggle)
    words = WordCounts(
        training=count_words(job.pairs),
        fold=count_words(job.pairs) / len(job.manifest.folds),
        extra=count_words(job.extra.rows if job.extra else None),
        test=count_words(test),
    )

    steps = portfolio(job.manifest.folds)
    requested = None
    if request.config is not None:
        download_began = time.monotonic()
        requested_job = data.job_for(request.config)
        member = requested_member(request.config, requested_job.config)
        deadline += time.monotonic() - download_began
        steps = with_requested(steps, member, job.manifest.folds)
        requested = requested_job.manifest
    steps = [step for step in steps if _suits(step, job)]

    schedulers = []
    for machine in Machine.choices(whole):
        options = {**data.options, "device": whole.device.type, "threads": machine.threads}
        tasks = Tasks(name, options, data.network_options, test, submissions)
        schedulers.append(Scheduler(steps, tasks, Estimates(machine, words), deadline, on_kaggle))
    scheduler = most_promising(schedulers)
    _check_continues(stack, scheduler, data, requested)
    log.info("%s: %s.\n%s", name, scheduler.estimates.machine, job.describe_data())
    return scheduler


def most_promising(schedulers: list[Scheduler]) -> Scheduler:
    """The first, which has the most workers, unless another fits a clearly stronger member.

    One worker stakes the limit on one step, and leaves almost nothing if that overruns.
    """

    def promise(scheduler: Scheduler) -> tuple[bool, float]:
        members = [*scheduler.members(), *(step.member for step in scheduler.plan().steps)]
        head_start = SEED_NOISE if scheduler is schedulers[0] else 0.0
        return any(member.is_requested for member in members), strength(members) + head_start

    return max(schedulers, key=promise)


def _competition_folder() -> Path:
    inputs = script.input_folder()
    for file in script.find(inputs, "train.csv"):
        if script.COMPETITION in file.relative_to(inputs).parts:
            return file.parent
    raise PhraseMatchError(
        f"{inputs} lacks the competition's data.",
        f"Choose Add Input and then {script.COMPETITION}, or name your own with --input.",
    )


def _check_enough(job: Job) -> None:
    """Members are stacked on the first fold, whose rows must again be split to validate that."""
    fold = job.manifest.folds[0]
    held_out = job.pairs[job.pairs["fold"] == fold]
    unit = "group" if "group" in held_out else "anchor"
    if len(set(blocks_of(held_out))) < 2:
        lack = f"holds out one {unit}, and it takes two"
    elif held_out["score"].nunique() < 2:
        lack = "holds out rows that all have the same score"
    else:
        return
    raise PhraseMatchError(
        f"{job.source} has too little data to stack models on: fold {fold} {lack}.",
        f"Add {unit}s, use fewer --folds, or train one model with `train --fold full`.",
    )


def _test_source(request: Request, training: Source) -> Source | None:
    """The one that was named, or the one that stands beside the training table."""
    if request.test is not None:
        return sources.locate(request.test, "test", training.reading)
    if isinstance(request.input, pd.DataFrame) or training.path in (None, sources.SAMPLE):
        return None
    folder = sources.INPUT if request.input is None else Path(request.input).expanduser()
    if not folder.is_dir():
        if folder.suffix.lower() == ".zip" and sources.holds(folder, "test"):
            return training
        if not is_named(folder.name, "train"):
            return None
        folder = folder.parent
    file = sources.search(folder, "test")
    return Source(file, training.reading) if file else None


def _checked_outputs(name: str, test: Source | None, on_kaggle: bool) -> list[Output]:
    """Returns the submissions."""
    paths = [Path("submissions", f"{name}.csv"), *([script.SUBMISSION] if on_kaggle else [])]
    try:
        check_report_path(REPORT, overwrite=False)
        return [Output.checked(path, "predict", inputs=[test.path]) for path in paths if test]
    except PhraseMatchError as error:  # its remedies are flags that `auto` lacks
        raise error.with_remedy("Move it away.") from None


def _suits(step: Step, job: Job) -> bool:
    if step.member.config.member != "network":
        return not job.manifest.weights_digest
    try:
        job.check_teacher([step.fold])
    except PhraseMatchError:  # it lacks that fold
        return False
    return True


def _check_continues(
    stack: Stack, scheduler: Scheduler, data: _Data, requested: Manifest | None
) -> None:
    """What is stored under the name must be earlier work of this very request."""
    Place(stack.folder, kinds.STACK).check()
    changes = []
    if (stack.folder / Stack.RECORD).exists():
        record = StackRecord.read(stack)
        if any(not member.name.startswith(f"{stack.name}-") for member in record.members):
            raise PhraseMatchError(
                f"{stack.name} is a stack of your own.", "Choose another --name."
            )
        if record.data_digest != data.for_networks.manifest.data_digest:
            changes = ["data: the rows differ"]
    for member in {step.member for step in scheduler.steps}:
        run = scheduler.tasks.run(member)
        if not (run.folder / Run.RECORD).exists():
            continue
        job = data.for_networks if member.config.member == "network" else data.for_trees
        manifest = requested if requested and member.is_requested else job.manifest
        changes = differences(run.manifest(), manifest, ignoring=Config.model_fields) or changes
        if member.is_requested and not changes:
            _check_same_settings(run, manifest)
    if changes:
        lines = "".join(f"\n  {change}" for change in changes)
        raise PhraseMatchError(
            f"{stack.name} was begun with other data:{lines}\nChoose another --name."
        )


def _check_same_settings(run: Run, manifest: Manifest) -> None:
    if changes := differences(run.manifest(), manifest):
        lines = "".join(f"\n  {change}" for change in changes)
        raise PhraseMatchError(
            f"{run.name} was begun with other settings:{lines}\nGive the --config file another "
            "name, and it becomes a further member."
        )
