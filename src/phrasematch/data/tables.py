"""The one reader of tables: it finds the header and returns the wanted columns as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from phrasematch.data.formats import HEADER_SEARCH_ROWS, Row, Sheet, read_sheets
from phrasematch.data.text import canonical
from phrasematch.errors import MissingColumnError, PhraseMatchError, some


@dataclass
class Table:
    origin: str
    columns: dict[str, list[str]]
    lines: Sequence[object]
    """Where each row stands in the user's file or DataFrame."""
    unit: str = "line"

    def error(self, row: int, problem: str) -> PhraseMatchError:
        return PhraseMatchError(f"{self.origin}, {self.place(row)}: {problem}")

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), member: str = "train"
) -> Table:
    wanted = [*required, *optional]

    def rate(cells: Sequence[str]) -> int:
        return len(set(wanted) & set(map(canonical, cells)))

    sheets = read_sheets(path, rate, member)
    for sheet in sheets:
        sheet.rows = [row for row in sheet.rows if not _is_filler(row[1])]
    found = [(s, at) for s in sheets if (at := _header_index(s.rows, required)) is not None]
    if len(found) > 1:
        raise PhraseMatchError(
            f"{path} has {len(found)} sheets with the columns {', '.join(required)}. "
            "Save the one to read as a file of its own."
        )
    if found:
        return _select(*found[0], wanted)

    candidates = [row for sheet in sheets for row in sheet.rows[:HEADER_SEARCH_ROWS]]
    if not candidates:
        raise PhraseMatchError(f"{path} is empty. It needs the columns {', '.join(required)}.")
    line, cells = max(candidates, key=lambda row: rate(row[1]))
    missing = [name for name in required if name not in map(canonical, cells)]
    raise MissingColumnError(
        f"{path}, {sheets[0].unit} {line}: no column is named {' or '.join(missing)}; "
        f"found {some(cells, 8)}. The header must name {', '.join(required)}."
    )


def _is_filler(cells: Sequence[str]) -> bool:
    """An empty row, or the fence around a table that was pasted from a chat or a README."""
    return not "".join(cells).strip() or (len(cells) == 1 and cells[0].startswith("```"))


def _header_index(rows: list[Row], required: Sequence[str]) -> int | None:
    for index, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROWS]):
        if set(required) <= set(map(canonical, cells)):
            return index
    return None


def _select(sheet: Sheet, header_index: int, wanted: Sequence[str]) -> Table:
    header_line, header = sheet.rows[header_index]
    names = [canonical(cell) for cell in header]
    for name in wanted:
        if names.count(name) > 1:
            raise PhraseMatchError(
                f"{sheet.origin}, {sheet.unit} {header_line}: two columns are named {name}. "
                "Rename or remove one."
            )
    # Files that were joined end to end repeat their header.
    body = [row for row in sheet.rows[header_index + 1 :] if row[1] != header]
    if not body:
        raise PhraseMatchError(f"{sheet.origin} has a header and no rows. Add the rows.")
    positions = {name: names.index(name) for name in wanted if name in names}
    table = Table(sheet.origin, {}, [line for line, _ in body], sheet.unit)
    needed = max(positions.values()) + 1
    for row, (_, cells) in enumerate(body):
        if len(cells) < needed or "".join(cells[len(names) :]).strip():
            raise table.error(
                row,
                f"{len(cells)} cells, where the header has {len(names)}. Fill or remove the row, "
                "and put a cell that holds the separator in double quotes.",
            )
    table.columns = {name: [cells[at] for _, cells in body] for name, at in positions.items()}
    return table
