"""The one reader of tables: it finds the header and returns the wanted columns as text."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from phrasematch.data import formats
from phrasematch.data.formats import HEADER_SEARCH_ROWS, UNCALCULATED, Row, Sheet, cell_text
from phrasematch.data.reading import AS_IT_IS, ROLES, Reading, TrainingReading
from phrasematch.data.text import canonical
from phrasematch.errors import MissingColumnError, PhraseMatchError, quoted_list

TableLike = str | Path | pd.DataFrame


@dataclass(frozen=True, eq=False)
class Source:
    """A user's table, and how to read it."""

    place: Path | pd.DataFrame
    reading: Reading = AS_IT_IS
    remembered: Mapping[str, str] = field(default_factory=dict)
    """A model's names for the columns. They hold if the table has its anchor and its target."""
    content: bytes | None = field(default=None, repr=False)
    """Of a snapshot: what is read in place of the file."""

    @classmethod
    def of(cls, table: object, reading: Reading = AS_IT_IS) -> "Source":
        if isinstance(table, Source):
            return table
        if isinstance(table, pd.DataFrame):
            return cls(table, reading)
        if isinstance(table, str | os.PathLike):
            return cls(Path(table).expanduser(), reading)
        raise PhraseMatchError(
            f"expected a table's path or a DataFrame, and got {type(table).__name__}."
        )

    def snapshot(self) -> "Source":
        """The table as it is now, which later changes to its file or DataFrame do not reach."""
        if isinstance(self.place, pd.DataFrame):
            return replace(self, place=self.place.copy())
        return replace(self, content=self.content or formats.read_content(self.place))

    @property
    def group(self) -> str:
        """The column that --group names, if any."""
        return self.reading.group if isinstance(self.reading, TrainingReading) else ""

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


@dataclass(frozen=True)
class _Request:
    """The roles that are asked for, and what the user calls their columns."""

    source: Source
    required: Sequence[str]
    optional: Sequence[str]

    @property
    def stated(self) -> dict[str, str]:
        group = {"group": self.source.group} if self.source.group else {}
        return {**self.source.reading.names, **group}

    def columns(self, header: Collection[str]) -> dict[str, str]:
        """From each role to its column's name, for a table with this header."""
        names = {**self._remembered(header), **self.stated}
        # A column that has another role is taken. Any column may also be the group.
        taken = {canonical(name) for role, name in names.items() if role != "group"}
        return {
            role: canonical(names.get(role, role))
            for role in (*self.required, *self.optional)
            if role in names or canonical(role) not in taken
        }

    def needed(self, header: Collection[str]) -> list[str]:
        """The names that this header must hold."""
        columns, stated = self.columns(header), self.stated
        if lacking := [role for role in self.required if role not in columns]:
            raise PhraseMatchError(f"{self.source}: add {lacking[0]} to --columns.")
        names = [name for role, name in columns.items() if role in self.required or role in stated]
        return list(dict.fromkeys(names))

    def likely_names(self) -> set[str]:
        """Those by which a header is recognised."""
        if self.source.reading.numbered:
            return set()
        return {*self.columns(()).values(), *map(canonical, self.source.remembered.values())}

    def _remembered(self, header: Collection[str]) -> dict[str, str]:
        stated = self.stated
        names = {role: name for role, name in self.source.remembered.items() if role not in stated}
        free = set(header) - set(map(canonical, stated.values()))
        found = {role: name for role, name in names.items() if canonical(name) in free}
        lacks_a_phrase = {"anchor", "target"} & (names.keys() - found.keys())
        return {} if lacks_a_phrase else found


def read_table(
    table: TableLike | Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    member: str = "train",
) -> Table:
    """The columns of these roles. `member` is the table to take from a zip that holds several."""
    source = Source.of(table)
    request = _Request(source, required, optional)
    if isinstance(source.place, pd.DataFrame):
        return _of_frame(source.place, request)

    numbered = source.reading.numbered
    names = request.likely_names()
    content = formats.read_content(source.place) if source.content is None else source.content
    sheets = formats.sheets_of(content, str(source), names, member, source.reading)
    headed = []
    for sheet in sheets:
        sheet.rows = [row for row in sheet.rows if not is_filler(row[1])]
        if numbered and sheet.rows:  # the columns' numbers become its header
            line, cells = sheet.rows[0]
            sheet.rows.insert(0, (line, column_numbers(len(cells))))
        for position, (_, cells) in enumerate(sheet.rows[:HEADER_SEARCH_ROWS]):
            header = set(map(canonical, cells))
            if header.issuperset(request.needed(header)):
                headed.append((replace(sheet, rows=sheet.rows[position:]), header))
                break
    if not headed:
        raise _no_header(request, sheets)
    sheet, header = headed[0]
    if len(headed) > 1:
        needed = ", ".join(request.needed(header))
        raise PhraseMatchError(
            f"{source} has {len(headed)} sheets with the columns {needed}. "
            "Save the one to read as a file of its own."
        )
    return select_columns(sheet, request.columns(header), numbered)


