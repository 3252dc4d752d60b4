"""Writes that leave the old content or the new, never a part of either."""

import csv
import io
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from phrasematch.runtime.faults import write_fault

# No draft is worked on for this long, so an older one is what a killed process left.
STALE_SECONDS = 24 * 3600
# Hidden, with the name of what is written and the number of the process that writes it.
DRAFT_NAME = re.compile(r"\.([^/]+)\.\d+(-old)?\.partial")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path at which to build a file or a folder, then move it to `path`.

    The writer must raise if it fails, which `numpy.save` does not: use `write_array`.
    """
    if path.is_char_device() or path.is_fifo():
        yield path  # a pipe or a device must be written to, not replaced
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    for other in _drafts_in(path.parent):
        with suppress(OSError):  # another process may be deleting it too
            if time.time() - other.lstat().st_ctime > STALE_SECONDS:
                _delete(other)
    # In a folder of its own, which also catches the temporary files that a library puts beside it.
    room = _draft(path)
    draft = room / path.name
    try:
        with _naming(path, draft):
            room.mkdir(exist_ok=True)
            _delete(draft)  # of a killed process that had this one's number
            yield draft
            for file in draft.rglob("*") if draft.is_dir() else [draft]:
                if file.is_file() and file.stat().st_nlink == 1:  # a hard link's content is on disk
                    with file.open("r+b") as handle:
                        os.fsync(handle.fileno())
            if draft.is_dir() and path.exists():
                _swap(draft, path)
            else:
                draft.replace(path)
    finally:
        if room.exists():
            _delete(room)


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """A temporary folder on the same disk as `path`. The caller holds its lock."""
    sweep(path)
    folder = _draft(path.resolve())
    folder.mkdir()
    try:
        yield folder
    finally:
        _delete(folder)


def discard(path: Path) -> None:
    """Delete a file or folder. It is renamed first, so that half of it is never seen."""
    if path.exists():
        doomed = _draft(path, "-old")
        path.replace(doomed)
        _delete(doomed)


def sweep(path: Path) -> None:
    """Clear up after processes that were killed as they wrote `path`. The caller holds its lock."""
    if is_set_aside(path):
        _set_aside(path).replace(path)
    discard(_set_aside(path))
    for draft, name in _drafts_in(path.parent).items():
        if name == path.name:
            with suppress(OSError):  # a killed process's child may still be writing there
                _delete(draft)


def is_set_aside(path: Path) -> bool:
    """Whether a folder is just being replaced, or a kill came at that moment."""
    return not path.exists() and _set_aside(path).exists()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """A copy that costs no space where it can. Safe, as no file is ever changed in place."""
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


def copy(source: Path, target: Path) -> None:
    """Of a file or a folder, with `link_or_copy`."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=link_or_copy)
    else:
        link_or_copy(source, target)


def write_bytes(path: Path, content: bytes) -> None:
    with staged(path) as draft:
        draft.write_bytes(content)


def write_array(path: Path, array: Any) -> None:
    """As `.npy`. Given a file, numpy would ignore a failure to write its last few kilobytes."""
    import numpy as np  # the command line starts without it

    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    write_bytes(path, content.getvalue())


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with staged(path) as draft, draft.open("w", encoding="utf-8", newline="") as handle:
        plain = csv.writer(handle, lineterminator="\n")
        quoting = csv.writer(handle, lineterminator="\n", quoting=csv.QUOTE_ALL)
        plain.writerow(header)
        for row in rows:
            # Before Python 3.13 the csv module leaves a lone carriage return unquoted.
            risky = any(isinstance(cell, str) and "\r" in cell for cell in row)
            (quoting if risky else plain).writerow(row)


@contextmanager
def _naming(path: Path, draft: Path) -> Iterator[None]:
    """Raise a failed write as an OSError with the user's path, whichever library met it."""
    try:
        yield
    except Exception as error:
        if not (fault := write_fault(error)):
            raise
        named = getattr(error, "filename2", None) or getattr(error, "filename", None)
        file = Path(str(named or draft))
        if file.is_relative_to(draft):
            file = path / file.relative_to(draft)
        elif file.is_relative_to(draft.parent):
            file = path
        else:
            raise  # it names another file, such as one that was read
        raise OSError(fault, os.strerror(fault), str(file)) from None


def _swap(draft: Path, path: Path) -> None:
    """A folder cannot be renamed over another. After a kill halfway, `sweep` puts the old back."""
    discard(_set_aside(path))
    old = path.replace(_set_aside(path))
    try:
        draft.replace(path)
    except BaseException:
        old.replace(path)
        raise
    _delete(old.replace(_draft(path, "-old")))


def _set_aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.replaced")


def _drafts_in(folder: Path) -> dict[Path, str]:
    """Each with the name of what it is a draft of."""
    matches = {path: DRAFT_NAME.fullmatch(path.name) for path in folder.glob(".*.partial")}
    return {path: match[1] for path, match in matches.items() if match}


def _draft(path: Path, mark: str = "") -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}{mark}.partial")


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
