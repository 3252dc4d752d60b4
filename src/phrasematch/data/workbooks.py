"""Writes workbooks. Unlike in a CSV file, a phrase or an id in one stays text, and exact."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.runtime import atomic

SHEET_ROWS, TITLE_LETTERS, CELL_LETTERS = 1_048_576, 31, 32_767
# What XML cannot hold is written as _x0001_, and so is the start of text that looks like that.
_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
WIDTHS = {"id": 20, "query_id": 20, "anchor": 32, "target": 40}
WIDTHS |= {"rows_digest": 20, "name": 24, "backbone": 44, "notes": 40}  # the report's
WIDTHS |= {"title": 40, "element": 60, "sentence": 80, "matches": 40, "missing": 30}


def write_workbook(path: Path, command: str, sheets: Mapping[str, pd.DataFrame]) -> None:
    import openpyxl
    from openpyxl.utils import get_column_letter

    escaped = {title: _escaped(table, path) for title, table in sheets.items()}
    with atomic.staged(path) as draft:  # which also names a failure in openpyxl's temporary files
        book = openpyxl.Workbook(write_only=True)
        book.properties.creator = f"phrasematch {command}"
        for title, rows in escaped.items():
            sheet = book.create_sheet(title[:TITLE_LETTERS])
            sheet.freeze_panes = "A2"
            for number, name in enumerate(sheets[title].columns, 1):
                width = WIDTHS.get(name, 12)
                sheet.column_dimensions[get_column_letter(number)].width = width
            for row in rows:
                sheet.append([_cell(sheet, value) for value in row])
        content = io.BytesIO()  # openpyxl ends untidily if the disk is full
        book.save(content)
        draft.write_bytes(content.getvalue())


def _escaped(table: pd.DataFrame, path: Path) -> list[list[object]]:
    """The header and the rows, if a sheet can hold them whole."""
    if len(table) >= SHEET_ROWS:
        raise PhraseMatchError(
            f"{path.name}: {len(table):,} rows do not fit a sheet. Give --output another suffix."
        )

    def escape(value: Any) -> object:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        text = _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(text) > CELL_LETTERS:
            raise PhraseMatchError(
                f"{path.name}: {quoted(value)} is longer than a cell, which holds "
                f"{CELL_LETTERS:,} characters. Give --output another suffix."
            )
        return text

    rows = [tuple(table.columns), *table.itertuples(index=False)]
    return [list(map(escape, row)) for row in rows]


def _cell(sheet: Any, value: object) -> object:
    from openpyxl.cell import WriteOnlyCell

    if not isinstance(value, str):
        return value
    cell = WriteOnlyCell(sheet, value)
    cell.data_type = "s"  # openpyxl would take "=..." for a formula
    return cell
