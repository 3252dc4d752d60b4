"""Guards a run: one process to a fold, one recipe to a name, and no silent overwriting."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, changes
from phrasematch.runtime import atomic
from phrasematch.store.guard import refuse_foreign
from phrasematch.store.runs import FOLD_RECORD, RUN_RECORD, Fold, Manifest, Replacement, Run

log = logging.getLogger(__name__)


class FoldBusyError(PhraseMatchError):
    def __init__(self, run: Run, fold: Fold) -> None:
        super().__init__(
            f"fold {fold} of {run.name} is being trained by another process. "
            "Wait for it, or train another fold."
        )


@contextmanager
def locked(run: Run, manifest: Manifest, fold: Fold) -> Iterator[None]:
    """Hold one fold of the run. The system frees the lock if the process is killed."""
    lock = _fold_lock(run, fold)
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
        refuse_foreign(run.folder / RUN_RECORD, "a run")
        atomic.sweep(run.folder)
        atomic.sweep(draft.folder)
        mixes = _goes_on(run, manifest, folds)
        _refuse_busy(run, folds if mixes else None)
        if mixes:
            at_stake = any(run.model(fold).exists() for fold in folds)
            at_stake &= not _was_interrupted(run, folds)
        else:
            at_stake = any(run.folder.glob(f"*/{FOLD_RECORD}")) or any(run.oof_folder.glob("*.csv"))
        if at_stake or draft.folder.exists():
            target: Run = draft
            fits = _same_record(draft, run) if mixes else _has_recipe(draft, manifest)
        else:
            target, fits = run, mixes
        _refuse_busy(target, folds if fits else None)
        if not fits:
            atomic.discard(target.oof_folder)
            atomic.discard(target.folder)
            if mixes:  # a fold is tied to the very record that it was trained under
                atomic.write_bytes(draft.folder / RUN_RECORD, _record_bytes(run))
        elif _was_interrupted(target, folds):
            log.info("This command was interrupted, so --overwrite goes on where it stopped.")
        else:
            _discard_folds(target, folds)
        atomic.write_text(_marker(target, folds), " ".join(map(str, folds)))
    if target is draft:
        log.info("%s stays as it is until its replacement is finished.", run.name)
    yield target
    if target is draft:
        _replace(run, draft, folds)
        log.info("Saved: models/%s", run.name)
    _marker(run, folds).unlink(missing_ok=True)


def begun_revisions(run: Run, manifest: Manifest, replaced: list[Fold]) -> dict[str, str] | None:
    """Those of the work that this request goes on with. None if it starts afresh."""
    if not replaced:
        with suppress(PhraseMatchError):  # there is no such run yet
            # With another recipe it is about to be refused, which needs no download.
            if keeps_files(run, []) or _has_recipe(run, manifest):
                return run.manifest().revisions
        return None
    if _has_recipe(run, manifest) and _outlasts(run, replaced):
        return run.manifest().revisions
    draft = Replacement.of(run)
    return draft.manifest().revisions if _has_recipe(draft, manifest) else None


def keeps_files(run: Run, replaced: list[Fold]) -> bool:
    kept = [fold for fold in run.manifest().models if fold not in replaced]
    return any(path.exists() for fold in kept for path in run.files(fold))


def end_overwrites(run: Run) -> None:
    """One that was interrupted is over once its folds are finished, by whatever command."""
    for marker in run.folder.glob(".overwriting-*"):
        with suppress(FileNotFoundError):  # another process ended it
            folds = marker.read_text("utf-8").split()
            if folds and all(run.model(fold).exists() for fold in folds):
                marker.unlink()


def differences(old: Manifest, new: Manifest) -> list[str]:
    found = changes(old.config.recipe(), new.config.recipe())
    found += changes(old.teaching, new.teaching)
    if (old.data_digest, old.sample) != (new.data_digest, new.sample):
        was, now = (f"{m.source} ({m.rows:,} rows, digest {m.data_digest})" for m in (old, new))
        found.append(f"data: was {was}, now {now}")
    elif moved := sum(new.anchor_folds[key] != fold for key, fold in old.anchor_folds.items()):
        found.append(f"folds: {moved:,} anchors are in another fold")
    found += changes(*({"own loss": m.own_loss or "none"} for m in (old, new)))
    if old.own_loss == new.own_loss and not _same_probe(old.own_loss_probe, new.own_loss_probe):
        found.append(f"own loss: {new.own_loss} computes other values than it did")
    if old.ratings_digest and new.ratings_digest not in ("", old.ratings_digest):
        found.append("the rows have other ratings")
    for name in sorted(old.revisions.keys() & new.revisions.keys()):
        found += changes(*({f"revision of {name}": m.revisions[name]} for m in (old, new)))
    if old.weights_digest != new.weights_digest:
        found.append("the rows have other weights")
    if old.prior_anchors != new.prior_anchors:
        found.append("the run that it starts from, or its teacher, has learnt from other anchors")
    if retitled := {code for code, _ in old.titles.items() ^ new.titles.items()}:
        found.append(f"CPC titles: {len(retitled):,} differ")
    return found


def _same_probe(old: list[float], new: list[float]) -> bool:
    return not old or (len(old) == len(new) and np.allclose(old, new, rtol=1e-4, atol=1e-6))


def _has_recipe(run: Run, manifest: Manifest) -> bool:
    try:
        return not differences(run.manifest(), manifest)
    except PhraseMatchError:  # it has no record, or a damaged one
        return False


def _outlasts(run: Run, folds: list[Fold]) -> bool:
    """Whether any of its work stays when `folds` are overwritten."""
    return keeps_files(run, folds) or _was_interrupted(run, folds) or bool(_busy_folds(run))


def _goes_on(run: Run, manifest: Manifest, folds: list[Fold]) -> bool:
    """Whether the run keeps its record. An earlier release's is renewed with the last fold."""
    if not _has_recipe(run, manifest):
        return False
    return _outlasts(run, folds) or asdict(run.manifest()) == asdict(manifest)


