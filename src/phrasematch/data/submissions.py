"""The competition's answer file: `id,score` for every row, in the input's order."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from phrasematch.data.pairs import number
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic

HEADER = ("id", "score")


def write_submission(
    path: Path, ids: Iterable[str], scores: Iterable[float], header: Sequence[str] = HEADER
) -> None:
    cells = (f"{score:.7f}" for score in scores)
    atomic.write_csv(path, header, zip(ids, cells, strict=True))


def read_submission(
    path: Path,
    ids: Sequence[str],
    header: Sequence[str] = HEADER,
    bounds: tuple[float, float] = (0, 1),
) -> list[float]:
    """The scores, if Kaggle would accept the file for these ids."""
    with path.open(encoding="utf-8", newline="") as handle:
        lines = list(csv.reader(handle))
    rows = lines[1:]
    has_header = lines[:1] == [list(header)]
    has_ids = [row[:-1] for row in rows] == [[row_id] for row_id in ids]
    if not (has_header and has_ids):
        raise PhraseMatchError(
            f"{path} does not hold {','.join(header)} for each of the {len(ids):,} rows."
        )
    scores = [number(score) for _, score in rows]
    lowest, highest = bounds
    if not all(lowest <= score <= highest for score in scores):
        raise PhraseMatchError(
            f"{path} holds a score that is not a number from {lowest:g} to {highest:g}."
        )
    return scores
