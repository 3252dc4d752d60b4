"""The one reader of tables: it finds the header and returns the wanted columns as text."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phrasematch.data.formats import HEADER_SEARCH_ROWS, Row, Sheet, cell_text, read_sheets
from phrasematch.data.reading import AS_IT_IS, Reading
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
    source = Source.of(given)
    own, path = source.reading.names, source.place
    # From each role to its column's name. One that the user has named must be there.
    wanted = {role: canonical(own.get(role, role)) for role in (*required, *optional)}
    taken = set(map(canonical, own.values()))
    wanted = {role: name for role, name in wanted.items() if role in own or name not in taken}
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
        return _select(*found[0], wanted)

    candidates = [row for sheet in sheets for row in sheet.rows[:HEADER_SEARCH_ROWS]]
    if not candidates:
        raise PhraseMatchError(f"{path} is empty. It needs the columns {', '.join(required)}.")
    line, cells = max(candidates, key=lambda row: rate(row[1]))
    missing = [name for name in required if name not in map(canonical, cells)]
    raise MissingColumnError(
        f"{path}, {sheets[0].unit} {line}: no column is named {' or '.join(missing)}; "
        f"found {some(cells, 8)}. The header must name {', '.join(required)}."
        + " Or give yours with --columns, by number if there is no header: anchor=1,target=2."
        * ("target" in wanted)
    )


def _of_frame(
    frame: pd.DataFrame, wanted: Mapping[str, str], required: Sequence[str], numbered: bool
) -> Table:
    header = _numbers(frame.shape[1]) if numbered else frame.columns
    names, columns = [canonical(str(name)) for name in header], {}
    for role, name in wanted.items():
        if names.count(name) == 1:
            values = frame.iloc[:, names.index(name)]
            cells = list(zip(values.tolist(), values.isna().tolist(), strict=True))
            for at, (value, _) in enumerate(cells):
                if not (isinstance(value, str) or pd.api.types.is_scalar(value)):
                    raise PhraseMatchError(
                        f"the pairs, row {frame.index[at]}: the {role} is a "
                        f"{type(value).__name__}. Give one text or number for each row."
                    )
            columns[role] = ["" if missing else cell_text(value) for value, missing in cells]
        elif name in names or name in required:
            raise MissingColumnError(
                f"the DataFrame needs one column named {name}, and has {some(names, 8) or 'none'}."
            )
    return Table(
        "the pairs" if "target" in wanted else "the DataFrame", columns, [*frame.index], "row"
    )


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


def _select(sheet: Sheet, header_index: int, wanted: Mapping[str, str]) -> Table:
    header_line, header = sheet.rows[header_index]
    names = [canonical(cell) for cell in header]
    for name in wanted.values():
        if names.count(name) > 1:
            raise PhraseMatchError(
                f"{sheet.origin}, {sheet.unit} {header_line}: two columns are named {name}. "
                "Rename or remove one."
            )
    # Files that were joined end to end repeat their header.
    body = [row for row in sheet.rows[header_index + 1 :] if row[1] != header]
    if not body:
        raise PhraseMatchError(f"{sheet.origin} has a header and no rows. Add the rows.")
    positions = {role: names.index(name) for role, name in wanted.items() if name in names}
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
