"""Reads the documents of a patent database's export."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from phrasematch.data.formats import (
    HEADER_SEARCH_ROWS,
    UNCALCULATED,
    Sheet,
    cell_text,
    read_lines,
    read_sheets,
)
from phrasematch.data.tables import Source, Table, column_numbers, is_filler, select_columns
from phrasematch.data.text import canonical, plain_words, tidy
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.search.reading.columns import (
    ALL_NAMES,
    has_text,
    names_publications,
    plain_name,
    roles_of,
)
from phrasematch.search.reading.cpc import codes_in
from phrasematch.search.reading.dates import has_day_first, parse_date
from phrasematch.search.reading.documents import Document
from phrasematch.search.reading.numbers import link_of, number_key
from phrasematch.search.reading.paragraphs import paragraphs_of

log = logging.getLogger(__name__)

SAMPLE = Path(__file__).with_name("sample.csv")
DATE_ROLES = ("date", "filing", "priority")
# What databases write in a cell for which they have nothing.
PLACEHOLDERS = ("", "-", "--", "0", "-1", "n/a", "na", "null", "none", "nan", UNCALCULATED)
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_LIST_MARK = re.compile(r"\n|;;|; | \| ")


@dataclass(frozen=True)
class PatentExport:
    sheet: Sheet
    """Its first row is the header."""
    roles: dict[str, str]
    source: Source


def find_export(source: Source) -> PatentExport | None:
    """None unless a header names an id, and a text or else facts about publications."""
    stated, exports = source.reading.names, []
    for sheet in _sheets(source):
        rows = [row for row in sheet.rows if not is_filler(row[1])]
        if source.reading.numbered and rows:
            rows.insert(0, (rows[0][0], column_numbers(len(rows[0][1]))))
        for position, (_, header) in enumerate(rows[:HEADER_SEARCH_ROWS]):
            roles = roles_of(header, stated)
            has_facts = (names_publications(roles) or "id" in stated) and len(roles) > 1
            if "id" in roles and (has_text(roles) or has_facts):
                exports.append(PatentExport(replace(sheet, rows=rows[position:]), roles, source))
                break
    exports = [export for export in exports if has_text(export.roles)] or exports
    if len(exports) > 1:
        raise PhraseMatchError(
            f"{source} has {len(exports)} sheets of documents.",
            "Save each as a file of its own.",
        )
    return exports[0] if exports else None


def read_export(export: PatentExport) -> list[Document]:
    """Rows with one id are parts of one document: PatentsView has one for each claim or class."""
    wanted = {role: canonical(name) for role, name in export.roles.items()}
    table = select_columns(export.sheet, wanted, export.source.reading.numbered)
    ids = _ids(table)
    for role, cells in table.columns.items():
        table.columns[role] = ["" if _is_placeholder(cell) else cell for cell in cells]
    table.columns.update(_dates(table))
    table.columns["id"] = ids
    rows_by_key = defaultdict(list)
    for row, name in enumerate(ids):
        rows_by_key[number_key(name)].append(row)
    kept = _kept_cells(export, table)
    documents = []
    for rows in rows_by_key.values():
        _check_parts(table, rows)
        documents.append(_document(export, table, rows, kept))
    used = ", ".join(f"{role}={tidy(name)}" for role, name in export.roles.items())
    log.info("Read %s documents, from the columns %s.", f"{len(documents):,}", used)
    return documents


def _sheets(source: Source) -> list[Sheet]:
    if isinstance(source.place, pd.DataFrame):
        return [_frame_sheet(source.place, str(source), source.reading.numbered)]
    if source.place.suffix.lower() == ".jsonl":
        return [_json_sheet(source.place, source)]
    names = ALL_NAMES.union(map(canonical, source.reading.names.values()))
    return read_sheets(source.place, names, "export", source.reading)


def _frame_sheet(frame: pd.DataFrame, origin: str, is_numbered: bool) -> Sheet:
    values = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    rows = list(enumerate(tuple(map(_text, cells)) for cells in values))
    header = [] if is_numbered else [(-1, tuple(map(str, frame.columns)))]
    return Sheet(origin, header + rows, "row")


def _json_sheet(path: Path, source: Source) -> Sheet:
    records = {}
    for number, line in enumerate(read_lines(path, source.reading), 1):
        try:
            if line.strip():
                records[number] = dict(json.loads(line))
        except (ValueError, TypeError, RecursionError):
            raise PhraseMatchError(
                f"{path}, line {number}: this is no JSON object.", "Write one on each line."
            ) from None
    header = tuple(dict.fromkeys(name for record in records.values() for name in record))
    rows = [
        (number, tuple(_text(record.get(name)) for name in header))
        for number, record in records.items()
    ]
    return Sheet(str(path), [(0, header), *rows])


def _text(value: object) -> str:
    """A list holds claims or paragraphs, and each stays one."""
    if not pd.api.types.is_list_like(value):
        return cell_text(value)
    assert isinstance(value, Iterable)
    return "\n\n".join(re.sub(r"\n\s*\n", "\n", cell_text(part)) for part in value)


def _is_placeholder(cell: str) -> bool:
    return len(cell) < 10 and cell.strip().lower() in PLACEHOLDERS


def _ids(table: Table) -> list[str]:
    # Espacenet and Derwent list all of an application's publications in one cell.
    ids = [tidy(_LIST_MARK.split(cell.strip())[0]) for cell in table.columns["id"]]
    for row, name in enumerate(ids):
        if not name:
            raise table.error(row, "the id is empty. Fill it in or remove the row.")
        if _ROUNDED.fullmatch(name):
            places = [table.place(other) for other in range(len(ids)) if ids[other] == name]
            raise PhraseMatchError(
                f"{table.origin}, {' and '.join(places[:3])}: a spreadsheet has rounded the id to "
                f"{name}, so it no longer tells the documents apart.",
                "Export the file again, and index it without saving it in a spreadsheet.",
            )
    return ids


def _dates(table: Table) -> dict[str, list[str]]:
    """One file writes all its dates in one order, so any of its columns may show that."""
    columns = {role: table.columns[role] for role in DATE_ROLES if role in table.columns}
    is_day_first = has_day_first({cell for cells in columns.values() for cell in cells})
    parsed = {}
    for role, cells in columns.items():
        dates, unread = {"": ""}, []
        for cell in dict.fromkeys(filter(None, cells)):
            try:
                dates[cell] = parse_date(cell, is_day_first)
            except ValueError as error:
                problem = f"cannot read the date {quoted(cell)} ({error})."
                unread.append((cell, f"{problem} Write dates as 2015-04-23."))
                if role == "date":
                    break
        if unread:
            cell, problem = unread[0]
            failure = table.error(cells.index(cell), problem)
            if role == "date":
                raise failure
            log.warning("%s %s such %s date(s) stay empty.", failure, len(unread), role)
        parsed[role] = [dates.get(cell, "") for cell in cells]
    return parsed


def _kept_cells(export: PatentExport, table: Table) -> dict[str, list[str]]:
    """Every column as it stands, but the long texts, which become paragraphs."""
    if export.source.reading.numbered:
        return {}
    cells_by_line: Mapping[object, tuple[str, ...]] = dict(export.sheet.rows)
    rows = [cells_by_line[line] for line in table.lines]
    long_texts = (export.roles.get("claims"), export.roles.get("description"))
    kept: dict[str, list[str]] = {}
    for position, cell in enumerate(export.sheet.rows[0][1]):
        name = tidy(cell) or f"column {position + 1}"
        name = f"{name} ({position + 1})" if name in kept else name
        cells = ["".join(row[position : position + 1]).replace(UNCALCULATED, "") for row in rows]
        if cell not in long_texts and (tidy(cell) or any(cells)):
            kept[name] = cells
    return kept


def _check_parts(table: Table, rows: list[int]) -> None:
    if len(rows) == 1:
        return
    for section in ("title", "abstract"):
        cells = table.columns.get(section)
        wordings = {tuple(plain_words(cells[row])): row for row in rows if cells and cells[row]}
        if len(wordings) > 1:
            places = " and ".join(table.place(row) for row in sorted(wordings.values())[:3])
            raise PhraseMatchError(
                f"{table.origin}, {places}: these have one id, "
                f"{quoted(table.columns['id'][rows[0]])}, and different {section}s.",
                "Give each document its own id, or name another column with --columns id=NAME.",
            )
        if wordings:
            return


def _document(
    export: PatentExport, table: Table, rows: list[int], kept: dict[str, list[str]]
) -> Document:
    def cells(role: str) -> list[str]:
        return _distinct(table.columns[role], rows) if role in table.columns else []

    name = table.columns["id"][rows[0]]
    texts = {
        "title": cells("title")[:1],
        "abstract": cells("abstract")[:1],
        "claims": sorted(cells("claims"), key=_claim_number),
        "description": cells("description"),
    }
    paragraphs = [
        paragraph
        for section, parts in texts.items()
        for paragraph in paragraphs_of(section, "\n\n".join(parts))
    ]
    applicants = [part for cell in cells("applicant") for part in _LIST_MARK.split(cell)]
    # Lens has no number for a family, and lists its members.
    members = [tidy(part) for cell in cells("family") for part in _LIST_MARK.split(cell)]
    links = [tidy(cell) for cell in cells("link")]
    is_patentsview = plain_name(export.roles["id"]) in ("patent id", "patent number")
    if is_patentsview and not link_of(name):
        links.append(link_of(f"US{name}"))
    return Document(
        name,
        tuple(paragraphs),
        publication_date=min(cells("date"), default=""),
        filing_date=min(cells("filing"), default=""),
        priority_date=min(cells("priority"), default=""),
        classes=tuple(codes_in(";".join(cells("cpc"))) or codes_in(";".join(cells("ipc")))),
        applicant="; ".join(filter(None, map(tidy, applicants))),
        family=min(filter(None, members), default=""),
        link=links[0] if links else "",
        columns={column: "; ".join(_distinct(values, rows)) for column, values in kept.items()},
        source=export.source.path.name if export.source.path else str(export.source),
    )


def _distinct(cells: list[str], rows: list[int]) -> list[str]:
    return list(dict.fromkeys(cells[row] for row in rows if cells[row]))


def _claim_number(claim: str) -> int:
    number = re.match(r"\s*(\d{1,4})\b", claim)
    return int(number[1]) if number else 0
