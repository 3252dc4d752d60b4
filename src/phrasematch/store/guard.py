"""Callers are moving to places.py."""

from collections.abc import Callable
from pathlib import Path

from phrasematch.errors import PhraseMatchError


def refuse_foreign(record: Path, kind: str, flag: str = "--name") -> None:
    """A folder without that record, such as a backbone's, which not even --overwrite may touch."""
    folder = record.parent
    if folder.is_file() or (any(folder.glob("[!.]*")) and not record.exists()):
        raise PhraseMatchError(f"{folder} exists and is not {kind}. Choose another {flag}.")


def is_kept(
    record: Path, kind: str, same: Callable[[], bool], overwrite: bool, flag: str = "--name"
) -> bool:
    """Whether this very work is there already. `same` says if the record is of this request."""
    refuse_foreign(record, kind, flag)
    if overwrite or not record.exists():
        return False
    if not same():
        raise PhraseMatchError(
            f"{record.parent} is {kind} with other inputs or settings. Choose another {flag}, or "
            "replace it with --overwrite."
        )
    return True
