"""The competition's answer file: `id,score` for every row, in the input's order."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from phrasematch.data.pairs import number
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic

HEADER = ["id", "score"]


def write_submission(path: Path, ids: Iterable[str], scores: Iterable[float]) -> None:
    atomic.write_csv(path, HEADER, zip(ids, (f"{score:.7f}" for score in scores), strict=True))


def read_submission(path: Path, ids: Sequence[str]) -> list[float]:
    """The scores, if Kaggle would accept the file for these ids."""
    with path.open(encoding="utf-8", newline="") as handle:
        rows = list(csv.reader(handle))
    if rows[:1] != [HEADER] or [row[:-1] for row in rows[1:]] != [[name] for name in ids]:
        raise PhraseMatchError(f"{path} does not hold id,score for each of the {len(ids):,} rows.")
    scores = [number(score) for _, score in rows[1:]]
    if not all(0 <= score <= 1 for score in scores):
        raise PhraseMatchError(f"{path} holds a score that is not a number from 0 to 1.")
    return scores
