"""The held-out rows as a workbook. Unlike in a CSV file, a phrase or an id in it stays text."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import openpyxl
from openpyxl.cell import WriteOnlyCell

from phrasematch.errors import PhraseMatchError
from phrasematch.report.subjects import Subject, worst
from phrasematch.runtime import atomic

SHEET_ROWS, TITLE_LETTERS = 1_048_576, 31
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
SUMMARY = ("name", "backbone", "layout", "pearson", "notes", "rows", "rows_digest")
WIDTHS = {
    "id": 20,
    "rows_digest": 20,
    "anchor": 32,
    "target": 40,
    "name": 24,
    "backbone": 44,
    "notes": 40,
}
# As the last editor, whom a spreadsheet replaces when a person saves the file.
UNEDITED = "phrasematch report"


def is_own_workbook(path: Path) -> bool:
    """False once a person has saved it, since it may then hold their notes."""
    try:
        about = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True).properties
    except Exception:  # openpyxl has no error class of its own for another kind of file
        return False
    return bool(about.lastModifiedBy == UNEDITED)


def write_workbook(path: Path, subjects: Sequence[Subject]) -> None:
    if not subjects:
        raise PhraseMatchError("a workbook holds runs and stacks. For a study, see its trials.csv.")
    if large := [
        one.name for one in subjects if one.oof is not None and len(one.oof) >= SHEET_ROWS
    ]:
        raise PhraseMatchError(f"{large[0]} has more rows than a sheet holds. Use the HTML page.")
    book = openpyxl.Workbook(write_only=True)
    book.properties.creator = book.properties.lastModifiedBy = UNEDITED

    def add(title: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
        sheet = book.create_sheet(title[:TITLE_LETTERS])
        sheet.freeze_panes = "A2"
        for letter, name in zip("ABCDEFGH", header, strict=False):
            sheet.column_dimensions[letter].width = WIDTHS.get(name, 12)

        def cell(value: object) -> object:
            if not isinstance(value, str):
                return value
            text = WriteOnlyCell(sheet, NOT_IN_XML.sub(" ", value))
            text.data_type = "s"  # openpyxl would take "=..." for a formula
            return text

        sheet.append(header)
        for row in rows:
            sheet.append(list(map(cell, row)))

    add("summary", SUMMARY, ([one.facts[name] for name in SUMMARY] for one in subjects))
    for number, one in enumerate(subjects, 1):
        if one.oof is not None:
            rows = worst(one.oof, len(one.oof))
            add(f"{number} {one.name}", list(rows.columns), rows.itertuples(index=False))
    book.save(content := io.BytesIO())  # openpyxl ends untidily if the disk is full
    with atomic.staged(path) as draft:
        draft.write_bytes(content.getvalue())
