"""Builds a Boolean query from concepts, each with the wordings that the searcher has ticked."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.search.language.boolean import concept_queries, where_query
from phrasematch.search.review.journal import Journal

if TYPE_CHECKING:
    from phrasematch.search.api import Index

COLUMNS = ["concept", "wording", "is_match", "is_ticked", "documents", "adds"]
OFFERED = 15


class Concepts:
    """A document must have some ticked wording of every concept."""

    def __init__(self, index: "Index", journal: Journal) -> None:
        self._index, self._journal = index, journal

    def add(self, concept: str) -> None:
        """Offer the documents' wordings for it. Only the concept itself is ticked at first."""
        concept = _wording(concept)
        found = self._index.synonyms(concept, top=OFFERED)
        rows = [(concept, concept, True, True)]
        for row in found.to_dict("records"):
            rows.append((concept, _wording(row["target"]), row["is_match"], False))
        with self._journal.writing() as database:
            database.executemany("INSERT OR IGNORE INTO wordings VALUES (?, ?, ?, ?)", rows)

    def tick(self, concept: str, wording: str, ticked: bool = True) -> None:
        """A wording that was not offered is added."""
        with self._journal.writing() as database:
            database.execute(
                "INSERT INTO wordings VALUES (?, ?, 1, ?) "
                "ON CONFLICT (concept, wording) DO UPDATE SET is_ticked = excluded.is_ticked",
                (_wording(concept), _wording(wording), ticked),
            )

    def remove(self, concept: str) -> None:
        with self._journal.writing() as database:
            database.execute("DELETE FROM wordings WHERE concept = ?", [_wording(concept)])

    def table(self) -> pd.DataFrame:
        """A row for each wording. It `adds` the documents that no other ticked one finds.

        `attrs` has the `queries` for the databases, `where` for this index, and its `count`.
        """
        concepts: dict[str, list[dict[str, Any]]] = {}
        for row in self._journal.rows("SELECT * FROM wordings ORDER BY rowid"):
            concepts.setdefault(row["concept"], []).append(row)
        counted = [row for rows in concepts.values() for row in self._counted(rows)]
        table = pd.DataFrame(counted, columns=COLUMNS).astype({"is_match": bool, "is_ticked": bool})
        ticked = [
            [row["wording"] for row in rows if row["is_ticked"]] for rows in concepts.values()
        ]
        where = where_query(ticked)
        count = self._index.collection.count(where) if where else 0
        queries = concept_queries(ticked, self._index.collection.postings.has_descriptions())
        table.attrs = {"queries": queries, "where": where, "count": count}
        return table

    def _counted(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        matching = self._index.collection.matching
        found = {row["wording"]: set(matching(where_query([[row["wording"]]]))) for row in rows}
        counted = []
        for row in rows:
            others = [
                found[other["wording"]] for other in rows if other["is_ticked"] and other != row
            ]
            documents = found[row["wording"]]
            added = documents.difference(*others)
            counted.append(row | {"documents": len(documents), "adds": len(added)})
        return counted


def _wording(text: str) -> str:
    if not where_query([[text]]):
        raise PhraseMatchError(f"{quoted(text)} has no words.", "Give a term, such as check valve.")
    return tidy(text).lower()
