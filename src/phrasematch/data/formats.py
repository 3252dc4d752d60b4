"""From a file of any supported kind to rows of text cells. The content decides the kind."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path, PurePosixPath
from statistics import median
from typing import Any

from phrasematch.data import limits
from phrasematch.data.reading import AS_IT_IS, Reading
from phrasematch.data.text import LINE_END, canonical, decode
from phrasematch.errors import PhraseMatchError, first_line, quoted_list

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet", ".zip")
HEADER_SEARCH_ROWS = 50
PARQUET_ROWS = 256
WORKBOOK = "xl/workbook.xml"
UNCALCULATED = "\0formula"
"""In place of a workbook's formula whose value was never stored."""
# By their first bytes. A pickle is never loaded, since that would run any code in it.
NOT_TABLES = {
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"(ccopy_reg\n|c(pandas|numpy)[\w.]*\n|\([dl]p\d+\n)": "a Python pickle",
    rb"\x93NUMPY": "a NumPy array",
    rb"ARROW1\x00": "a Feather file",
}
# A compressed one shows only by its name.
PICKLE_NAME = re.compile(r"\.(pkl|pickle|joblib)(\.(gz|bz2|xz|zst|z))?$", re.IGNORECASE)
# By the files in a zip.
NOT_TABLE_MEMBERS = {
    ".pkl": "a Python pickle",
    ".pickle": "a Python pickle",
    ".npy": "a NumPy array",
}

Row = tuple[int, tuple[str, ...]]
"""Tuples, since the garbage collector would walk a million lists again and again."""


@dataclass
class Sheet:
    origin: str
    rows: list[Row]
    unit: str = "line"


def read_content(path: Path) -> bytes:
    if path.is_dir():
        raise PhraseMatchError(f"{path} is a folder.", "Name the table in it.")
    if not path.exists():
        raise PhraseMatchError(f"{path} does not exist.", "Check the path.")
    return limits.read_file(path)


def read_sheets(path: Path, names: set[str], member: str, reading: Reading) -> list[Sheet]:
    return sheets_of(read_content(path), str(path), names, member, reading)


def named(cells: Iterable[str], names: set[str]) -> int:
    """How many of the wanted columns a row names."""
    return len(names.intersection(map(canonical, cells)))


def read_lines(path: Path, reading: Reading = AS_IT_IS) -> list[str]:
    return LINE_END.split(_text(limits.read_file(path), str(path), reading))


