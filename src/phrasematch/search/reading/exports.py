"""Reads the documents of a patent database's export, or of a folder of text files."""

import logging
import re
from collections.abc import Iterable
from datetime import date
from itertools import chain
from pathlib import Path

import pandas as pd

from phrasematch.data.formats import HEADER_SEARCH_ROWS, read_lines, read_sheets
from phrasematch.data.tables import Source, Table, read_table
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import PhraseMatchError, quoted, quoted_list

log = logging.getLogger(__name__)

SAMPLE = Path(__file__).with_name("sample.csv")
FIELDS = ("title", "abstract", "claims", "description")
# What Google Patents, Lens, Espacenet and PatentsView call each column. The first that a file has
# is used.
COLUMNS = {
    "id": ("display key", "publication number", "patent_id", "patent_number", "id"),
    "title": ("title", "patent_title"),
    "abstract": ("abstract", "patent_abstract"),
    "claims": ("claims", "claim_text"),
    "description": ("description",),
    "date": ("publication date", "patent_date", "date"),
    "cpc": ("cpc", "cpc classifications", "cpc_group", "cpc_subgroup_id"),
    "ipc": ("ipc", "ipcr classifications"),
    "link": ("result link", "url", "link"),
}
_CLASS = re.compile(r"\b[A-HY]\d\d(?:[A-Z](?: *\d+ */ *\d+)?)?")
_DATE = re.compile(
    r"\b(?P<year>\d{4})[-/.]?(?P<month>\d\d?)[-/.]?(?P<day>\d\d?)(?!\d)"
    r"|\b(?P<first>\d\d?)(?P<mark>[./])(?P<second>\d\d?)[./](?P<last>\d{4})\b"
)


def export_columns(source: Source) -> dict[str, str] | None:
    """From each role to the file's column. None unless there are an id and a text."""
    stated = source.reading.names
    if source.reading.numbered:
        return stated if "id" in stated and stated.keys() & set(FIELDS) else None
    taken = set(map(canonical, stated.values()))
    if isinstance(source.place, pd.DataFrame):
        headers = [tuple(map(str, source.place.columns))]
    else:
        known = taken.union(*COLUMNS.values())
        sheets = read_sheets(source.place, known, "export", source.reading)
        headers = [cells for sheet in sheets for _, cells in sheet.rows[:HEADER_SEARCH_ROWS]]
    for header in headers:
        spelled = {canonical(cell): tidy(cell) for cell in header}
        if not taken <= spelled.keys():
            continue
        columns = {}
        for role, names in COLUMNS.items():
            present = [spelled[name] for name in names if name in spelled and name not in taken]
            if role in stated or present:
                columns[role] = stated.get(role) or present[0]
        if "id" in columns and columns.keys() & set(FIELDS):
            return columns
    return None


def read_export(source: Source, columns: dict[str, str]) -> pd.DataFrame:
    """A row for each document: id, the `FIELDS`, date, classes and link."""
    if "id" not in columns or not columns.keys() & set(FIELDS):
        raise PhraseMatchError(
            f"{source}: --columns must name the id and a text as the header spells them, such as "
            "id=Number,abstract=Summary."
        )
    listed = ",".join(f"{role}={name}" for role, name in columns.items())
    reading = source.reading.model_copy(update={"columns": listed})
    table = read_table(Source(source.place, reading), list(columns), member="export")
    cells = {role: table.columns.get(role, [""] * len(table.lines)) for role in COLUMNS}
    # Espacenet lists all of an application's publications in one cell.
    ids = [tidy(re.split(r"\n|;;", cell.strip())[0]) for cell in cells["id"]]
    if "" in ids:
        raise table.error(ids.index(""), "the id is empty. Fill it in or remove the row.")
    rows = pd.DataFrame({"id": ids, **{field: cells[field] for field in FIELDS}}).assign(
        date=_dates(table, cells["date"]),
        classes=list(map(_classes, cells["cpc"], cells["ipc"])),
        link=[tidy(cell) for cell in cells["link"]],
    )
    # PatentsView has a row for each claim, or for each class.
    merging = dict.fromkeys(FIELDS, lambda texts: "\n\n".join(_distinct(texts)))
    merging["classes"] = lambda cells: " ".join(_distinct(" ".join(cells).split()))
    keys = rows["id"].map(number_key).rename("key")
    if keys.duplicated().any():
        firsts = dict.fromkeys(("id", "date", "link"), "first")
        rows = rows.groupby(keys, sort=False).agg({**firsts, **merging})
    used = ", ".join(f"{role}={name}" for role, name in columns.items())
    log.info("Read %s documents, from the columns %s.", f"{len(rows):,}", used)
    if list(columns.keys() & set(FIELDS)) == ["title"]:
        log.warning("%s has no abstracts or claims, so only the titles can be searched.", source)
    return _with_text(rows, str(source))


