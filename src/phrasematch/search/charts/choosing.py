"""Which documents a chart shows, and which two of them answer most."""

from collections.abc import Iterable
from itertools import combinations

import pandas as pd

from phrasematch.search.charts.passages import ANSWERED


def best_documents(cells: pd.DataFrame, top: int) -> pd.DataFrame:
    """The cells of those that answer most elements, one to a family. Scores settle ties."""
    documents = cells.assign(answered=cells["status"].isin(ANSWERED)).groupby("id", sort=False)
    totals = documents[["answered", "score"]].sum()
    ranked = totals.sort_values(["answered", "score"], ascending=False, kind="stable").index
    if "family" in cells:
        families = documents["family"].first()[ranked]
        ranked = ranked[~families.duplicated() | (families == "")]
    best = pd.concat(map(documents.get_group, ranked[:top]), ignore_index=True)
    return best.drop(columns="answered")


def answered_count(cells: pd.DataFrame, ids: Iterable[str]) -> int:
    """How many elements those documents answer together."""
    answered = cells[cells["id"].isin(list(ids)) & cells["status"].isin(ANSWERED)]
    return int(answered["number"].nunique())


def best_pair(cells: pd.DataFrame) -> tuple[str, str] | None:
    """None if no two documents answer more than the best one does alone."""
    answered = cells[cells["status"].isin(ANSWERED)].groupby("id", sort=False)["number"]
    numbers = {str(document): set(column) for document, column in answered}
    most, best = max(map(len, numbers.values()), default=0), None
    for first, second in combinations(numbers, 2):
        together = len(numbers[first] | numbers[second])
        if together > most:
            most, best = together, (first, second)
    return best
