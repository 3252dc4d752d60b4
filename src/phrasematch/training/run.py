"""From a user's request to trained folds."""

import logging
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from phrasematch.config import ConfigSource
from phrasematch.data.tables import TableLike
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import evaluate, shown
from phrasematch.runtime import distributed, hardware
from phrasematch.runtime.console import console, muted
from phrasematch.store.runs import FULL, Fold, FoldResult, Manifest, Replacement, Run
from phrasematch.training import capacity, locks
from phrasematch.training.fold import FoldTrainer
from phrasematch.training.forests import ForestTrainer
from phrasematch.training.job import Job
from phrasematch.training.processes import side_by_side
from phrasematch.training.starts import clean_start, start_run
from phrasematch.training.tracking import Callback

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
    overwrite: bool = False,
    workers: int | None = None,
    callbacks: Iterable[Callback] = (),
    **settings: Any,
) -> str:
    """Train a fold, "all" folds or the "full" model, as `phrasematch train` does.

    `config` is a preset, a TOML file or a dict, and `settings` override it. `workers` is the
    number of folds to train side by side. Returns the run's name, for `Matcher.load`.

    `loss` may be a function from scores and labels to each pair's loss. Each of the `callbacks`
    gets a dict for every step and epoch.
    """
    capacity.check_workers(workers)
    distributed.take_own_gpu()
    loss = settings.pop("loss") if callable(settings.get("loss")) else None
    with muted() if distributed.follows() else nullcontext():
        job = Job.read(config, input, folds_file, cpc_titles, settings).with_code(loss, callbacks)
    if loss or job.callbacks:  # which live in this process
        if workers not in (None, 1):
            raise PhraseMatchError(
                "your own loss and callbacks run in one process. Omit `workers`."
            )
        workers = 1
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
    job = job.continuing(world.broadcast(begun_with(run, replaced)))
    if world.is_main:
        job = job.pinned(locks.begun_revisions(run, job.manifest, replaced))
    job = job.pinned(world.broadcast(job.manifest.revisions))
    machine = hardware.set_up(job.config.device, job.config.precision, job.config.threads)
    trainer = trainer_for(run, job, machine, world)
    if not world.is_main:
        with muted():
            while (ordered := world.broadcast(None)) is not None:
                trainer.train(ordered)
        return run.name

    carry_out(trainer, wanted, overwrite, workers)
    world.broadcast(None)
    return run.name


def trainer_for(
    run: Run,
    job: Job,
    machine: hardware.Hardware,
    world: distributed.World = distributed.SINGLE_PROCESS,
) -> FoldTrainer:
    if job.config.member == "network":
        return FoldTrainer(run, job, machine, world)
    if world.size > 1:
        raise PhraseMatchError("trees grow in one process. Start this without a launcher.")
    return ForestTrainer(run, job, machine)


def carry_out(
    trainer: FoldTrainer, wanted: list[Fold], overwrite: bool, workers: int | None
) -> None:
    run, job, world = trainer.run, trainer.job, trainer.world
    start = job.config.start_from
    if start and start_run(start).folder.resolve() == run.folder.resolve():
        raise PhraseMatchError(f"{run.name} is the run to start from. Choose another --name.")
    log.info(
        "Run %s: %s, %s%s, on %s%s.\n%s",
        *(run.name, *job.config.outline(), " layout" * (job.config.member == "network")),
        trainer.hardware,
        f", in each of {world.size} processes" * (world.size > 1),
        job.describe_data(),
    )
    if overwrite:
        trainer.check(wanted[0])  # a backbone that does not load must not cost a checkpoint
    for fold in wanted if start else []:
        if overwrite or not run.model(fold).exists():
            clean_start(job.config, job.manifest, fold)  # now, and not after hours of other folds
    with locks.overwriting(run, job.manifest, wanted) if overwrite else nullcontext(run) as target:
        _train_folds(replace(trainer, run=target), wanted, workers)
    locks.end_overwrites(run)


