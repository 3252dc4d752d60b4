"""Guards a run: one process to a fold, one recipe to a name, and no silent overwriting.

Where `--overwrite` would cost finished work, it trains aside and switches at the end, as in
places.py. Otherwise it trains in place. Either way a marker names its folds until they are done,
so that the same command resumes and does not start again.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.store.kinds import PREDICTIONS, RUN, oof_names
from phrasematch.store.places import Place, is_held
from phrasematch.store.recipes import differences
from phrasematch.store.runs import FOLD_RECORD, RUN_RECORD, Fold, Manifest, Replacement, Run

log = logging.getLogger(__name__)


class FoldBusyError(PhraseMatchError):
    def __init__(self, run: Run, fold: Fold) -> None:
        super().__init__(
            f"fold {fold} of {run.name} is being trained by another process.",
            "Wait for it, or train another fold.",
        )


@contextmanager
def locked(run: Run, manifest: Manifest, fold: Fold) -> Iterator[None]:
    """Hold one fold of the run. The system frees the lock if the process is killed."""
    lock = FileLock(run.locks() / f"fold-{fold}", timeout=0)
    with run.lock():
        _register(run, manifest)
        try:
            lock.acquire()
        except Timeout:
            raise FoldBusyError(run, fold) from None
    try:
        for path in run.files(fold):
            atomic.sweep(path)
        yield
    finally:
        lock.release()


def register(run: Run, manifest: Manifest) -> None:
    """Refuse a name that is taken, before other processes are started to lock its folds."""
    with run.lock():
        _register(run, manifest)


@contextmanager
def overwriting(run: Run, manifest: Manifest, folds: list[Fold]) -> Iterator[Run]:
    """Yield the run in which to train `folds` afresh. They replace finished work only at the end.

    With another recipe the whole run is replaced, since its folds would not mix with these.
    """
    draft = Replacement.of(run)
    with run.lock():
        place = Place(run.folder, RUN)
        place.sweep()
        place.check()
        # It takes a new record, such as with a newer backbone, only if nothing of it remains.
        keeps_record = _has_recipe(run, manifest) and (
            _outlasts(run, folds) or asdict(run.manifest()) == asdict(manifest)
        )
        refuse_busy(run, folds if keeps_record else None)
        if _is_at_stake(run, folds if keeps_record else None) or draft.folder.exists():
            target: Run = draft
            reusable = _same_record(draft, run) if keeps_record else _has_recipe(draft, manifest)
        else:
            target, reusable = run, keeps_record
        refuse_busy(target, folds if reusable else None)
        if not reusable:
            with Place(target.folder, RUN).staged() as emptied:
                if keeps_record:  # a fold is tied to the very record that it was trained under
                    atomic.write_bytes(emptied / RUN_RECORD, _record_bytes(run))
                else:
                    Run(emptied).write_manifest(manifest)
            forget_stops(target)
        elif _was_interrupted(target, folds):
            log.info("This command was interrupted, so --overwrite goes on where it stopped.")
        else:
            _clear_folds(target, folds)
        atomic.write_text(_marker(target, folds), " ".join(map(str, folds)))
    if target is draft:
        log.info("%s stays as it is until its replacement is finished.", run.name)
    yield target
    if target is draft:
        _switch(run, draft, folds)
        log.info("Saved: models/%s", run.name)
    _marker(run, folds).unlink(missing_ok=True)


def kept_manifest(run: Run, replaced: list[Fold]) -> Manifest | None:
    """The record of the run, unless there is none, or no file of a fold would remain."""
    try:
        manifest = run.manifest()
    except PhraseMatchError:
        return None
    kept = [fold for fold in manifest.models if fold not in replaced]
    return manifest if any(path.exists() for fold in kept for path in run.files(fold)) else None


def begun_revisions(run: Run, manifest: Manifest, replaced: list[Fold]) -> dict[str, str] | None:
    """Those of the work that this request goes on with. None if it starts afresh."""
    if not replaced:
        # With another recipe it is about to be refused, which needs no download.
        goes_on = kept_manifest(run, []) or _has_recipe(run, manifest)
        return run.manifest().revisions if goes_on else None
    if _has_recipe(run, manifest) and _outlasts(run, replaced):
        return run.manifest().revisions
    draft = Replacement.of(run)
    return draft.manifest().revisions if _has_recipe(draft, manifest) else None


def end_overwrites(run: Run) -> None:
    """One that was interrupted is over once its folds are finished, by whatever command."""
    for marker in run.folder.glob(".overwriting-*"):
        with suppress(FileNotFoundError):  # another process ended it
            folds = marker.read_text("utf-8").split()
            if folds and all(run.model(fold).exists() for fold in folds):
                marker.unlink()


def _is_at_stake(run: Run, folds: list[Fold] | None) -> bool:
    """Whether training these folds in place would cost finished work. None is the whole run."""
    if folds is None:
        return any(run.folder.glob(f"*/{FOLD_RECORD}")) or any(run.oof_folder.glob("*.csv"))
    return any(run.model(fold).exists() for fold in folds) and not _was_interrupted(run, folds)


def _has_recipe(run: Run, manifest: Manifest) -> bool:
    try:
        return not differences(run.manifest(), manifest)
    except PhraseMatchError:  # it has no record, or a damaged one
        return False


def _outlasts(run: Run, folds: list[Fold]) -> bool:
    """Whether any of its work stays when `folds` are overwritten."""
    return bool(kept_manifest(run, folds) or _was_interrupted(run, folds) or busy_folds(run))


def _marker(run: Run, folds: list[Fold]) -> Path:
    return run.folder / f".overwriting-{digest(*folds)}"


def _was_interrupted(run: Run, folds: list[Fold]) -> bool:
    finished = all(run.model(fold).exists() for fold in folds)
    return _marker(run, folds).exists() and (isinstance(run, Replacement) or not finished)


def _record_bytes(run: Run) -> bytes:
    record = run.folder / RUN_RECORD
    return record.read_bytes() if record.exists() else b""


def _same_record(draft: Run, run: Run) -> bool:
    return _record_bytes(draft) == _record_bytes(run)


def _switch(run: Run, draft: Replacement, folds: list[Fold]) -> None:
    with run.lock():
        if not all(draft.model(fold).exists() for fold in folds):
            return  # a process that shared the work was first
        keeps_record = _same_record(draft, run)
        refuse_busy(run, folds if keeps_record else None)
        parts = [part for fold in folds for part in _parts(run, fold)]
        oof_files = [run.oof(fold).name for fold in folds]
        if not keeps_record:
            parts.append(RUN_RECORD)
            oof_files = sorted({*oof_files, *oof_names(run.oof_folder)})
        models, predictions = Place(run.folder, RUN), Place(run.oof_folder, PREDICTIONS)
        # Predictions go first and come last, so that they never stand beside another model.
        with (
            predictions.switching(draft.oof_folder, oof_files, keep_rest=True),
            models.switching(draft.folder, parts, keep_rest=keeps_record),
        ):
            for name in oof_files:
                predictions.clear(name)
        if set(draft.folder.glob(".overwriting-*")) <= {_marker(draft, folds)}:
            atomic.discard(draft.folder)
        else:  # another command is replacing other folds
            _marker(draft, folds).unlink(missing_ok=True)
            _clear_folds(draft, folds)


def _parts(run: Run, fold: Fold) -> list[str]:
    """The names of a fold's files in the run's folder."""
    paths = (run.checkpoint(fold), run.soft_labels(fold), run.metrics(fold), run.model(fold))
    return [path.name for path in paths]


def _clear_folds(run: Run, folds: list[Fold]) -> None:
    for fold in folds:
        Place(run.oof_folder, PREDICTIONS).clear(run.oof(fold).name)
        for part in _parts(run, fold):
            Place(run.folder, RUN).clear(part)


def refuse_busy(run: Run, folds: list[Fold] | None) -> None:
    """None stands for every fold."""
    for busy in busy_folds(run):
        if folds is None or busy in map(str, folds):
            raise FoldBusyError(run, busy)


def _register(run: Run, manifest: Manifest) -> None:
    atomic.sweep(run.folder)
    Place(run.folder, RUN).check()
    record = run.folder / RUN_RECORD
    has_oof = any(run.oof_folder.glob("*.csv"))
    if record.exists():
        changed = differences(run.manifest(), manifest)
        if not changed:
            return
        # A run that failed before it saved anything has nothing to protect.
        if has_oof or busy_folds(run) or set(run.folder.glob("[!.]*")) != {record}:
            raise PhraseMatchError(
                "\n  ".join([f"the run {run.name} exists with other settings or data:", *changed]),
                "Give this one another --name, or replace all of that one with --overwrite.",
            )
    elif has_oof:
        raise PhraseMatchError(
            f"{run.oof_folder} holds the predictions of an earlier run.",
            "Choose another --name, or replace them with --overwrite.",
        )
    run.write_manifest(manifest)
    forget_stops(run)


def forget_stops(run: Run) -> None:
    for file in run.locks().glob("stopped-*"):
        file.unlink(missing_ok=True)


def busy_folds(run: Run) -> list[str]:
    held = filter(is_held, sorted(run.locks().glob("fold-*")))
    return [file.name.removeprefix("fold-") for file in held]
