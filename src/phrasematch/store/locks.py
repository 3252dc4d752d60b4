"""Guards a run: one process to a fold, one recipe to a name, and no silent overwriting.

Where `--overwrite` would cost finished work, it trains in a hidden `Replacement` and moves the
folds in at the end. Otherwise it trains in place. Either way a marker names its folds until they
are done, so that the same command resumes and does not start again.
"""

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
        refuse_foreign(run.folder / RUN_RECORD, "a run")
        atomic.sweep(run.folder)
        atomic.sweep(draft.folder)
        # It takes a new record, such as with a newer backbone, only if nothing of it remains.
        keeps_record = _has_recipe(run, manifest) and (
            _outlasts(run, folds) or asdict(run.manifest()) == asdict(manifest)
        )
        refuse_busy(run, folds if keeps_record else None)
        if keeps_record:
            at_stake = any(run.model(fold).exists() for fold in folds)
            at_stake &= not _was_interrupted(run, folds)
        else:
            at_stake = any(run.folder.glob(f"*/{FOLD_RECORD}")) or any(run.oof_folder.glob("*.csv"))
        if at_stake or draft.folder.exists():
            target: Run = draft
            reusable = _same_record(draft, run) if keeps_record else _has_recipe(draft, manifest)
        else:
            target, reusable = run, keeps_record
        refuse_busy(target, folds if reusable else None)
        if not reusable:
            atomic.discard(target.oof_folder)
            atomic.discard(target.folder)
            if keeps_record:  # a fold is tied to the very record that it was trained under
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


def differences(old: Manifest, new: Manifest) -> list[str]:
    changed = changes(old.config.recipe(), new.config.recipe())
    changed += changes(old.teaching, new.teaching)
    if (old.data_digest, old.sample) != (new.data_digest, new.sample):
        was, now = (f"{m.source} ({m.rows:,} rows, digest {m.data_digest})" for m in (old, new))
        changed.append(f"data: was {was}, now {now}")
    elif moved := sum(new.anchor_folds[key] != fold for key, fold in old.anchor_folds.items()):
        changed.append(f"folds: {moved:,} anchors are in another fold")
    changed += changes(*({"own loss": m.own_loss or "none"} for m in (old, new)))
    if old.own_loss == new.own_loss and not same_probe(old.own_loss_probe, new.own_loss_probe):
        changed.append(f"own loss: {new.own_loss} computes other values than it did")
    if old.ratings_digest and new.ratings_digest not in ("", old.ratings_digest):
        changed.append("the rows have other ratings")
    for name in sorted(old.revisions.keys() & new.revisions.keys()):
        changed += changes(*({f"revision of {name}": m.revisions[name]} for m in (old, new)))
    if old.weights_digest != new.weights_digest:
        changed.append("the rows have other weights")
    if old.extra != new.extra:
        was, now = (", ".join(map(str, m.extra)) or "none" for m in (old, new))
        other = ", with other content or another teacher" if was == now else ""
        changed.append(f"extra data: was {was}, now {now}{other}")
    elif old.prior_anchors != new.prior_anchors:
        changed.append("the run that it starts from, or its teacher, has learnt from other anchors")
    if retitled := {code for code, _ in old.titles.items() ^ new.titles.items()}:
        changed.append(f"CPC titles: {len(retitled):,} differ")
    return changed


def same_probe(old: list[float], new: list[float]) -> bool:
    return not old or (len(old) == len(new) and np.allclose(old, new, rtol=1e-4, atol=1e-6))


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


def _same_record(one: Run, other: Run) -> bool:
    return _record_bytes(one) == _record_bytes(other)


def _replace(run: Run, draft: Replacement, folds: list[Fold]) -> None:
    """The draft is copied and goes last, so the same command can finish this after a kill."""
    with run.lock():
        if not all(draft.model(fold).exists() for fold in folds):
            return  # a process that shared the work was first
        keeps_record = _same_record(draft, run)
        refuse_busy(run, folds if keeps_record else None)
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
            if keeps_record:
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


def refuse_busy(run: Run, folds: list[Fold] | None) -> None:
    """None stands for every fold."""
    for busy in busy_folds(run):
        if folds is None or busy in map(str, folds):
            raise FoldBusyError(run, busy)


def _register(run: Run, manifest: Manifest) -> None:
    atomic.sweep(run.folder)
    refuse_foreign(run.folder / RUN_RECORD, "a run")
    record = run.folder / RUN_RECORD
    has_oof = any(run.oof_folder.glob("*.csv"))
    if record.exists():
        changed = differences(run.manifest(), manifest)
        if not changed:
            return
        # A run that failed before it saved anything has nothing to protect.
        if has_oof or busy_folds(run) or set(run.folder.glob("[!.]*")) != {record}:
            raise PhraseMatchError(
                f"the run {run.name} exists with other settings or data:\n  "
                + "\n  ".join(changed)
                + "\nGive this one another --name, or replace all of that one with --overwrite."
            )
    elif has_oof:
        raise PhraseMatchError(
            f"{run.oof_folder} holds the predictions of an earlier run. "
            "Choose another --name, or replace them with --overwrite."
        )
    run.write_manifest(manifest)
    forget_stops(run)


def forget_stops(run: Run) -> None:
    for file in run.locks().glob("stopped-*"):
        file.unlink(missing_ok=True)


def busy_folds(run: Run) -> list[str]:
    busy = []
    for file in sorted(run.locks().glob("fold-*")):
        try:
            with FileLock(file, timeout=0):
                pass
        except Timeout:
            busy.append(file.name.removeprefix("fold-"))
    return busy