def read_folder(source: Source) -> pd.DataFrame:
    """Each text file is a document, whose id is its name. A short first line is its title."""
    folder, rows, skipped = Path(str(source)), [], []
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder)
        if not file.is_file() or any(part.startswith(".") for part in name.parts):
            continue
        if file.suffix.lower() != ".txt":
            skipped.append(name.as_posix())
            continue
        text = "\n".join(read_lines(file, source.reading)).strip()
        title, _, rest = text.partition("\n")
        # A line that is only wrapped goes on in lower case.
        if len(title) > 200 or not rest or rest[0].islower():
            title, rest = "", text
        rows.append({"id": name.with_suffix("").as_posix(), "title": title, "description": rest})
    if not rows:
        raise PhraseMatchError(
            f"{folder} has no .txt files. Save each document as one, or name an export's file."
        )
    if skipped:
        log.warning("only .txt files are read, which leaves out %s.", quoted_list(skipped))
    log.info("Read %s documents.", f"{len(rows):,}")
    empty = dict.fromkeys(("abstract", "claims", "date", "classes", "link"), "")
    return _with_text(pd.DataFrame(rows).assign(**empty), str(folder))


def number_key(number: str) -> str:
    """`US-1234567-B2` and `US 1,234,567 B2` are one publication. Other ids stay as they are."""
    bare = re.sub(r"[-\s,/]", "", number).upper()
    return bare if re.fullmatch(r"[A-Z]{0,4}\d{5,}(?:[A-Z]\d?)?", bare) else number


def _with_text(rows: pd.DataFrame, origin: str) -> pd.DataFrame:
    texts = ["".join(fields) for fields in rows[list(FIELDS)].itertuples(index=False)]
    worded = pd.Series([any(map(str.isalpha, text)) for text in texts], rows.index)
    if not worded.any():
        raise PhraseMatchError(f"no document of {origin} has any text. Export the abstracts too.")
    if not worded.all():
        log.warning("left out, for want of any text: %s.", quoted_list(rows.loc[~worded, "id"]))
    return rows[worded].reset_index(drop=True)


def _distinct(texts: Iterable[str]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text]


def _classes(cpc: str, ipc: str) -> str:
    codes = _CLASS.findall(cpc.upper()) or _CLASS.findall(ipc.upper())
    return " ".join(_distinct(code.replace(" ", "") for code in codes))


def _dates(table: Table, cells: list[str]) -> list[str]:
    """Each cell's earliest, as 2015-04-23. A spreadsheet may have saved them with slashes."""
    matches = [list(_DATE.finditer(cell)) for cell in cells]
    slashed = [match for match in chain.from_iterable(matches) if match["mark"] == "/"]
    day_first = any(int(match["first"]) > 12 for match in slashed)
    is_known = day_first or any(int(match["second"]) > 12 for match in slashed)

    def parsed(match: re.Match[str]) -> str:
        year, month, day = match.group("year", "month", "day")
        if match["last"]:
            day, month, year = match.group("first", "second", "last")
        if match["mark"] == "/" and not is_known and int(day) != int(month):
            raise ValueError("the day or the month may be first")
        if match["mark"] == "/" and not day_first:
            day, month = month, day
        return date(int(year), int(month), int(day)).isoformat()

    dates = []
    for row, (cell, cell_matches) in enumerate(zip(cells, matches, strict=True)):
        try:
            if tidy(cell) and not cell_matches:
                raise ValueError("it needs a day, a month and a year of four digits")
            dates.append(min(map(parsed, cell_matches), default=""))
        except ValueError as error:
            problem = f"cannot read the date {quoted(cell)} ({error}). Write dates as 2015-04-23."
            raise table.error(row, problem) from None
    return dates
