"""The one reader of tables: it finds the header and returns the wanted columns as text."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phrasematch.data.formats import (
    HEADER_SEARCH_ROWS,
    UNCALCULATED,
    Row,
    Sheet,
    cell_text,
    read_lines,
    read_sheets,
)
from phrasematch.data.reading import AS_IT_IS, ROLES, Reading
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import MissingColumnError, PhraseMatchError, some

TableLike = str | Path | pd.DataFrame


@dataclass(frozen=True, eq=False)
class Source:
    """A user's table, and how to read it."""

    place: Path | pd.DataFrame
    reading: Reading = AS_IT_IS

    @classmethod
    def of(cls, given: object, reading: Reading = AS_IT_IS) -> "Source":
        if isinstance(given, Source):
            return given
        if isinstance(given, pd.DataFrame):
            return cls(given, reading)
        if isinstance(given, str | os.PathLike):
            return cls(Path(given).expanduser(), reading)
        raise PhraseMatchError(
            f"expected a table's path or a DataFrame, and got {type(given).__name__}."
        )

    @property
    def path(self) -> Path | None:
        return self.place if isinstance(self.place, Path) else None

    def __str__(self) -> str:
        return str(self.path or "the DataFrame")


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


def read_list(source: Source, names: Sequence[str]) -> Table | None:
    """A text file with a phrase on each line, as the column `names[0]`. None if it is a table.

    Any of the `names` in a header stands for that column.
    """
    path, reading = source.path, source.reading
    if not (path and path.is_file() and path.suffix.lower() in (".txt", "")):
        return None
    if reading.names or reading.separator:
        return None
    lines = read_lines(path, reading)
    filled = {number: line for number, line in enumerate(lines, 1) if tidy(line)}
    if not filled:
        raise PhraseMatchError(f"{path} is empty. Write a phrase on each line.")
    texts = list(filled.values())
    if canonical(texts[0]).strip('"') == names[0]:  # with one column, no comma parts a phrase
        return read_table(Source(path, reading.model_copy(update={"separator": "\t"})), names[:1])
    if _has_header(texts, names):
        return None
    tabbed = [number for number, line in filled.items() if "\t" in line.strip()]
    if len(tabbed) > len(filled) / 2:
        raise PhraseMatchError(
            f"{path}, line {tabbed[0]}: a tab parts this line into columns, and no header names "
            f"{names[0]}. Say which is which, such as --columns id=1,{names[0]}=2, or by the names "
            "in your header."
        )
    return Table(str(path), {names[0]: texts}, list(filled))


def _has_header(lines: list[str], names: Sequence[str]) -> bool:
    """Two known names make a header. One, as in `target, sputtering`, may be part of a phrase."""
    for at, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
        for mark in ",;|\t":
            cells = {canonical(cell).strip('"') for cell in line.split(mark)}
            if len(cells) < 2 or not cells & {*names}:
                continue
            known = cells & {*ROLES, *names}
            if len(known) > 1 and (at == 0 or cells & {"id", "context"}):
                return True
            if at == 0 and f"{mark} " not in line and all(mark in other for other in lines):
                return True
    return False


def read_table(
    given: TableLike | Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    member: str = "train",
) -> Table:
    source = Source.of(given)
    own, path = source.reading.names, source.place
    # From each role to its column's name. One that the user has named must be there.
    wanted = {role: canonical(own.get(role, role)) for role in (*required, *optional)}
    taken = set(map(canonical, own.values()))
    wanted = {role: name for role, name in wanted.items() if role in own or name not in taken}
    roles = required
    if lacking := [role for role in required if role not in wanted]:
        raise PhraseMatchError(f"{source}: add {lacking[0]} to --columns.")
    required = [name for role, name in wanted.items() if role in required or role in own]
    if isinstance(path, pd.DataFrame):
        return _of_frame(path, wanted, required, source.reading.numbered)

    def rate(cells: Sequence[str]) -> int:
        return 0 if source.reading.numbered else len({*wanted.values()} & {*map(canonical, cells)})

    sheets = read_sheets(path, rate, member, source.reading)
    for sheet in sheets:
        sheet.rows = [row for row in sheet.rows if not _is_filler(row[1])]
        if source.reading.numbered and sheet.rows:  # the columns' numbers become its header
            line, cells = sheet.rows[0]
            sheet.rows.insert(0, (line, _numbers(len(cells))))
    found = [(s, at) for s in sheets if (at := _header_index(s.rows, required)) is not None]
    if len(found) > 1:
        raise PhraseMatchError(
            f"{path} has {len(found)} sheets with the columns {', '.join(required)}. "
            "Save the one to read as a file of its own."
        )
    if found:
        return _select(*found[0], wanted, source.reading.numbered)

    candidates = [row for sheet in sheets for row in sheet.rows[:HEADER_SEARCH_ROWS]]
    if not candidates:
        raise PhraseMatchError(f"{path} is empty. It needs the columns {', '.join(required)}.")
    if source.reading.numbered:
        line, cells = candidates[0]
        absent = [name for name in required if name not in cells]
        raise MissingColumnError(
            f"{path}, {sheets[0].unit} {line}: no column is named {' or '.join(absent)}, as the "
            f"last is number {len(cells)}. Correct --columns, or give the --separator."
        )
    # The likeliest header: a title row fills few of its cells.
    line, cells = max(candidates, key=lambda row: (rate(row[1]), sum(map(bool, row[1]))))
    missing = [name for name in required if name not in map(canonical, cells)]
    widest = max(len(row[1]) for row in candidates)
    advice = ""
    if widest < len(required):
        advice = f" The file has only {widest} column(s): add the rest, or give its --separator."
    elif {*roles} <= {*ROLES}:
        numbers = ",".join(f"{role}={at}" for at, role in enumerate(roles, 1))
        advice = f" Or give yours with --columns, by number if there is no header: {numbers}."
    raise MissingColumnError(
        f"{path}, {sheets[0].unit} {line}: no column is named {' or '.join(missing)}; "
        f"found {some(cells, 8)}. The header must name {', '.join(required)}.{advice}"
    )


