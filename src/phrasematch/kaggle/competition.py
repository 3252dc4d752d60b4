"""A competition's test file, and the submission that its sample asks for."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phrasematch.data import sources
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, Table, read_table
from phrasematch.data.text import tidy
from phrasematch.errors import MissingColumnError, PhraseMatchError

SAMPLE = "sample_submission"
SAMPLE_NAMES = "[sS]ample*[sS]ubmission*.*"
# Kaggle's files are UTF-8, and its image may lack the library that detects other encodings.
KAGGLE_ENCODING = "utf-8"


@dataclass(frozen=True)
class SampleSubmission:
    path: Path
    header: tuple[str, str]
    ids: list[str]

    @classmethod
    def beside(cls, test: Path) -> "SampleSubmission | None":
        files = sorted(test.parent.glob(SAMPLE_NAMES))
        if zipfile.is_zipfile(test) and sources.holds(test, SAMPLE):
            files.insert(0, test)
        return cls.read(files[0]) if files else None

    @classmethod
    def read(cls, path: Path) -> "SampleSubmission":
        if _has_third_column(path):
            raise PhraseMatchError(
                f"{path} has more than two columns, and phrasematch predicts one number for each "
                "pair.",
                "It can enter only competitions that ask for an id and a number.",
            )
        id_cells, score_cells = _first_columns(path, ["id", "score"]).columns.values()
        return cls(path, (id_cells[0], score_cells[0]), id_cells[1:])


@dataclass(frozen=True)
class RowsToScore:
    path: Path
    rows: pd.DataFrame
    """Unlike `read_pairs` it takes empty phrases: nobody can mend the hidden file."""
    header: tuple[str, str]
    """Of the submission."""
    sample: SampleSubmission | None

    @classmethod
    def read(cls, path: Path, stated: Reading, trained: Reading) -> "RowsToScore":
        """`stated` are the user's flags, and `trained` is how the model's own data was read."""
        sample = SampleSubmission.beside(path)
        header = {**trained.names, **stated.renamed}.get("id", "id"), "score"
        source = Source(path, stated, remembered=trained.names)
        roles = ("anchor", "target"), ("id", "context")
        columns = read_table(source, *roles, member="test").columns
        if sample:
            header = sample.header
            columns |= _ids_under(header[0], source)
        count = len(columns["anchor"])
        ids = columns.pop("id", [str(row) for row in range(count)])
        text = {name: list(map(tidy, cells)) for name, cells in columns.items()}
        return cls(path, pd.DataFrame({"id": ids, "context": "", **text}), header, sample)

    @classmethod
    def read_on_kaggle(cls, path: Path, stated: Reading, trained: Reading) -> "RowsToScore":
        """The flags describe the rehearsal's file, and the competition's may do without them."""
        as_stated = stated.model_copy(update={"encoding": stated.encoding or KAGGLE_ENCODING})
        readings = [as_stated, Reading(encoding=KAGGLE_ENCODING)]
        if stated.numbered:  # numbers fit any table, and would make a row of its header
            readings.reverse()
        for reading in readings:
            try:
                return cls.read(path, reading, trained)
            except PhraseMatchError:
                continue
        return cls.read(path, stated, trained)

    @property
    def files(self) -> set[Path]:
        return {self.path, self.sample.path} if self.sample else {self.path}

    @property
    def is_scored(self) -> "pd.Series[bool]":
        return (self.rows["anchor"] != "") & (self.rows["target"] != "")

    @property
    def pairs(self) -> pd.DataFrame:
        return self.rows[self.is_scored].reset_index(drop=True)


def _ids_under(name: str, source: Source) -> dict[str, list[str]]:
    """The sample says which column holds the ids, unless the user does."""
    if source.reading.numbered or "id" in source.reading.names:
        return {}
    reading = source.reading.model_copy(update={"columns": f"id={name}"})
    try:
        return read_table(Source(source.place, reading), ("id",), member="test").columns
    except MissingColumnError:
        return {}


def _first_columns(path: Path, roles: list[str]) -> Table:
    """With the header as the first row."""
    numbers = ",".join(f"{role}={number}" for number, role in enumerate(roles, 1))
    source = Source(path, Reading(columns=numbers, encoding=KAGGLE_ENCODING))
    return read_table(source, roles, member=SAMPLE)


def _has_third_column(path: Path) -> bool:
    try:
        _first_columns(path, ["id", "score", "text"])
    except MissingColumnError:
        return False
    return True