def _marker(run: Run, folds: list[Fold]) -> Path:
    """It outlives an interruption, so that the same command resumes and does not start again."""
    return run.folder / f".overwriting-{digest(*folds)}"


def _was_interrupted(run: Run, folds: list[Fold]) -> bool:
    finished = all(run.model(fold).exists() for fold in folds)
    return _marker(run, folds).exists() and (isinstance(run, Replacement) or not finished)


def _record_bytes(run: Run) -> bytes:
    record = run.folder / RUN_RECORD
    return record.read_bytes() if record.exists() else b""


def _same_record(one: Run, other: Run) -> bool:
    return _record_bytes(one) == _record_bytes(other)


def _replace(run: Run, draft: Replacement, folds: list[Fold]) -> None:
    """The draft is copied and goes last, so the same command can finish this after a kill."""
    with run.lock():
        if not all(draft.model(fold).exists() for fold in folds):
            return  # a process that shared the work was first
        mixes = _same_record(draft, run)
        _refuse_busy(run, folds if mixes else None)
        with ExitStack() as staging:  # nothing is moved in before all is written

            def staged(path: Path) -> Path:
                atomic.sweep(path)
                return staging.enter_context(atomic.staged(path))

            # They are moved in last to first, so that predictions never come before their model.
            oof = {fold: draft.oof(fold) for fold in folds if draft.oof(fold).exists()}
            for fold, file in oof.items():
                atomic.copy(file, staged(run.oof(fold)))
            parts = [path for k in folds for path in (draft.metrics(k), draft.model(k))]
            parts = [path for path in parts if path.exists()]
            if mixes:
                for part in parts:
                    atomic.copy(part, staged(run.folder / part.name))
                kinds = (run.oof, run.checkpoint, run.soft_labels)
                outdated = [kind(fold) for fold in folds for kind in kinds]
            else:
                (folder := staged(run.folder)).mkdir()
                for part in (draft.folder / RUN_RECORD, *parts):
                    atomic.copy(part, folder / part.name)
                outdated = list(run.oof_folder.glob("[!.]*"))
            for path in outdated:
                atomic.discard(path)
        if set(draft.folder.glob(".overwriting-*")) <= {_marker(draft, folds)}:
            atomic.discard(draft.folder)
        else:  # another command is replacing other folds
            _marker(draft, folds).unlink(missing_ok=True)
            _discard_folds(draft, folds)


def _discard_folds(run: Run, folds: list[Fold]) -> None:
    for fold in folds:
        for path in run.files(fold):
            atomic.discard(path)


def _refuse_busy(run: Run, folds: list[Fold] | None) -> None:
    """None stands for every fold."""
    for busy in _busy_folds(run):
        if folds is None or busy in map(str, folds):
            raise FoldBusyError(run, busy)


def _register(run: Run, manifest: Manifest) -> None:
    atomic.sweep(run.folder)
    refuse_foreign(run.folder / RUN_RECORD, "a run")
    record = run.folder / RUN_RECORD
    has_oof = any(run.oof_folder.glob("*.csv"))
    if record.exists():
        found = differences(run.manifest(), manifest)
        if not found:
            return
        # A run that failed before it saved anything has nothing to protect.
        if has_oof or _busy_folds(run) or set(run.folder.glob("[!.]*")) != {record}:
            raise PhraseMatchError(
                f"the run {run.name} exists with other settings or data:\n  "
                + "\n  ".join(found)
                + "\nGive this one another --name, or replace all of that one with --overwrite."
            )
    elif has_oof:
        raise PhraseMatchError(
            f"{run.oof_folder} holds the predictions of an earlier run. "
            "Choose another --name, or replace them with --overwrite."
        )
    run.write_manifest(manifest)


def _busy_folds(run: Run) -> list[str]:
    busy = []
    for file in sorted(run.locks().glob("fold-*")):
        try:
            with FileLock(file, timeout=0):
                pass
        except Timeout:
            busy.append(file.name.removeprefix("fold-"))
    return busy


def _fold_lock(run: Run, fold: Fold) -> FileLock:
    return FileLock(run.locks() / f"fold-{fold}", timeout=0)