def zip_members(
    content: bytes, origin: str, pick: Callable[[list[str]], list[str]]
) -> dict[str, bytes]:
    """Unpack, in memory, the files that `pick` chooses by name."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # macOS adds a hidden twin of every file.
            names = [name for name in archive.namelist() if PurePosixPath(name).name[:1] != "."]
            sizes = {name: archive.getinfo(name).file_size for name in pick(names)}
            limits.check_unpacked(sum(sizes.values()), origin)
            # No further than the stated size, which a damaged archive understates.
            return {name: archive.open(name).read(size) for name, size in sizes.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise PhraseMatchError(
            f"{origin} cannot be unpacked ({first_line(error)}). Download or save it again."
        ) from None


def is_named(file_name: str, stem: str) -> bool:
    """Whether this is `train.csv`, `Train.XLSX`, `train.csv.zip` or the like."""
    name = PurePosixPath(file_name.lower()).name
    return name.split(".")[0] == stem and name.endswith(TABLE_SUFFIXES)


def sheets_of(
    content: bytes, origin: str, names: set[str], member: str, reading: Reading, depth: int = 0
) -> list[Sheet]:
    """The wanted columns' `names` pick the separator, and `member` the table in a zip."""
    if PICKLE_NAME.search(origin):
        raise _not_a_table(origin, "a Python pickle")
    if content.startswith(b"PAR1"):
        return [_parquet(content, origin)]
    if content.startswith(b"\x1f\x8b"):
        raise PhraseMatchError(f"{origin} is a gzip file.", "Unpack it first.")
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        return _workbook_without_styles(content, origin)
    if not content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return [_delimited(_text(content, origin, reading), origin, names, reading.separator)]
    # A workbook's parts are unpacked once here, so that their size is known to be bearable.
    if parts := zip_members(content, origin, lambda files: files if WORKBOOK in files else []):
        has_formulas = any(re.search(rb"<(\w+:)?f[ >]", part) for part in parts.values())
        del parts
        return _workbook(content, origin, has_formulas)

    def pick(files: list[str]) -> list[str]:
        tables = [name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
        chosen = [name for name in tables if is_named(name, member)] or tables
        for name in files:
            kind = NOT_TABLE_MEMBERS.get(PurePosixPath(name).suffix.lower())
            if kind and not tables:
                raise _not_a_table(origin, f"a zip that holds {kind}")
        if len(chosen) != 1 or depth > 1:
            raise PhraseMatchError(
                f"{origin} holds {quoted_list(tables) or 'no table'}, and not one {member}.csv. "
                "Unpack it and name the table to read."
            )
        return chosen

    [(name, inner)] = zip_members(content, origin, pick).items()
    return sheets_of(inner, f"{origin}:{name}", names, member, reading, depth + 1)


def _text(content: bytes, origin: str, reading: Reading) -> str:
    for start, kind in NOT_TABLES.items():
        if re.match(start, content):
            raise _not_a_table(origin, kind)
    rows = max(map(content.count, b"\n\r"))
    cells = max(map(content.count, b",\t;|"))
    limits.check_shape(rows, cells, origin)
    return decode(content, origin, reading.encoding)


def _not_a_table(origin: str, kind: str) -> PhraseMatchError:
    return PhraseMatchError(
        f"{origin} is {kind}, which phrasematch never loads.",
        "Save a table with named columns instead, as with `DataFrame.to_csv` or `to_parquet`. "
        "For predictions, those are id and prediction.",
    )


def _delimited(text: str, origin: str, names: set[str], separator: str) -> Sheet:
    lines = io.StringIO(text, newline="").readlines()
    first_lines = list(islice(filter(str.strip, lines), HEADER_SEARCH_ROWS)) or [""]
    separator = separator or _likeliest_separator(first_lines, names)
    # The header or, where no line names a wanted column, the first line.
    heading = max(first_lines, key=lambda line: _named_in(line, separator, names))
    header = heading if _named_in(heading, separator, names) else ""
    start = lines.index(heading) if heading else 0
    # Spaces are part of an id, unless the header shows that they follow every separator.
    spaced = f"{separator} " in header
    if spaced:
        padding = re.compile(rf'(?<=[^"]") +(?={re.escape(separator)}|\r?$)')
        lines = [padding.sub("", line) if '" ' in line else line for line in lines]
    # Many programs write TSV with no quoting, so a quote mark may be just a character.
    may_lack_quoting = separator == "\t" and '"' not in header
    try:
        list(_split(lines[: start + 1], origin, separator, spaced, quotes=True))
    except PhraseMatchError:  # a title is free text, whose quote marks follow no rule
        lines[:start] = ["\n"] * start
    try:
        rows = list(_split(lines, origin, separator, spaced, quotes=True))
        if not (may_lack_quoting and _swallows_cells(rows, lines[start:])):
            return Sheet(origin, rows)
    except PhraseMatchError:
        if not may_lack_quoting:
            raise
    return Sheet(origin, list(_split(lines, origin, separator, spaced, quotes=False)))


def _named_in(line: str, separator: str, names: set[str]) -> int:
    cells = (cell.strip('" \r\n') for cell in line.split(separator))
    return named(cells, names)


def _likeliest_separator(lines: list[str], names: set[str]) -> str:
    """Where no header decides, a tab on every line does, or else what most lines have most."""

    def evidence(mark: str) -> tuple[float, ...]:
        columns_named = max(_named_in(line, mark, names) for line in lines)
        counts = [line.count(mark) for line in lines]
        is_always_tabbed = mark == "\t" and all(counts)
        usual_count = 0 if columns_named else median(counts)
        return columns_named, is_always_tabbed, min(counts), usual_count

    return max(",\t;|", key=evidence)


def _swallows_cells(rows: list[Row], lines: list[str]) -> bool:
    """Whether quotes reach across tabs, although every line as it stands has all its cells."""
    widths = {line.count("\t") for line in lines if line.strip()}
    return len(widths) == 1 and any("\t" in cell for _, cells in rows for cell in cells)


def _split(
    lines: Sequence[str], origin: str, separator: str, spaced: bool, quotes: bool
) -> Iterator[Row]:
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    csv.field_size_limit(limits.FILE_BYTES)  # a cell may hold a patent's whole description
    reader = csv.reader(
        lines, delimiter=separator, skipinitialspace=spaced, strict=True, quoting=quoting
    )
    line = 1
    try:
        for cells in reader:
            yield line, tuple(cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise PhraseMatchError(
            f"{origin}, line {line}: a quote is left open ({error}). "
            'Put the cell in double quotes, and write a quote inside it as "".'
        ) from None


def _workbook(content: bytes, origin: str, has_formulas: bool) -> list[Sheet]:
    import openpyxl

    def pages(data_only: bool) -> Any:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
        for page in book.worksheets:
            page.reset_dimensions()  # some writers state a wrong size, which would cut rows off
        return book.worksheets

    try:
        sheets, written = [], pages(data_only=False) if has_formulas else []
        for position, page in enumerate(pages(data_only=True)):
            values = (
                _values(page, written[position]) if written else page.iter_rows(values_only=True)
            )
            sheets.append(_sheet(values, origin, page.title))
    except (PhraseMatchError, MemoryError):
        raise
    except Exception:  # openpyxl has no error class of its own, and one odd style stops it
        return _workbook_without_styles(content, origin)
    return sheets


def _workbook_without_styles(content: bytes, origin: str) -> list[Sheet]:
    """calamine also reads .xls. But it shows no formulas, and holds a whole sheet in memory."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        pages = {
            name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
        }
    except CalamineError as error:
        raise PhraseMatchError(
            f"{origin} is not a readable workbook ({first_line(error)}).",
            "Save it again as .xlsx or .csv, without a password.",
        ) from None
    return [
        _sheet(page.to_python(skip_empty_area=False), origin, name) for name, page in pages.items()
    ]


def _sheet(values: Iterable[Sequence[object]], origin: str, title: str) -> Sheet:
    rows = list(_filled(values, origin))
    width = max((len(row) for _, row in rows), default=0)
    numbered = [(number, row + ("",) * (width - len(row))) for number, row in rows]
    return Sheet(f"{origin}, sheet {title!r}", numbered, "row")


def _values(stored: Any, written: Any) -> Iterator[list[object]]:
    """openpyxl gives a page's values or its formulas. A stored empty text has the type "str"."""
    for cells, formulas in zip(stored.iter_rows(), written.iter_rows(), strict=True):
        yield [
            UNCALCULATED
            if formula.data_type == "f" and cell.value is None and cell.data_type != "str"
            else cell.value
            for cell, formula in zip(cells, formulas, strict=True)
        ]


def _filled(rows: Iterable[Sequence[object]], origin: str) -> Iterator[Row]:
    """Without the empty rows and columns that a stray format in a far corner adds."""
    from openpyxl.utils.escape import unescape

    count = width = 0
    for number, values in enumerate(rows, 1):
        cells = [unescape(cell_text(value)) for value in values]  # such as _x000D_
        while cells and not cells[-1]:
            cells.pop()
        count += bool(cells)
        width = max(width, len(cells))
        limits.check_shape(number, count * width, origin)
        if cells:
            yield number, tuple(cells)


def _parquet(content: bytes, origin: str) -> Sheet:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        about = file.metadata
        limits.check_shape(about.num_rows, about.num_rows * about.num_columns, origin)
        groups = map(about.row_group, range(about.num_row_groups))
        limits.check_unpacked(sum(group.total_byte_size for group in groups), origin)
        # A repeated text is stored once, and the stated size counts it once.
        for size in accumulate(part.nbytes for part in file.iter_batches(PARQUET_ROWS)):
            limits.check_unpacked(size, origin)
        rows = [tuple(file.schema_arrow.names)]
        for part in file.iter_batches(PARQUET_ROWS):
            columns = [map(cell_text, column.to_pylist()) for column in part.columns]
            rows += zip(*columns, strict=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise PhraseMatchError(
            f"{origin} is not readable Parquet ({first_line(error)}). Save it again."
        ) from None
    return Sheet(origin, list(enumerate(rows)), "row")


def cell_text(value: object) -> str:
    """A typed cell as it would stand in a CSV file."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return decode(value, "a cell") if isinstance(value, bytes) else str(value)
