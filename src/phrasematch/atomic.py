"""Writes that leave the old content or the new, never a part of either."""

import csv
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path at which to build a file or a new folder, then move it to `path`."""
    if path.is_char_device() or path.is_fifo():
        yield path  # a pipe or a device must be written to, not replaced
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())
        draft.replace(path)
    finally:
        _delete(draft)


def discard(path: Path) -> None:
    """Delete a file or folder. It is renamed first, so that half of it is never seen."""
    if path.exists():
        doomed = path.with_name(f".{path.name}.{os.getpid()}.partial")
        path.replace(doomed)
        _delete(doomed)


def sweep(path: Path) -> None:
    """Delete the drafts of `path` that killed processes left. The caller holds its lock."""
    for draft in path.parent.glob(f".{path.name}.*.partial"):
        _delete(draft)


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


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


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