def _no_header(request: _Request, sheets: list[Sheet]) -> PhraseMatchError:
    source, roles, names = request.source, request.required, request.likely_names()
    rows = [row for sheet in sheets for row in sheet.rows[:HEADER_SEARCH_ROWS]]
    if not rows:
        needed = request.needed(names)
        return PhraseMatchError(f"{source} is empty. It needs the columns {', '.join(needed)}.")
    # The likeliest header: a title row fills few of its cells.
    line, cells = max(rows, key=lambda row: (formats.named(row[1], names), sum(map(bool, row[1]))))
    header = set(map(canonical, cells))
    # Of the usual names and a model's, the message gives those that the header is nearer to.
    choices = request.needed(names), request.needed(header)
    needed = min(choices, key=lambda choice: len(set(choice) - header))
    missing = " or ".join(name for name in needed if name not in header)
    problem = f"{source}, {sheets[0].unit} {line}: no column is named {missing}"
    if source.reading.numbered:
        return MissingColumnError(
            f"{problem}, as the last is number {len(cells)}. Correct --columns, or give the "
            "--separator."
        )
    problem += f"; found {quoted_list(cells, 8)}. The header must name {', '.join(needed)}."
    widest = max(len(cells) for _, cells in rows)
    if missing == canonical(source.group):
        problem += " Correct --group."
    elif widest < len(needed):
        problem += f" The file has only {widest} column(s): add the rest, or give its --separator."
    elif set(roles) <= set(ROLES):
        numbers = ",".join(f"{role}={number}" for number, role in enumerate(roles, 1))
        problem += f" Or give --columns {roles[0]}=YOUR_NAME, or with no header {numbers}."
    return MissingColumnError(problem)


def _of_frame(frame: pd.DataFrame, request: _Request) -> Table:
    header = column_numbers(frame.shape[1]) if request.source.reading.numbered else frame.columns
    names = [canonical(str(name)) for name in header]
    wanted, needed = request.columns(names), request.needed(names)
    origin = "the anchors" if "anchor" in wanted else "the DataFrame"
    if "target" in wanted:
        origin = "the pairs"
    columns = {}
    for role, name in wanted.items():
        if names.count(name) == 1:
            values = frame.iloc[:, names.index(name)]
            cells = list(zip(values.tolist(), values.isna().tolist(), strict=True))
            for row, (value, _) in enumerate(cells):
                if not (isinstance(value, str) or pd.api.types.is_scalar(value)):
                    raise PhraseMatchError(
                        f"{origin}, row {frame.index[row]}: the {role} is a "
                        f"{type(value).__name__}. Give one text or number for each row."
                    )
            columns[role] = ["" if missing else cell_text(value) for value, missing in cells]
        elif name in names or name in needed:
            found = quoted_list(names, 8) or "none"
            raise MissingColumnError(
                f"the DataFrame needs one column named {name}, and has {found}."
            )
    return Table(origin, columns, [*frame.index], "row")


def column_numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, count + 1)))


def is_filler(cells: Sequence[str]) -> bool:
    """An empty row, or the fence around a table that was pasted from a chat or a README."""
    return not "".join(cells).strip() or (len(cells) == 1 and cells[0].startswith("```"))


def select_columns(sheet: Sheet, wanted: Mapping[str, str], numbered: bool) -> Table:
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
    for role, position in positions.items():
        table.columns[role] = [cells[position] for _, cells in body]
    return table


def _calculated(body: list[Row], positions: Mapping[str, int], origin: str) -> list[Row]:
    """A formula with no value is refused where it is read. Elsewhere it counts as an empty cell."""
    for line, cells in body:
        for role, position in positions.items():
            if cells[position] == UNCALCULATED:
                raise PhraseMatchError(
                    f"{origin}, row {line}: the {role} is a formula with no stored value. Open the "
                    "workbook in a spreadsheet and save it, or store the cell as text."
                )
    return [row for row in body if any(cell.strip() and cell != UNCALCULATED for cell in row[1])]
