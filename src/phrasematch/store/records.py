"""The JSON records of stored work: each has a format's number, and a checksum against edits."""

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime import atomic

T = TypeVar("T")
REMEDY = "Copy it again, or repeat the command that made it with --overwrite."


def write_record(file: Path, version: int, content: Mapping[str, Any]) -> None:
    # As it will be read, since JSON turns numbers that are keys into text.
    plain = json.loads(json.dumps({**content, "format": version}))
    atomic.write_json(file, {"format": version, "checksum": _checksum(plain), **plain})


def read_record(file: Path, newest: int) -> dict[str, Any]:
    """A record may lack its checksum, as after an edit on purpose."""
    try:
        record = dict(json.loads(file.read_bytes()))
        version = int(record["format"])
    except PermissionError as error:
        raise unreadable(error) from None
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise _damaged(file, error) from None
    if version > newest:
        raise PhraseMatchError(
            f"{file} has format {version}, and this version reads up to format {newest}. "
            "Upgrade phrasematch."
        )
    if record.pop("checksum", None) not in (None, _checksum(record)):
        raise PhraseMatchError(
            f"{file} was edited after it was saved. Undo that or copy it again; if the edit is "
            'meant, delete the line "checksum".'
        )
    return record


def identity(file: Path) -> str | None:
    """Of a record that has been read. None if it lacks a checksum, as after an edit on purpose."""
    checksum: str | None = json.loads(file.read_bytes()).get("checksum")
    return checksum


def typed(kind: type[T], content: object, file: Path) -> T:
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        raise _damaged(file, error) from None


def file_checksums(folder: Path, record_name: str) -> dict[str, str]:
    """Of all that stands beside the record, to be kept in it as `files`."""
    files = sorted(file for file in folder.iterdir() if file.name != record_name)
    return {file.name: file_checksum(file) for file in files}


def check_files(folder: Path, record: Mapping[str, Any]) -> None:
    expected = {
        folder / Path(name).name: value for name, value in dict(record.get("files", {})).items()
    }
    for file in expected:
        if not file.is_file():
            raise PhraseMatchError(f"{file} is missing. {REMEDY}")
    with ThreadPoolExecutor() as pool:
        checksums = dict(zip(expected, pool.map(file_checksum, expected), strict=True))
    for file, checksum in checksums.items():
        if checksum != expected[file]:
            raise PhraseMatchError(f"{file} was cut short or edited after it was saved. {REMEDY}")


def unreadable(error: PermissionError) -> PhraseMatchError:
    return PhraseMatchError(f"{error.filename} may not be read. Correct its permissions.")


def _checksum(record: Mapping[str, Any]) -> str:
    return digest(json.dumps(record, sort_keys=True))


def file_checksum(file: Path) -> str:
    if file.suffix == ".json":  # git and Windows may change its line ends
        return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with file.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def _damaged(file: Path, error: Exception) -> PhraseMatchError:
    return PhraseMatchError(f"{file} is damaged ({first_line(error)}). {REMEDY}")
