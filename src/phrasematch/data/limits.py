"""How much is read from a user. Each limit is checked before the memory for it is taken."""

from pathlib import Path

from phrasematch.errors import PhraseMatchError

# The competition's train.csv has 2 MB and 36,473 rows, and its longest phrase 98 characters.
FILE_BYTES = 1_000_000_000
CONFIG_BYTES = 1_000_000
ROWS = 20_000_000
CELLS = 200_000_000
PHRASE_LETTERS = 100_000

SPLIT = "Split it into smaller files."


def read_file(path: Path, limit: int = FILE_BYTES, remedy: str = SPLIT) -> bytes:
    size, parts = path.stat().st_size, []
    if size <= limit:
        size = 0  # counted anew, since a pipe states none
        with path.open("rb") as file:
            while size <= limit and (part := file.read(2**24)):
                parts.append(part)
                size += len(part)
    if size > limit:
        raise PhraseMatchError(f"{path} is larger than the limit of {_size(limit)}. {remedy}")
    return b"".join(parts)


def check_unpacked(size: int, origin: str) -> None:
    if size > FILE_BYTES:
        raise PhraseMatchError(
            f"{origin} unpacks to {_size(size)}, and the limit is {_size(FILE_BYTES)}. {SPLIT}"
        )


def check_shape(rows: int, cells: int, origin: str) -> None:
    if rows > ROWS:
        raise PhraseMatchError(f"{origin} has more than the limit of {ROWS:,} rows. {SPLIT}")
    if cells > CELLS:
        raise PhraseMatchError(
            f"{origin} has more than the limit of {CELLS:,} cells. Remove the unused columns."
        )


def _size(count: int) -> str:
    return f"{count / 1e6:,.0f} MB"
