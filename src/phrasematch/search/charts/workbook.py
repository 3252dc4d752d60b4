"""A chart as an Excel workbook: the passages, an overview, and the plain table of cells."""

import io
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.hyperlink import Hyperlink
from openpyxl.worksheet.page import PageMargins

from phrasematch.data.workbooks import CELL_LETTERS, WIDTHS
from phrasematch.search.charts.layout import NOTHING, NOTICE, Cell, Chart, Reference, writable

LINE_POINTS, ROW_POINTS = 15, 409  # the most that Excel allows a row
HEADING = "F1F3F5"
STYLES: dict[str, dict[str, Any]] = {
    "plain": {},
    "same": {"b": True},
    "guess": {"i": True, "u": "single", "color": "1D5A9E"},
    "aside": {"color": "56606A"},
}
KEY = (
    "Bold are the element's own words. Blue italics are a model's guess at the same in other words."
)
# The positions of words mean nothing in a sheet, and the passages get columns of their own.
LEFT_OUT = ["marks", "passages"]
CUT = " … [cut: a cell holds no more]"
_LINE = Side("thin", color="D3D8DD")
# Excel would read `_x0041_` as the letter A.
_LOOKS_ESCAPED = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


def chart_workbook(cells: pd.DataFrame) -> bytes:
    chart = Chart.of(cells)
    book = Workbook()
    book.properties.creator = "phrasematch chart"
    book.remove(book.worksheets[0])
    _passages(book.create_sheet("Chart"), chart)
    _overview(book.create_sheet("Overview"), chart)
    _table(book.create_sheet("Cells"), cells, chart)
    _about(book.create_sheet("About"), chart)
    for title in ("Chart", "Overview", "About"):
        _fit_rows(book[title])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _passages(sheet: Any, chart: Chart) -> None:
    _grid(sheet, chart, width=70, pages_across=(len(chart.references) + 1) // 2)
    for column, reference in enumerate(chart.references, 2):
        for row, cell in enumerate(reference.cells, 3):
            _put(sheet, row, column, _rich(_pieces(cell)), cell.verdict.colour)
    _put(sheet, len(chart.elements) + 3, 1, NOTICE)
    _put(sheet, len(chart.elements) + 3, 2, KEY)


def _overview(sheet: Any, chart: Chart) -> None:
    _grid(sheet, chart, width=19, pages_across=(len(chart.references) + 9) // 10)
    for column, reference in enumerate(chart.references, 2):
        for row, cell in enumerate(reference.cells, 3):
            target = _put(sheet, row, column, cell.verdict.name, cell.verdict.colour)
            target.hyperlink = Hyperlink(target.coordinate, location=f"Chart!{target.coordinate}")


def _grid(sheet: Any, chart: Chart, width: int, pages_across: int) -> None:
    """A row for each element and a column for each document, with headings that stay in view."""
    _put(sheet, 1, 1, "Element", HEADING).font = Font(name="Calibri", size=11, bold=True)
    _put(sheet, 2, 1, chart.title, HEADING)
    for row, element in enumerate(chart.elements, 3):
        _put(sheet, row, 1, f"{element.label} {element.element}", HEADING)
    for column, reference in enumerate(chart.references, 2):
        heading = _put(sheet, 1, column, reference.id, HEADING)
        heading.font = Font(name="Calibri", size=11, bold=True)
        heading.hyperlink = reference.link or None
        _put(sheet, 2, column, _description(reference, letters=width * 2), HEADING)
        sheet.column_dimensions[get_column_letter(column)].width = width
    sheet.column_dimensions["A"].width = 42
    sheet.freeze_panes = "B3"
    sheet.print_title_rows, sheet.print_title_cols = "1:2", "A:A"
    _fit_pages(sheet, pages_across)


def _description(reference: Reference, letters: int) -> str:
    """Short, since a tall heading that stays in view would leave no room under it."""
    title = reference.title
    title = title if len(title) <= letters else f"{title[:letters]}…"
    return "\n".join(filter(None, [title, reference.date, f"{reference.tally} answered"]))


def _table(sheet: Any, cells: pd.DataFrame, chart: Chart) -> None:
    """For sorting and filtering. The cells are in the chart's order."""
    by_document = cells.drop(columns=LEFT_OUT).groupby("id", sort=False)
    rows = [row for _, group in by_document for row in group.to_dict("records")]
    shown = [cell for reference in chart.references for cell in reference.cells]
    most = max(len(cell.passages) for cell in shown)
    header = [*rows[0], "answered", *(f"passage {place}" for place in range(1, most + 1))]
    for column, name in enumerate(header, 1):
        _put(sheet, 1, column, name, HEADING)
        width = 80 if column > len(rows[0]) + 1 else WIDTHS.get(str(name), 14)
        sheet.column_dimensions[get_column_letter(column)].width = width
    for number, (row, cell) in enumerate(zip(rows, shown, strict=True), 2):
        quotes = [f"{passage.source}: {passage.text}" for passage in cell.passages]
        for column, value in enumerate([*row.values(), cell.verdict.is_answered, *quotes], 1):
            _set(sheet.cell(number, column), value)
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = sheet.dimensions
    _fit_pages(sheet, 1)


def _about(sheet: Any, chart: Chart) -> None:
    rows = [("Chart", chart.title), *chart.facts.items()]
    rows.append(("Claim", " ".join(element.element for element in chart.elements)))
    rows += [("Warning", sentence) for sentence in chart.unread]
    rows += [("Limits", NOTICE), ("Words", KEY)]
    for row, (heading, text) in enumerate(rows, 1):
        _put(sheet, row, 1, heading, HEADING)
        _put(sheet, row, 2, text)
    for row, verdict in enumerate(chart.legend, len(rows) + 2):
        _put(sheet, row, 1, verdict.name, verdict.colour)
        _put(sheet, row, 2, verdict.meaning)
    sheet.column_dimensions["A"].width = 14
    sheet.column_dimensions["B"].width = 110
    _fit_pages(sheet, 1)


def _fit_rows(sheet: Any) -> None:
    """LibreOffice would leave each row one line high."""
    for row in sheet.iter_rows():
        heights = []
        for cell in row:
            letters = int(sheet.column_dimensions[cell.column_letter].width * 0.95)
            lines = str(cell.value or "").split("\n")
            heights.append(sum(len(textwrap.wrap(line, letters)) or 1 for line in lines))
        sheet.row_dimensions[row[0].row].height = min(LINE_POINTS * max(heights) + 3, ROW_POINTS)


def _fit_pages(sheet: Any, pages_across: int) -> None:
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    sheet.page_margins = PageMargins(left=0.4, right=0.4, top=0.5, bottom=0.5)
    sheet.page_setup.orientation = "landscape"
    sheet.page_setup.fitToWidth, sheet.page_setup.fitToHeight = pages_across, 0


def _pieces(cell: Cell) -> Iterable[tuple[str, dict[str, Any]]]:
    """The cell's text, each piece with its font."""
    heading = f"{cell.verdict.sign} {cell.verdict.name}" if cell.passages else NOTHING
    yield heading, STYLES["aside"]
    for finding in cell.findings:
        yield f"\n{finding}", STYLES["aside"]
    if cell.comment:
        yield f"\nComment: {cell.comment}", STYLES["plain"]
    for passage in cell.passages:
        yield f"\n{passage.source}: ", STYLES["aside"]
        for run in passage.runs:
            yield run.text, {"strike": True} if passage.is_rejected else STYLES[run.kind]


def _rich(pieces: Iterable[tuple[str, dict[str, Any]]]) -> CellRichText:
    blocks: list[TextBlock] = []
    room = CELL_LETTERS - len(CUT)
    for text, style in pieces:
        text = _LOOKS_ESCAPED.sub("_x005F_", text)
        if text.isspace() and blocks:  # Excel takes a block of spaces alone for damage
            blocks[-1].text += text
        else:
            font = InlineFont(rFont="Calibri", sz=11, **style)
            blocks.append(TextBlock(font, text if len(text) <= room else text[:room] + CUT))
        room -= len(text)
        if room < 0:
            break
    return CellRichText(blocks)


def _put(sheet: Any, row: int, column: int, value: object, colour: str = "FFFFFF") -> Any:
    target = sheet.cell(row, column)
    _set(target, value)
    target.alignment = Alignment(wrap_text=True, vertical="top")
    target.border = Border(_LINE, _LINE, _LINE, _LINE)
    target.fill = PatternFill("solid", fgColor=colour)
    return target


def _set(target: Any, value: Any) -> None:
    if isinstance(value, CellRichText | int | float):
        target.value = value
        return
    text = _LOOKS_ESCAPED.sub("_x005F_", writable("" if value is None else str(value)))
    target.value = text if len(text) <= CELL_LETTERS else text[: CELL_LETTERS - len(CUT)] + CUT
    target.data_type = "s"  # openpyxl would take "=..." for a formula
