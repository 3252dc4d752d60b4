"""A command's --output: which formats it takes, and what it may replace."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from phrasematch.data.workbooks import write_workbook
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic, receipts

CSV_ENDINGS = (".csv", ".txt")
TABLE_ENDINGS = (*CSV_ENDINGS, ".json", ".xlsx", ".parquet")
_FORMULA = re.compile(r"[\t\r]|\s*(?!-\d+$)[-+=@]")


class OutputTakenError(PhraseMatchError):
    """The file holds something that would be lost."""


@dataclass(frozen=True)
class Output:
    """Without `overwrite`, it replaces only what the same command wrote and nobody has changed."""

    path: Path
    command: str
    overwrite: bool = False

    @classmethod
    def checked(
        cls,
        path: str | Path,
        command: str,
        overwrite: bool = False,
        *,
        endings: Sequence[str] = TABLE_ENDINGS,
        inputs: Iterable[Path | None] = (),
    ) -> Self:
        """Call it before the work. A name without an ending, such as a pipe's, is always taken."""
        output = cls(Path(path).expanduser(), command, overwrite)
        path = output.path
        if path.is_dir():
            raise PhraseMatchError(f"{path} is a folder.", "Name a file as --output.")
        if output.ending not in ("", *endings):
            raise PhraseMatchError(
                f"`{command}` cannot write {path}.", f"End --output in {' or '.join(endings)}."
            )
        for file in inputs:
            if file and file.exists() and path.is_file() and path.samefile(file):
                raise OutputTakenError(
                    f"{path} is the input, which would be lost.", "Change --output."
                )
        output.check_replaceable()
        return output

    @property
    def ending(self) -> str:
        return self.path.suffix.lower()

    def check_replaceable(self) -> None:
        """An empty file holds no work, and a pipe or a device is written to, not replaced."""
        path = self.path
        if self.overwrite or not path.is_file() or not path.stat().st_size:
            return
        if receipts.writer(path) != self.command:
            raise OutputTakenError(
                f"{path} exists and is not an earlier output of `{self.command}`, or has been "
                "changed since.",
                "Choose another --output, or replace it with --overwrite.",
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a draft to write, which then takes the file's place."""
        with receipts.staged(self.path, self.command) as draft:
            yield draft
            self.check_replaceable()  # again, as the user may have edited it during the work

    def write_text(self, text: str) -> None:
        with self.writing() as draft:
            draft.write_bytes(text.encode("utf-8"))

    def write_table(self, table: pd.DataFrame) -> None:
        """In the format that the ending names, or else as CSV that no spreadsheet runs."""
        table = table.round(7)
        with self.writing() as draft:
            if self.ending == ".xlsx":
                write_workbook(draft, self.command, {self.command: table})
            elif self.ending == ".parquet":
                draft.write_bytes(table.to_parquet(index=False))
            elif self.ending == ".json":
                atomic.write_text(draft, table.to_json(orient="records", indent=1) + "\n")
            else:
                rows = (list(map(as_plain_text, row)) for row in table.itertuples(index=False))
                atomic.write_csv(draft, list(table.columns), rows)


def as_plain_text(cell: object) -> object:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