def begun_with(run: Run, replaced: list[Fold]) -> Manifest | None:
    """The record of the run, unless there is none, or nothing of it would remain."""
    try:
        manifest = run.manifest()
    except PhraseMatchError:
        return None
    return manifest if locks.keeps_files(run, replaced) else None


def _train_folds(trainer: FoldTrainer, wanted: list[Fold], workers: int | None) -> None:
    run, job = trainer.run, trainer.job
    left = list(wanted)
    if len(wanted) > 1 and not distributed.launched():
        locks.register(run, job.manifest)
        untrained = [fold for fold in wanted if not run.model(fold).exists()]
        workers = workers or capacity.fold_workers(job, trainer.hardware)
        # Folds take equally long, so they go in rounds. A lone last one gets all the cores here.
        for start in range(0, len(untrained), workers):
            if len(folds := untrained[start : start + workers]) > 1:
                log.info("Folds %s train side by side.", ", ".join(map(str, folds)))
                tasks = [partial(_train_apart, run, fold) for fold in folds]
                side_by_side(tasks, job, trainer.hardware)
                left = [fold for fold in left if fold not in folds]
    for fold in left:
        _train_fold(trainer, fold, may_skip=len(wanted) > 1)
    for fold in wanted:
        if run.result(fold) is None:
            raise locks.FoldBusyError(run, fold)
    if len(wanted) > 1:
        line = _score_line(run, job.manifest, wanted, job.config.keep == "best")
        log.info("%s, all folds: %s", run.name, line)


def _train_apart(run: Run, fold: Fold, job: Job, machine: hardware.Hardware) -> None:
    _train_fold(trainer_for(run, job, machine), fold, may_skip=True)


def _train_fold(trainer: FoldTrainer, fold: Fold, may_skip: bool) -> None:
    run, manifest = trainer.run, trainer.job.manifest
    try:
        with locks.locked(run, manifest, fold):
            if result := run.result(fold):
                run.check_model(fold)
                log.info("fold %s is finished, and skipped. --overwrite retrains it.", fold)
                trainer.complete(fold)
            _report(run, manifest, result or trainer.train(trainer.world.broadcast(fold)))
    except locks.FoldBusyError:
        if not may_skip:
            raise
        log.info("fold %s is being trained by another process; going on to the next.", fold)


def _report(run: Run, manifest: Manifest, result: FoldResult) -> None:
    if result.fold == FULL:
        note = " (SAMPLE data)" * manifest.sample
        log.info("%s, full model%s: saved. It has no held-out score.", run.name, note)
    else:
        line = _score_line(run, manifest, [result.fold], result.picked_on_held_out)
        epoch = f", epoch {result.epoch}" if result.epoch else ""
        log.info("%s, fold %s%s: %s", run.name, result.fold, epoch, line)
        if not isinstance(run, Replacement):
            file = run.oof(result.fold).name
            log.info("Saved: models/%s and oof/%s/%s", run.name, run.name, file)
        if result.pearson is None:
            log.warning("Pearson is undefined: the fold's labels, or its scores, are all equal.")
    if result.collapsed:
        log.warning(
            "fold %s collapsed: it gives every pair nearly the same score. Train again with a "
            "lower --learning-rate, a longer --warmup, more --epochs or another --seed.",
            result.fold,
        )


def _score_line(run: Run, manifest: Manifest, folds: list[Fold], picked: bool) -> str:
    oof = run.read_oof(folds)
    found = evaluate(oof["score"], oof["prediction"], oof["anchor"])
    return (
        f"Pearson {shown(found.pearson, found.pearson_interval)} on {found.rows:,} held-out rows"
        + " of the SAMPLE" * manifest.sample
        + ", flattered: the best epoch was picked on these rows" * picked
    )


def wanted_folds(fold: int | str, folds: list[int]) -> list[Fold]:
    choices: dict[str, list[Fold]] = {str(number): [number] for number in folds}
    choices |= {"all": list(folds), FULL: [FULL]}
    if str(fold).lower() not in choices:
        raise PhraseMatchError(f"there is no fold {fold}. Choose from: {', '.join(choices)}.")
    return choices[str(fold).lower()]
