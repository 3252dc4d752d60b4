"""Writes workbooks. Unlike in a CSV file, a phrase or an id in one stays text, and exact."""

import io
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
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
WRAPPED_WIDTH = 48


@dataclass(frozen=True)
class Runs:
    """A cell's text in pieces, each with whether it is bold."""

    pieces: list[tuple[str, bool]]


def write_workbook(
    path: Path, command: str, sheets: Mapping[str, pd.DataFrame], wrapped: Container[str] = ()
) -> None:
    """The sheets that are `wrapped` hold sentences, with a heading in the first column."""
    import openpyxl
    from openpyxl.utils import get_column_letter

    escaped = {title: _escaped(table, path) for title, table in sheets.items()}
    with atomic.staged(path) as draft:  # which also names a failure in openpyxl's temporary files
        book = openpyxl.Workbook(write_only=True)
        book.properties.creator = f"phrasematch {command}"
        for title, rows in escaped.items():
            sheet = book.create_sheet(title[:TITLE_LETTERS])
            sheet.freeze_panes = "B2" if title in wrapped else "A2"
            for number, name in enumerate(sheets[title].columns, 1):
                width = WRAPPED_WIDTH if title in wrapped else WIDTHS.get(name, 12)
                sheet.column_dimensions[get_column_letter(number)].width = width
            for row in rows:
                sheet.append([_cell(sheet, value, title in wrapped) for value in row])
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
        if isinstance(value, Runs):
            return Runs([(str(escape(text)), is_bold) for text, is_bold in value.pieces])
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


def _cell(sheet: Any, value: object, wrapped: bool) -> object:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.rich_text import CellRichText, TextBlock
    from openpyxl.cell.text import InlineFont
    from openpyxl.styles import Alignment

    if isinstance(value, Runs):
        value = CellRichText([TextBlock(InlineFont(b=bold), text) for text, bold in value.pieces])
    elif not isinstance(value, str):
        return value
    cell = WriteOnlyCell(sheet, value)
    cell.data_type = "s"  # openpyxl would take "=..." for a formula
    if wrapped:
        cell.alignment = Alignment(wrap_text=True, vertical="top")
    return cell
