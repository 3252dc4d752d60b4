"""Reads a list of phrases to rank or to index."""

import pandas as pd

from phrasematch.data.limits import PHRASE_LETTERS
from phrasematch.data.tables import Source, Table, read_list, read_table
from phrasematch.data.text import tidy
from phrasematch.errors import MissingColumnError, PhraseMatchError

COLUMNS = ("target", "phrase", "text")


def read_candidates(source: Source) -> pd.DataFrame:
    """The column target, and id if there is one. Rows without a phrase are left out.

    The source is a table, or a text file with a phrase on each line.
    """
    table = read_list(source, COLUMNS) or _table(source)
    [cells] = (table.columns[name] for name in COLUMNS if name in table.columns)
    phrases, ids = list(map(tidy, cells)), table.columns.get("id")
    for row, phrase in enumerate(phrases):
        if len(phrase) > PHRASE_LETTERS:
            raise table.error(row, f"the phrase is over {PHRASE_LETTERS:,} characters. Shorten it.")
    rows = pd.DataFrame({"target": phrases, **({} if ids is None else {"id": ids})})
    rows.index = pd.Index(table.lines, name=table.unit)
    if not any(phrases):
        raise PhraseMatchError(f"{source} has no candidates. Write one on each line.")
    return rows[rows["target"] != ""]


def _table(source: Source) -> Table:
    errors = []
    for name in COLUMNS[:1] if "target" in source.reading.names else COLUMNS:
        try:
            return read_table(source, [name], ("id", "anchor", "context"))
        except MissingColumnError as error:
            errors.append(error)
    raise errors[0]
