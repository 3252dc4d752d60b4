"""The one way to replace or delete finished work: build aside, then switch.

New work is built in a hidden folder while the old stays in use, and then takes its place. Only the
product's files go. A user's stay where they are or, if they are in the way, move to `kept/`.
Whoever changes a place holds its lock.
"""

import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.store.kinds import Kind

log = logging.getLogger(__name__)

KEPT = "kept"
# In the folder aside: the digest of the request that is being built there.
REQUEST = ".request"


@dataclass(frozen=True)
class Place:
    """The folder of one run, stack, export, study or index."""

    folder: Path
    kind: Kind

    @property
    def record(self) -> Path:
        return self.folder / self.kind.record

    @property
    def aside(self) -> Path:
        """Where a replacement is built, and waits if it is interrupted."""
        return self.folder.with_name(f".{self.folder.name}.replacement")

    def holds_work(self) -> bool:
        """Whether the product wrote the record. Another tool's may have the same name."""
        return self.kind.recognises(self.folder)

    def check(self, flag: str = "--name") -> None:
        """Refuse a user's or another tool's folder, which not even --overwrite may take."""
        is_taken = self.folder.is_file() or any(self.folder.glob("[!.]*"))
        if is_taken and not self.holds_work():
            raise PhraseMatchError(
                f"{self.folder} exists and is not {self.kind.description}.",
                f"Choose another {flag}, or move that away.",
            )

    def is_kept(self, is_same: Callable[[], bool], overwrite: bool, flag: str = "--name") -> bool:
        """Whether this very work is here already. Other work is refused without `overwrite`."""
        self.sweep()
        self.check(flag)
        if overwrite or not self.record.exists():
            return False
        if not is_same():
            raise PhraseMatchError(
                f"{self.folder} is {self.kind.description} with other inputs or settings.",
                f"Choose another {flag}, or replace it with --overwrite.",
            )
        return True

    @contextmanager
    def replacing(self, request: str) -> Iterator[Path]:
        """Yield the folder aside, and switch to it at the end.

        It is empty, unless the same `request` was interrupted there.
        """
        self.sweep()
        marker = self.aside / REQUEST
        if not (marker.exists() and marker.read_text("utf-8") == request):
            atomic.discard(self.aside)
            atomic.write_text(marker, request)
        yield self.aside
        parts = [path.name for path in self.aside.iterdir() if path != marker]
        self.switch(self.aside, parts)
        atomic.discard(self.aside)

    def switch(self, built: Path, parts: Sequence[str], *, keep_rest: bool = False) -> None:
        with self.switching(built, parts, keep_rest=keep_rest):
            pass

    @contextmanager
    def switching(
        self, built: Path, parts: Sequence[str], *, keep_rest: bool = False
    ) -> Iterator[None]:
        """Put these parts of the folder `built` in the place of the old work.

        With `keep_rest` they replace only their namesakes, in this order, and a part that was not
        built is deleted. The body runs when all is written and nothing is moved in yet. `built`
        stays, so that the same command can finish the switch after a kill.
        """
        ready = [part for part in parts if (built / part).exists()]
        with ExitStack() as drafts:
            if keep_rest:
                for part in reversed(ready):  # the stack moves them in from last to first
                    atomic.copy(built / part, drafts.enter_context(self.staged(part)))
            else:
                draft = drafts.enter_context(self.staged())
                draft.mkdir()
                for part in ready:
                    atomic.copy(built / part, draft / part)
            yield
            for part in parts:
                if keep_rest and part not in ready:
                    self.clear(part)

    @contextmanager
    def staged(self, part: str = "") -> Iterator[Path]:
        """Yield a path at which to build, and then switch to it. For work too quick to resume."""
        target = self.folder / part
        atomic.sweep(target)
        with atomic.staged(target) as draft:
            yield draft
            self._make_way(part, draft)
            for path in self.user_files(part):
                _carry(path, draft / path.relative_to(target))

    def clear(self, part: str = "") -> None:
        """Delete old work before new work comes, and move a user's files out of its way."""
        self._make_way(part, None)
        self.delete(part)

    def spare(self, name: str) -> None:
        """Before a file is written again: if a user has changed it, move it out of the way."""
        for path in self.user_files(name):
            self._keep(path)

    def delete(self, part: str = "") -> None:
        """Delete the product's files, and leave a user's where they are."""
        target = self.folder / part
        if target.is_symlink() or not self.user_files(part):
            atomic.discard(target)
            return
        # Records list other files, so they go last, and this can be finished after a kill.
        for path in sorted(self.own_files(part), key=self._deletion_order):
            atomic.discard(path)
            with suppress(OSError):  # a user's file is there
                os.removedirs(path.parent)

    def own_files(self, part: str = "") -> list[Path]:
        return [path for path in _leaves(self.folder / part) if self.kind.owns(self.folder, path)]

    def user_files(self, part: str = "") -> list[Path]:
        leaves = _leaves(self.folder / part)
        return [path for path in leaves if not self.kind.owns(self.folder, path)]

    def sweep(self) -> None:
        """Clear up after killed processes. An interrupted replacement stays, to be resumed."""
        atomic.sweep(self.folder)
        atomic.sweep(self.aside)

    def recover(self, lock: Callable[[], FileLock]) -> None:
        """For a reader: a kill in the instant of a switch leaves the old folder set aside."""
        if atomic.is_set_aside(self.folder):
            with lock():
                atomic.sweep(self.folder)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps `remove` away, for as long as this process needs the work. It need not exist."""
        self._locks.mkdir(parents=True, exist_ok=True)
        file = self._locks / f"user-{uuid.uuid4().hex}"
        try:
            with FileLock(file):
                yield
        finally:
            with suppress(OSError):
                file.unlink()

    def is_in_use(self) -> bool:
        return any(map(is_held, self._locks.glob("user-*")))

    @property
    def _locks(self) -> Path:
        return self.folder.parent / ".locks" / self.folder.name

    def _deletion_order(self, path: Path) -> tuple[bool, bool]:
        return path == self.record, path.suffix == ".json"

    def _make_way(self, part: str, draft: Path | None) -> None:
        """A user's file is in the way if the draft has its name, or lacks our folder around it."""
        target = self.folder / part

        def is_in_draft(path: Path) -> bool:
            return draft is not None and (draft / path.relative_to(target)).exists()

        around_ours = {folder for path in self.own_files(part) for folder in path.parents}
        ours = {folder for folder in around_ours if folder.is_relative_to(target)} - {self.folder}
        going = {folder for folder in ours if not is_in_draft(folder)}
        for path in self.user_files(part):
            has_our_name = path == target or is_in_draft(path)
            if going.intersection(path.parents) or (has_our_name and not _is_folder(path)):
                self._keep(path)

    def _keep(self, path: Path) -> None:
        first_choice = self.folder / KEPT / path.relative_to(self.folder)
        numbered = (first_choice.with_stem(f"{path.stem}-{number}") for number in count(2))
        kept = first_choice
        while os.path.lexists(kept):
            kept = next(numbered)
        kept.parent.mkdir(parents=True, exist_ok=True)
        path.rename(kept)
        log.warning("%s is yours or was edited, so it is kept as %s.", path, kept)


def is_held(lock_file: Path) -> bool:
    try:
        with FileLock(lock_file, timeout=0):
            return False
    except Timeout:
        return True


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _leaves(top: Path) -> list[Path]:
    """The files, links and empty folders under it, or itself if it is a file."""
    if not top.is_dir():
        return [top] if top.exists() else []
    leaves = []
    for path in sorted(top.iterdir()):
        inner = _leaves(path) if _is_folder(path) else []
        leaves += inner or [path]
    return leaves


def _carry(path: Path, copy: Path) -> None:
    """The original stays until the switch, so a kill cannot lose or hide it."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():
        copy.symlink_to(path.readlink())
    elif path.is_dir():
        copy.mkdir(exist_ok=True)
    else:
        atomic.link_or_copy(path, copy)
