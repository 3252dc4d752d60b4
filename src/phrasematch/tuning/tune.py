"""From a user's request to a finished search."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from optuna.distributions import CategoricalDistribution

from phrasematch import parts
from phrasematch.config import Config, ConfigSource
from phrasematch.data.tables import TableLike
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import distributed, hardware
from phrasematch.runtime.console import as_command, console
from phrasematch.store.studies import Definition, StudyFolder, StudyRecord, TrialRecord
from phrasematch.training.extra import ExtraSources
from phrasematch.training.job import Job
from phrasematch.training.transfer import untrained
from phrasematch.training.workers import (
    WorkerTask,
    allowed_workers,
    check_workers,
    gpus,
    side_by_side,
)
from phrasematch.tuning import registry, summary
from phrasematch.tuning.command import training_command
from phrasematch.tuning.confirm import Confirmer
from phrasematch.tuning.search import Search
from phrasematch.tuning.space import Space, default_space, entries, own_choices, read_space, size
from phrasematch.tuning.storage import Storage

log = logging.getLogger(__name__)

Folds = int | str | Sequence[int]


@console()
def tune(
    trials: int,
    *,
    config: ConfigSource | None = None,
    name: str | None = None,
    fold: Folds | None = None,
    space: str | Path | None = None,
    timeout: float | None = None,
    pruning: bool = True,
    confirm: bool | Folds = False,
    seeds: int | None = None,
    workers: int | None = None,
    storage: str | None = None,
    input: TableLike | None = None,
    folds_file: TableLike | None = None,
    cpc_titles: TableLike | None = None,
    extra: ExtraSources = (),
    teacher: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Path:
    """Search until the study has `trials` finished trials, as `phrasematch tune` does.

    `settings` are held fixed, and may name parts of your own, as in `train`.
    Returns the path of best.toml, which `train` takes as `config`.
    """
    deadline = time.time() + (math.inf if timeout is None else timeout)
    for flag, value in {"trials": trials, "timeout": timeout, "seeds": seeds}.items():
        if value is not None and not value > 0:
            raise PhraseMatchError(f"--{flag} is {value}. Give a number above 0.")
    check_workers(workers)
    if distributed.launched():
        raise PhraseMatchError("tune needs no launcher. Use --workers, or --storage on each node.")
    stated = read_space(Path(space).expanduser()) if space else None
    shared = Storage.parse(storage) if storage is not None else None

    job = Job.read(config, input, folds_file, cpc_titles, settings)
    job = job.with_extra(extra, teacher)
    if job.config.member != "network":
        raise PhraseMatchError(
            f"tune searches a network's settings. Train {job.config.member} as it is."
        )
    if job.config.report_to != "none":
        raise PhraseMatchError("a search is watched with optuna-dashboard. Leave out --report-to.")

    folder = StudyFolder.named(job.default_name if name is None else name)
    with suppress(PhraseMatchError):  # there is no such study yet, or its record is damaged
        job = job.continuing(None if overwrite else folder.record().definition)
    searched = _searched(stated or default_space(job.config), list(settings))
    local_parts = parts.unshareable(job.config.recipe())
    for setting, part in own_choices(searched):
        local_parts += parts.unshareable({setting: part})
    workers = allowed_workers(workers, list(dict.fromkeys(local_parts)))
    scored = job.manifest.folds[:1] if fold is None else _folds(fold, job.manifest.folds)
    unscored = [number for number in job.manifest.folds if number not in scored]
    fresh = _fresh_folds(True if confirm is False and seeds else confirm, job, unscored)
    backbones = _backbones(job, searched)
    job = job.pinned(None if overwrite else _begun_revisions(folder), *backbones)
    _check_trainable(job, backbones, scored + fresh)
    definition = _definition(job, searched, scored, pruning)
    kept = shared or Storage.embedded(folder.database)
    search = Search(folder, definition, searched, kept, trials, deadline)

    machine = hardware.set_up(job.config.device, job.config.precision, job.config.threads)
    workers = workers or max(len(gpus(machine)), 1)
    log.info(
        "Study %s: %s, on %s.\n%s", folder.name, job.config.backbone, machine, job.describe_data()
    )
    log.info("Searching: %s.", ", ".join(searched))
    log.info("To watch it: %s", as_command(["optuna-dashboard", str(kept)]))
    with folder.place.in_use():
        search = registry.begin(search, overwrite)
        job = job.pinned(search.definition.revisions)
        record = _search(search, job, machine, workers)
        best = _conclude(search, record)
        if fresh and (obstacle := _obstacle(record, seeds or 1, deadline)):
            log.info("Nothing is confirmed, as %s.", obstacle)
        elif fresh:
            confirmer = Confirmer(folder, record.first, best, fresh, seeds or 1)
            _share(confirmer.train, min(workers, len(confirmer.untrained(job))), job, machine)
            log.info("%s", summary.confirmed(confirmer.conclude(job)))
            search.export()  # best.toml follows the confirmation
        elif best != record.first and unscored and not folder.confirmation():
            log.info(
                "To test it against trial %d on fold %d, which the search never scored, repeat "
                "this command with --confirm. Add --seeds 3 to see how much is noise.",
                record.first.number,
                unscored[0],
            )
        if record.finished >= trials:
            registry.settle(search)  # only now, or resuming a confirmation would discard its search

    chosen = folder.recommended() or best
    if chosen.number != best.number:
        message = "Trial %d lost its confirmation, so best.toml has trial %d's settings."
        log.info(message, best.number, chosen.number)
    sources = {
        "--input": input,
        "--folds-file": folds_file,
        "--cpc-titles": cpc_titles,
        "--teacher": teacher,
    }
    recipe = {**definition.settings, **chosen.params}
    log.info("To train it: %s", training_command(folder, chosen.number, recipe, sources, job))
    if missing := parts.unshareable(recipe):
        message = "Only this program has your %s. So give best.toml to `train` here, as `config`."
        log.info(message, " and ".join(missing))
    return folder.best_file


def _search(search: Search, job: Job, machine: hardware.Hardware, workers: int) -> StudyRecord:
    """Run the trials that are left. A replacement with a winner takes the old study's place."""
    finished = sum(trial.finished for trial in search.export().trials[: search.total])
    try:
        _share(search.work, min(workers, search.total - finished), job, machine)
    except KeyboardInterrupt:
        search.export()
        raise
    record = search.export()
    if record.best:
        registry.switch(search)
    return record


