"""Reads the phrases to rank, to index or to search for, from a plain list or a table."""

from collections.abc import Sequence

import pandas as pd

from phrasematch.data.formats import HEADER_SEARCH_ROWS, read_lines
from phrasematch.data.limits import PHRASE_LETTERS
from phrasematch.data.pairs import OPTIONAL, checked_pairs
from phrasematch.data.reading import ROLES
from phrasematch.data.tables import Source, Table, read_table
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import MissingColumnError, PhraseMatchError

COLUMNS = ("target", "phrase", "text")


def read_candidates(source: Source) -> pd.DataFrame:
    """The column target, and id if there is one. Rows without a phrase are left out."""
    table = _list(source, COLUMNS) or _table(source)
    [cells] = (table.columns[name] for name in COLUMNS if name in table.columns)
    phrases = list(map(tidy, cells))
    for row, phrase in enumerate(phrases):
        if len(phrase) > PHRASE_LETTERS:
            raise table.error(row, f"the phrase is over {PHRASE_LETTERS:,} characters. Shorten it.")
    rows = pd.DataFrame({"target": phrases})
    if "id" in table.columns:
        rows["id"] = table.columns["id"]
    rows.index = pd.Index(table.lines, name=table.unit)
    if not any(phrases):
        raise PhraseMatchError(f"{source} has no candidates. Write one on each line.")
    return rows[rows["target"] != ""]


def read_queries(source: Source) -> pd.DataFrame:
    """Every row's anchor and context, and its id if the table has ids."""
    table = _list(source, ["anchor"]) or read_table(source, ["anchor"], OPTIONAL, "test")
    ids = table.columns.pop("id", None)
    table.columns["target"] = table.columns["anchor"]  # so that they are checked as pairs are
    queries = checked_pairs(table)[["anchor", "context"]]
    return queries if ids is None else queries.assign(id=ids)


def _table(source: Source) -> Table:
    errors = []
    for name in [name for name in COLUMNS if name in source.reading.names] or COLUMNS:
        try:
            return read_table(source, [name], ("id", "anchor", "context"))
        except MissingColumnError as error:
            errors.append(error)
    raise errors[0]


def _list(source: Source, names: Sequence[str]) -> Table | None:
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
    for position, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
        is_first = position == 0
        for mark in ",;|\t":
            cells = {canonical(cell).strip('"') for cell in line.split(mark)}
            if len(cells) < 2 or cells.isdisjoint(names):
                continue
            known = cells & {*ROLES, *names}
            if len(known) > 1 and (is_first or cells & {"id", "context"}):
                return True
            is_prose = f"{mark} " in line
            if is_first and not is_prose and all(mark in other for other in lines):
                return True
    return False
