"""The one reader of tables: it finds the header and returns the wanted columns as text."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from phrasematch.data import formats
from phrasematch.data.formats import HEADER_SEARCH_ROWS, UNCALCULATED, Row, Sheet, cell_text
from phrasematch.data.reading import AS_IT_IS, ROLES, Reading
from phrasematch.data.text import canonical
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


def read_table(
    given: TableLike | Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    member: str = "train",
) -> Table:
    """The columns of these roles. `member` is the table to take from a zip that holds several."""
    source = Source.of(given)
    path, own, numbered = source.place, source.reading.names, source.reading.numbered
    # From each role to its column's name. A column that the user gave another role is taken.
    taken = set(map(canonical, own.values()))
    roles = [role for role in (*required, *optional) if role in own or canonical(role) not in taken]
    wanted = {role: canonical(own.get(role, role)) for role in roles}
    if lacking := [role for role in required if role not in wanted]:
        raise PhraseMatchError(f"{source}: add {lacking[0]} to --columns.")
    needed = [name for role, name in wanted.items() if role in required or role in own]
    if isinstance(path, pd.DataFrame):
        return _of_frame(path, wanted, needed, numbered)

    names = set() if numbered else set(wanted.values())
    sheets, headed = formats.read_sheets(path, names, member, source.reading), []
    for sheet in sheets:
        sheet.rows = [row for row in sheet.rows if not _is_filler(row[1])]
        if numbered and sheet.rows:  # the columns' numbers become its header
            line, cells = sheet.rows[0]
            sheet.rows.insert(0, (line, _numbers(len(cells))))
        for at, (_, cells) in enumerate(sheet.rows[:HEADER_SEARCH_ROWS]):
            if set(needed) <= set(map(canonical, cells)):
                headed.append(replace(sheet, rows=sheet.rows[at:]))
                break
    if len(headed) > 1:
        raise PhraseMatchError(
            f"{path} has {len(headed)} sheets with the columns {', '.join(needed)}. "
            "Save the one to read as a file of its own."
        )
    if not headed:
        raise _no_header(source, sheets, names, needed, required)
    return _select(headed[0], wanted, numbered)


def _no_header(
    source: Source, sheets: list[Sheet], names: set[str], needed: list[str], roles: Sequence[str]
) -> PhraseMatchError:
    rows = [row for sheet in sheets for row in sheet.rows[:HEADER_SEARCH_ROWS]]
    if not rows:
        return PhraseMatchError(f"{source} is empty. It needs the columns {', '.join(needed)}.")
    # The likeliest header: a title row fills few of its cells.
    line, cells = max(rows, key=lambda row: (formats.named(row[1], names), sum(map(bool, row[1]))))
    missing = " or ".join(name for name in needed if name not in map(canonical, cells))
    problem = f"{source}, {sheets[0].unit} {line}: no column is named {missing}"
    if source.reading.numbered:
        return MissingColumnError(
            f"{problem}, as the last is number {len(cells)}. Correct --columns, or give the "
            "--separator."
        )
    problem += f"; found {some(cells, 8)}. The header must name {', '.join(needed)}."
    if (widest := max(len(cells) for _, cells in rows)) < len(needed):
        problem += f" The file has only {widest} column(s): add the rest, or give its --separator."
    elif set(roles) <= set(ROLES):
        numbers = ",".join(f"{role}={at}" for at, role in enumerate(roles, 1))
        problem += f" Or give --columns {roles[0]}=YOUR_NAME, or with no header {numbers}."
    return MissingColumnError(problem)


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


def _select(sheet: Sheet, wanted: Mapping[str, str], numbered: bool) -> Table:
    """From a sheet whose first row is its header."""
    header_line, header = sheet.rows[0]
    names = [canonical(cell) for cell in header]
    for name in wanted.values():
        if names.count(name) > 1:
            raise PhraseMatchError(
                f"{sheet.origin}, {sheet.unit} {header_line}: two columns are named {name}. "
                "Rename or remove one."
            )
    # Files that were joined end to end repeat their header.
    body = [row for row in sheet.rows[1:] if numbered or row[1] != header]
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