def _share(task: WorkerTask, workers: int, job: Job, machine: hardware.Hardware) -> None:
    if workers > 1:
        side_by_side([task] * workers, job, machine)
    else:
        task(job, machine)


def _conclude(search: Search, record: StudyRecord) -> TrialRecord:
    log.info("%s", summary.counts(record))
    done, total = record.finished, search.total
    if done < total and time.time() > search.deadline:
        log.info("The time is up after %d of %d trials. The same command goes on.", done, total)
    elif done < total:
        log.info("The space has only %d different trials, and all were tried.", size(search.space))
    if not record.best:
        aside = search.folder.replacement
        folder = aside if aside.identity() == record.identity else search.folder
        raise PhraseMatchError(
            "no trial is complete, so there is no winner.",
            f"See {folder.trials_file}; give a longer --timeout, more --trials, or settings with "
            "which `train` succeeds.",
        )
    log.info("%s", summary.winner(record))
    for name in record.definition.space:
        before = record.definition.settings[name]
        if (after := record.best.params.get(name, before)) != before:
            log.info("  %s: %s, from %s", name, after, before)
    log.info("Saved: trials.csv and best.toml in studies/%s", search.folder.name)
    return record.best


def _obstacle(record: StudyRecord, seeds: int, deadline: float) -> str | None:
    if time.time() > deadline:
        return "the time is up"
    if record.first.failed:
        return f"trial {record.first.number} failed, and cannot be compared with"
    if record.best is record.first and seeds == 1:
        return f"trial {record.first.number} is itself the winner"
    return None


def _searched(space: Space, flags: list[str]) -> Space:
    if fixed := [name for name in space if name in flags]:
        log.info("Held fixed by flags: %s.", ", ".join(fixed))
    if len(fixed) == len(space):
        raise PhraseMatchError("flags fix every setting of the space. Leave one out.")
    free = space.keys() - set(flags)
    return {name: space[name] for name in Config.model_fields if name in free}


def _folds(wanted: Folds, known: list[int]) -> list[int]:
    if str(wanted).lower() == "all":
        return known
    names = str(wanted).split(",") if isinstance(wanted, int | str) else list(map(str, wanted))
    choices = list(map(str, known))
    if not names or any(name.strip() not in choices for name in names):
        raise PhraseMatchError(
            f"there is no fold {wanted}.", f"Choose from {', '.join(choices)}, with commas."
        )
    return sorted(set(map(int, names)))


def _fresh_folds(confirm: bool | Folds, job: Job, unscored: list[int]) -> list[int]:
    if confirm is False:
        return []
    if not unscored:
        raise PhraseMatchError("no fold is left to confirm on. Give --fold fewer folds.")
    if confirm is True or str(confirm).lower() == "all":
        return unscored[:1] if confirm is True else unscored
    folds = _folds(confirm, job.manifest.folds)
    if not set(folds) <= set(unscored):
        choices = ", ".join(map(str, unscored))
        raise PhraseMatchError(f"--confirm needs folds that the search does not score: {choices}.")
    return folds


def _backbones(job: Job, space: Space) -> list[str]:
    searched = space.get("backbone")
    others = searched.choices if isinstance(searched, CategoricalDistribution) else ()
    return list(dict.fromkeys([job.config.backbone, *map(str, others)]))


def _begun_revisions(folder: StudyFolder) -> dict[str, str] | None:
    """The database has the last word. This copy spares a download of the newest weights."""
    try:
        return folder.record().definition.revisions
    except PhraseMatchError:
        return None


def _check_trainable(job: Job, backbones: list[str], folds: list[int]) -> None:
    job.check_teacher(folds)
    for fold in folds:
        if job.pairs.loc[job.pairs["fold"] == fold, "score"].nunique() == 1:
            raise PhraseMatchError(f"every score in fold {fold} is the same. Choose another fold.")
    for backbone in backbones:
        untrained(job.changed(backbone=backbone).config, job.manifest, folds[0])


def _definition(job: Job, space: Space, folds: list[int], pruning: bool) -> Definition:
    manifest = job.manifest
    rated = job.changed(rating_weight=1.0) if "rating_weight" in space else job
    choice_probes: dict[str, dict[str, list[float]]] = {}
    for setting, part in own_choices(space):
        probes = job.changed(**{setting: part}).manifest.part_probes
        choice_probes.setdefault(setting, {})[part] = probes[setting]
    return Definition(
        settings=manifest.settings,
        space=entries(space),
        folds=folds,
        pruning=pruning,
        source=manifest.source,
        sample=manifest.sample,
        data=manifest.study_digest,
        revisions=manifest.revisions,
        request=manifest.request,
        ratings_digest=rated.manifest.ratings_digest,
        part_probes=manifest.part_probes,
        choice_probes=choice_probes,
    )