def _of_frame(
    frame: pd.DataFrame, wanted: Mapping[str, str], required: Sequence[str], numbered: bool
) -> Table:
    origin = "the anchors" if "anchor" in wanted else "the DataFrame"
    if "target" in wanted:
        origin = "the pairs"
    header = _numbers(frame.shape[1]) if numbered else frame.columns
    names, columns = [canonical(str(name)) for name in header], {}
    for role, name in wanted.items():
        if names.count(name) == 1:
            values = frame.iloc[:, names.index(name)]
            cells = list(zip(values.tolist(), values.isna().tolist(), strict=True))
            for at, (value, _) in enumerate(cells):
                if not (isinstance(value, str) or pd.api.types.is_scalar(value)):
                    raise PhraseMatchError(
                        f"{origin}, row {frame.index[at]}: the {role} is a "
                        f"{type(value).__name__}. Give one text or number for each row."
                    )
            columns[role] = ["" if missing else cell_text(value) for value, missing in cells]
        elif name in names or name in required:
            raise MissingColumnError(
                f"the DataFrame needs one column named {name}, and has {some(names, 8) or 'none'}."
            )
    return Table(origin, columns, [*frame.index], "row")


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, count + 1)))


def _is_filler(cells: Sequence[str]) -> bool:
    """An empty row, or the fence around a table that was pasted from a chat or a README."""
    return not "".join(cells).strip() or (len(cells) == 1 and cells[0].startswith("```"))


def _header_index(rows: list[Row], required: Sequence[str]) -> int | None:
    for index, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROWS]):
        if set(required) <= set(map(canonical, cells)):
            return index
    return None


def _select(sheet: Sheet, header_index: int, wanted: Mapping[str, str], numbered: bool) -> Table:
    header_line, header = sheet.rows[header_index]
    names = [canonical(cell) for cell in header]
    for name in wanted.values():
        if names.count(name) > 1:
            raise PhraseMatchError(
                f"{sheet.origin}, {sheet.unit} {header_line}: two columns are named {name}. "
                "Rename or remove one."
            )
    # Files that were joined end to end repeat their header.
    body = [row for row in sheet.rows[header_index + 1 :] if numbered or row[1] != header]
    if not body:
        raise PhraseMatchError(f"{sheet.origin} has a header and no rows. Add the rows.")
    positions = {role: names.index(name) for role, name in wanted.items() if name in names}
    if sheet.unit == "row":
        body = _calculated(body, positions, sheet.origin)
    table = Table(sheet.origin, {}, [line for line, _ in body], sheet.unit)
    needed = max(positions.values()) + 1
    if numbered and needed == 1:  # or a list that begins `valve, ball` would lose the `ball`
        needed = len(names)
    for row, (_, cells) in enumerate(body):
        if len(cells) < needed or "".join(cells[len(names) :]).strip():
            raise table.error(
                row,
                f"{len(cells)} cells, where {sheet.unit} {header_line} has {len(names)}. Fill or "
                "remove the row, and put a cell that holds the separator in double quotes.",
            )
    table.columns = {name: [cells[at] for _, cells in body] for name, at in positions.items()}
    return table


def _calculated(body: list[Row], positions: Mapping[str, int], origin: str) -> list[Row]:
    """A formula with no value is refused where it is read. Elsewhere it counts as an empty cell."""
    for line, cells in body:
        for role, at in positions.items():
            if cells[at] == UNCALCULATED:
                raise PhraseMatchError(
                    f"{origin}, row {line}: the {role} is a formula with no stored value. Open the "
                    "workbook in a spreadsheet and save it, or store the cell as text."
                )
    return [row for row in body if any(cell.strip() and cell != UNCALCULATED for cell in row[1])]
