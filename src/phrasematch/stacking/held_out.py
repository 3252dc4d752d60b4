"""Which held-out rows several runs share. A row is known by its content, and not by its id."""

from collections.abc import Sequence

import pandas as pd

from phrasematch.data.contexts import code_of
from phrasematch.data.text import canonical


def keyed(rows: pd.DataFrame) -> pd.DataFrame:
    """In the order of the ids. A file without ids numbers its rows anew when one is added."""
    rows = rows.sort_values("id")
    anchors, targets = (map(canonical, rows[name].tolist()) for name in ("anchor", "target"))
    contexts = rows["context"].map({text: code_of(text) for text in set(rows["context"].tolist())})
    cells = zip(anchors, targets, contexts.tolist(), map(str, rows["score"].tolist()), strict=True)
    keys = pd.Series(list(map("\t".join, cells)))
    return rows.set_axis(keys + "\t" + keys.groupby(keys).cumcount().astype(str))


def shared(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Of each table, the rows that all have, in one order."""
    first, *others = each = list(map(keyed, tables))
    keys = first.index
    for other in others:
        keys = keys.intersection(other.index, sort=False)
    return [table.loc[keys].reset_index(drop=True) for table in each]
