"""Guards a run: one process to a fold, one recipe to a name, and no silent overwriting."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, changes
from phrasematch.runtime import atomic
from phrasematch.store.guard import refuse_foreign
from phrasematch.store.runs import RUN_RECORD, Fold, Manifest, Run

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
def overwriting(run: Run, manifest: Manifest, folds: list[Fold]) -> Iterator[None]:
    """Discard `folds`, or the whole run if it has another recipe, since its folds would not mix."""
    # It outlives an interruption, so that the same command resumes and does not discard again.
    marker = run.folder / f".overwriting-{digest(*folds)}"
    with run.lock():
        refuse_foreign(run.folder / RUN_RECORD, "a run")
        try:
            same = not differences(run.manifest(), manifest)
        except PhraseMatchError:
            same = False
        for busy in _busy_folds(run):
            if not same or busy in map(str, folds):
                raise FoldBusyError(run, busy)
        if not same:
            atomic.discard(run.oof_folder)
            atomic.discard(run.folder)
        elif marker.exists() and not all(run.model(fold).exists() for fold in folds):
            log.info("This command was interrupted, so --overwrite discards nothing this time.")
        else:
            for fold in folds:
                for path in run.files(fold):
                    atomic.discard(path)
        atomic.write_text(marker, " ".join(map(str, folds)))
    yield
    marker.unlink(missing_ok=True)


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
    if old.weights_digest != new.weights_digest:
        found.append("the rows have other weights")
    if old.prior_anchors != new.prior_anchors:
        found.append("the run that it starts from, or its teacher, has learnt from other anchors")
    if retitled := {code for code, _ in old.titles.items() ^ new.titles.items()}:
        found.append(f"CPC titles: {len(retitled):,} differ")
    return found


def _register(run: Run, manifest: Manifest) -> None:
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
