"""Which held-out rows several runs share. A row is known by its content, and not by its id."""

from collections.abc import Sequence

import pandas as pd

from phrasematch.data.contexts import code_of
from phrasematch.data.text import canonical


def keyed(rows: pd.DataFrame) -> pd.DataFrame:
    """In the order of the ids. A file without ids numbers its rows anew when one is added."""
    rows = rows.sort_values("id")
    codes = {context: code_of(context) for context in set(rows["context"].tolist())}
    cells = zip(
        map(canonical, rows["anchor"].tolist()),
        map(canonical, rows["target"].tolist()),
        rows["context"].map(codes).tolist(),
        map(str, rows["score"].tolist()),
        strict=True,
    )
    contents = pd.Series(list(map("\t".join, cells)))
    repeats = contents.groupby(contents).cumcount().astype(str)
    return rows.set_axis(contents + "\t" + repeats)


def shared(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Of each table, the rows that all have, in one order."""
    keyed_tables = list(map(keyed, tables))
    keys = keyed_tables[0].index
    for table in keyed_tables[1:]:
        keys = keys.intersection(table.index, sort=False)
    return [table.loc[keys].reset_index(drop=True) for table in keyed_tables]
