"""From a user's request to trained folds."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from phrasematch import parts
from phrasematch.config import ConfigSource
from phrasematch.data.tables import TableLike
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import evaluate, shown
from phrasematch.runtime import distributed, hardware
from phrasematch.runtime.console import console, muted
from phrasematch.store import locks
from phrasematch.store.kinds import PREDICTIONS
from phrasematch.store.notes import noting_stops
from phrasematch.store.places import Place
from phrasematch.store.runs import FULL, Fold, FoldResult, Replacement, Run
from phrasematch.training.extra import ExtraSources
from phrasematch.training.fold import FoldTask, fold_task
from phrasematch.training.job import Callback, Job
from phrasematch.training.transfer import clean_start, start_run
from phrasematch.training.workers import allowed_workers, check_workers, fold_workers, side_by_side

log = logging.getLogger(__name__)


@console()
def train(
    fold: int | str,
    *,
    config: ConfigSource | None = None,
    name: str | None = None,
    input: TableLike | None = None,
    folds_file: TableLike | None = None,
    cpc_titles: TableLike | None = None,
    extra: ExtraSources = (),
    teacher: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    callbacks: Iterable[Callback] = (),
    **settings: Any,
) -> str:
    """Train a fold, "all" folds or the "full" model, as `phrasematch train` does.

    `config` is a preset, a TOML file or a dict, and `settings` override it. `workers` is the
    number of folds to train side by side. Returns the run's name, for `Matcher.load`.

    `extra` holds tables, each alone or as (table, weight), that are trained on and never scored.
    `head`, `pooling`, `template`, `optimizer`, `schedule` and `loss` may be your own code.
    Each of the `callbacks` gets a dict for every step and epoch, and `state` if it names that.
    """
    check_workers(workers)
    distributed.take_own_gpu()
    holds_out = str(fold).lower() != FULL
    with muted() if distributed.follows() else nullcontext():
        job = Job.read(config, input, folds_file, cpc_titles, settings, holds_out)
        job = job.with_callbacks(callbacks).with_extra(extra, teacher)
    local_code = parts.unshareable(job.config.recipe())
    if job.callbacks:
        local_code.append("callbacks")
    workers = allowed_workers(workers, local_code)
    run = Run.named(job.default_name if name is None else name)
    wanted = wanted_folds(fold, job.manifest.folds)

    world = distributed.join(job.config.device)
    if not world.agrees((run.name, wanted)):
        log.info("The processes of this launch ask for different runs or folds: each trains alone.")
        world = distributed.SINGLE_PROCESS
    elif not world.agrees(job.manifest):
        raise PhraseMatchError(
            "the processes of this launch differ in their data or settings. Give every node the "
            "same files and the same flags."
        )
    elif world.size > 1 and workers not in (None, 1):
        raise PhraseMatchError("under a launcher, all processes share a fold. Leave out --workers.")
    replaced = wanted if overwrite else []
    job = job.continuing(world.broadcast(locks.kept_manifest(run, replaced)))
    if world.is_main:
        job = job.pinned(locks.begun_revisions(run, job.manifest, replaced))
    job = job.pinned(world.broadcast(job.manifest.revisions))
    machine = hardware.set_up(job.config.device, job.config.precision, job.config.threads)
    tasks = [fold_task(run, job, number, machine, world) for number in wanted]
    if world.is_main:
        train_folds(tasks, overwrite, workers)
        world.broadcast(None)
    else:
        with muted():  # the main process alone reads the run, and so says which folds are left
            while (next_fold := world.broadcast(None)) is not None:
                tasks[wanted.index(next_fold)].train()
    return run.name


def train_folds(tasks: Sequence[FoldTask], overwrite: bool, workers: int | None) -> None:
    """Train those that are not finished. All are folds of one run."""
    run, job, folds = tasks[0].run, tasks[0].job, [task.fold for task in tasks]
    start = job.config.start_from
    if start and start_run(start).folder.resolve() == run.folder.resolve():
        raise PhraseMatchError(f"{run.name} is the run to start from. Choose another --name.")
    if job.extra and job.extra.teacher and job.extra.teacher.stored.folder == run.folder.resolve():
        raise PhraseMatchError(f"{run.name} is the teacher. Give the student another --name.")
    job.check_teacher(folds)
    _announce(tasks[0])
    if overwrite:
        tasks[0].check()  # a backbone that does not load must not cost a checkpoint
    for task in tasks:
        if start and (overwrite or not task.folder.exists()):
            clean_start(job.config, job.manifest, task.fold)  # now, and not after hours of others

    with locks.overwriting(run, job.manifest, folds) if overwrite else nullcontext(run) as target:
        tasks = [replace(task, run=target) for task in tasks]
        if len(tasks) == 1:
            _train_fold(tasks[0])
        else:
            _train_several(tasks, workers)
    locks.end_overwrites(run)


def _train_fold(task: FoldTask) -> None:
    with locks.locked(task.run, task.job.manifest, task.fold):
        if result := task.run.result(task.fold):
            task.run.check_model(task.fold)
            log.info("fold %s is finished, and skipped. --overwrite retrains it.", task.fold)
            task.complete()
        else:
            Place(task.run.oof_folder, PREDICTIONS).spare(task.run.oof(task.fold).name)
            task.world.broadcast(task.fold)
            with noting_stops(task.run, task.fold):
                result = task.train()
        _report(task, result)


def _train_several(tasks: Sequence[FoldTask], workers: int | None) -> None:
    run, job, machine = tasks[0].run, tasks[0].job, tasks[0].hardware
    left = {task.fold: task for task in tasks}
    if not distributed.launched():
        locks.register(run, job.manifest)
        untrained = [task.fold for task in tasks if not task.folder.exists()]
        workers = workers or fold_workers(job, machine)
        # Folds take equally long, so they go in rounds. A lone last one gets all the cores here.
        for start in range(0, len(untrained), workers):
            if len(folds := untrained[start : start + workers]) > 1:
                log.info("Folds %s train side by side.", ", ".join(map(str, folds)))
                side_by_side([partial(_train_in_worker, run, fold) for fold in folds], job, machine)
                left = {fold: task for fold, task in left.items() if fold not in folds}
    for task in left.values():
        _train_unless_busy(task)
    for task in tasks:
        if run.result(task.fold) is None:
            raise locks.FoldBusyError(run, task.fold)
    line = _score_line(run, job, [task.fold for task in tasks])
    log.info("%s, all folds: %s", run.name, line)


def _train_in_worker(run: Run, fold: Fold, job: Job, machine: hardware.Hardware) -> None:
    _train_unless_busy(fold_task(run, job, fold, machine))


def _train_unless_busy(task: FoldTask) -> None:
    try:
        _train_fold(task)
    except locks.FoldBusyError:
        log.info("%s is being trained by another process; going on to the next.", task.label)


def _announce(task: FoldTask) -> None:
    backbone, layout = task.job.config.outline()
    if task.job.config.member == "network":
        layout += " layout"
    machine = str(task.hardware)
    if task.world.size > 1:
        machine += f", in each of {task.world.size} processes"
    data = task.job.describe_data()
    log.info("Run %s: %s, %s, on %s.\n%s", task.run.name, backbone, layout, machine, data)


def _report(task: FoldTask, result: FoldResult) -> None:
    run = task.run
    if task.fold == FULL:
        note = " (SAMPLE data)" if task.job.manifest.sample else ""
        log.info("%s, full model%s: saved. It has no held-out score.", run.name, note)
    else:
        line = _score_line(run, task.job, [task.fold])
        epoch = f", epoch {result.epoch}" if result.epoch else ""
        log.info("%s, %s%s: %s", run.name, task.label, epoch, line)
        if not isinstance(run, Replacement):
            log.info("Saved: models/%s and oof/%s/%s", run.name, run.name, run.oof(task.fold).name)
        if result.pearson is None:
            log.warning("Pearson is undefined: the fold's labels, or its scores, are all equal.")
    if result.collapsed:
        log.warning(
            "fold %s collapsed: it gives every pair nearly the same score. Train again with a "
            "lower --learning-rate, a longer --warmup, more --epochs or another --seed.",
            task.fold,
        )


def _score_line(run: Run, job: Job, folds: list[Fold]) -> str:
    oof = run.read_oof(folds)
    scores = evaluate(oof["score"], oof["prediction"], oof["anchor"])
    line = f"Pearson {shown(scores.pearson, scores.pearson_interval)} on {len(oof):,} held-out rows"
    if job.manifest.sample:
        line += " of the SAMPLE"
    if job.config.keep == "best":
        line += ", optimistic: the best epoch was picked on these rows"
    return line


def wanted_folds(fold: int | str, folds: list[int]) -> list[Fold]:
    choices: dict[str, list[Fold]] = {str(number): [number] for number in folds}
    choices |= {"all": list(folds), FULL: [FULL]}
    if str(fold).lower() not in choices:
        raise PhraseMatchError(f"there is no fold {fold}. Choose from: {', '.join(choices)}.")
    return choices[str(fold).lower()]
