"""Remembers which results the product wrote, to tell them from a user's files and edits.

A CSV file has no room for a checksum, so each result's stands in a hidden folder beside it.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from phrasematch.runtime import atomic

FOLDER = ".phrasematch"


def exists(path: Path) -> bool:
    return _receipt(path).exists()


def writer(path: Path) -> str | None:
    """The command that wrote this file. None if none did, or if the file has changed since."""
    try:
        lines = _receipt(path).read_text("utf-8", "replace").splitlines()
        checksum = _checksum(path)
    except OSError:
        return None
    for line in lines:
        noted_checksum, _, command = line.partition(" ")
        if noted_checksum == checksum:
            return command
    return None


@contextmanager
def staged(path: Path, command: str) -> Iterator[Path]:
    """As `atomic.staged`, for a result that the same command may later replace."""
    with atomic.staged(path) as draft:
        yield draft
        if not draft.is_file():  # a pipe or a device
            return
        lines = [f"{_checksum(draft)} {command}\n"]
        # The old file stays listed, in case a kill comes before the new one is moved in.
        if earlier_command := writer(path):
            lines.append(f"{_checksum(path)} {earlier_command}\n")
        with suppress(PermissionError):  # in a shared folder, the receipts may be another user's
            _write(_receipt(path), "".join(lines))


def _write(receipt: Path, text: str) -> None:
    with suppress(FileExistsError):
        receipt.parent.mkdir()
        (receipt.parent / ".gitignore").write_text("*\n", "utf-8")
    if receipt.parent.is_dir() and not receipt.is_symlink():
        atomic.write_text(receipt, text)


def _receipt(path: Path) -> Path:
    path = path.resolve()
    return path.parent / FOLDER / f"{path.name}.receipt"


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
