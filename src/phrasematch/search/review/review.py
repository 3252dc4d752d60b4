"""The marks on an index's documents, the log of its searches, and the workbook of both."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.outputs import Output
from phrasematch.data.workbooks import CELL_LETTERS, write_workbook
from phrasematch.errors import PhraseMatchError, check_count, quoted
from phrasematch.search.index.collection import Collection
from phrasematch.search.index.filters import Filters
from phrasematch.search.reading.documents import Document
from phrasematch.search.reading.numbers import Finder
from phrasematch.search.review.concepts import Concepts
from phrasematch.search.review.decisions import Claims, Decisions
from phrasematch.search.review.journal import Journal, check_note, edited, now

if TYPE_CHECKING:
    from phrasematch.search.api import Index
    from phrasematch.search.review.screening import Screening

ABOUT = ["id", "title", "date", "applicant", "classes", "link"]
SEARCHED = ["anchor", "where", "like", "before", "after", "date", "cpc", "families"]
# Of each search, so many results are kept to start the screening with.
KEPT_RESULTS = 100


class Review:
    """All that a searcher has done with one index. Each step is on the disk when it returns."""

    def __init__(self, index: "Index", collection: Collection) -> None:
        self._index, self._collection = index, collection
        self._journal = Journal(index.folder)
        self.concepts = Concepts(index, self._journal)
        self.claims = Claims(index, self._journal)
        self.decisions = Decisions(index, self._journal)

    def mark(
        self, id: str, relevant: bool | None, note: str | None = None, *, seen: str | None = None
    ) -> None:
        """As `Index.mark`. With `seen`, the note replaces only that much of the stored one."""
        if relevant not in (True, False, None):
            raise PhraseMatchError(f"relevant is {relevant!r}.", "Give True, False or None.")
        verdict = None if relevant is None else int(relevant)
        self._write_mark(id, {"relevant": verdict}, note, seen)

    def note(self, id: str, note: str, *, seen: str | None = None) -> None:
        """Change a document's note, and leave its mark as it is."""
        self._write_mark(id, {}, note, seen)

    def _write_mark(
        self, id: str, change: dict[str, Any], note: str | None, seen: str | None
    ) -> None:
        if note is not None:
            check_note(note)
        id = self.document(id).id
        with self._journal.writing() as database:
            mark = {"position": None, "relevant": None, "note": "", "time": now()}
            for stored in database.execute("SELECT * FROM marks").fetchall():
                if self._current_id(stored["id"]) == id:
                    mark = dict(stored)
            if mark["relevant"] is None:  # its place on the curve is where it was first judged
                mark["position"] = None
            if change and change["relevant"] != mark["relevant"]:
                mark |= change | {"time": now()}
            mark |= {"id": id, "note": edited(str(mark["note"]), note, seen)}
            database.execute(
                "INSERT OR REPLACE INTO marks VALUES (:position, :id, :relevant, :note, :time)",
                mark,
            )

    def document(self, id: str) -> Document:
        """However its number is spelled."""
        [number] = self._collection.named([id])
        return self._collection.document(number)

    def marks(self) -> pd.DataFrame:
        """`id`, `relevant`, `note` and `time`, in the order of reading.

        `relevant` is None for a document that has only a note.
        """
        rows = self._marks()
        return pd.DataFrame(rows, columns=["id", "relevant", "note", "time"], dtype=object)

    def _marks(self) -> list[dict[str, Any]]:
        query = "SELECT * FROM marks WHERE relevant IS NOT NULL OR note != '' ORDER BY position"
        rows = self._journal.rows(query)
        for row in rows:
            row["id"] = self._current_id(row["id"])
            row["relevant"] = None if row["relevant"] is None else bool(row["relevant"])
        return rows

    def relevant(self) -> list[str]:
        """The ids of the index's documents that are marked relevant."""
        marked = [mark["id"] for mark in self._marks() if mark["relevant"]]
        return [id for id in marked if id in self._numbers]

    def scope(self) -> dict[str, str]:
        """The filters within which the workbench screens, as `Index.next` takes them."""
        return {row["name"]: row["value"] for row in self._journal.rows("SELECT * FROM scope")}

    def set_scope(self, **filters: str) -> None:
        self._index.next(1, **filters)  # so that filters which cannot be read are not kept
        with self._journal.writing() as database:
            database.execute("DELETE FROM scope")
            database.executemany("INSERT INTO scope VALUES (?, ?)", filters.items())

    def next(self, top: int, filters: Filters) -> pd.DataFrame:
        check_count("top", top)
        judged = {
            self._numbers[mark["id"]]: mark["relevant"]
            for mark in self._marks()
            if mark["relevant"] is not None and mark["id"] in self._numbers
        }
        unread = np.setdiff1d(self._collection.allowed(filters), list(judged), assume_unique=True)
        screening = self._screening  # made now, so that the first relevant mark need not wait
        scores = screening.scores(judged) if any(judged.values()) else self._opening_scores()
        best = unread[np.argsort(-scores[unread], kind="stable")[:top]]
        table = self._collection.table.iloc[best][ABOUT].reset_index(drop=True)
        table.attrs["unread"] = len(unread)
        return table

    def _opening_scores(self) -> NDArray[np.float32]:
        """With nothing relevant to learn from, the results of the latest search come first."""
        scores = np.zeros(len(self._collection.table), np.float32)
        query = "SELECT ids FROM searches WHERE results > 0 ORDER BY entry DESC LIMIT 1"
        for search in self._journal.rows(query):
            for rank, id in enumerate(json.loads(search["ids"]), 1):
                if id in self._numbers:
                    scores[self._numbers[id]] = 1 / rank
        return scores

    def search(self, anchor: str | list[str] | None = None, **options: Any) -> pd.DataFrame:
        """As `Index.search`, and it is logged. `attrs["entry"]` is its number in the log."""
        results = self._index.search(anchor, **options)
        asked = {name: value for name, value in options.items() if value is not None}
        text = json.dumps({"anchor": anchor, **asked}, default=_plain, sort_keys=True)
        ids = results["id"].drop_duplicates().tolist()
        count = int(results.attrs.get("count", len(ids)))
        search = (text, len(self._index), count, json.dumps(ids[:KEPT_RESULTS]))
        with self._journal.writing() as database:
            query = "SELECT entry, options, documents FROM searches ORDER BY entry DESC"
            last = database.execute(query).fetchone()
            if last and (last["options"], last["documents"]) == search[:2]:
                results.attrs["entry"] = last["entry"]
            else:
                query = "INSERT INTO searches VALUES (NULL, ?, ?, ?, ?, ?)"
                results.attrs["entry"] = database.execute(query, (now(), *search)).lastrowid
        return results

    def searches(self) -> pd.DataFrame:
        """The log: `entry`, `time`, the `options`, the `documents` searched and the `results`."""
        rows = self._journal.rows("SELECT * FROM searches ORDER BY entry")
        for row in rows:
            row["options"] = json.loads(row["options"])
        return pd.DataFrame(rows, columns=["entry", "time", "options", "documents", "results"])

    def write(self, output: str | Path, overwrite: bool = False) -> None:
        """A workbook of the marked documents, the relevant first, and of the log."""
        if Path(output).suffix.lower() != ".xlsx":
            raise PhraseMatchError(f"{quoted(str(output))} is no workbook.", "End it in .xlsx.")
        destination = Output.checked(output, "review", overwrite)
        marks = sorted(self._marks(), key=lambda mark: not mark["relevant"])
        rows = list(map(self._reported, marks))
        documents = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["id", "relevant", "note"])
        log = self.searches()
        asked = [{name: _shown(row.get(name)) for name in SEARCHED} for row in log.pop("options")]
        searches = pd.concat([log, pd.DataFrame(asked, columns=SEARCHED)], axis=1)
        with destination.writing() as draft:
            write_workbook(draft, "review", {"Documents": documents, "Searches": searches})

    def _reported(self, mark: dict[str, Any]) -> dict[str, Any]:
        verdict = {True: "yes", False: "no", None: ""}[mark["relevant"]]
        row = {"id": mark["id"], "relevant": verdict, "note": mark["note"], "marked": mark["time"]}
        if mark["id"] not in self._numbers:
            return row | {"title": "(no longer in the index)"}
        number = self._numbers[mark["id"]]
        about = self._collection.about(number)
        row |= {name: about[name] for name in ABOUT}
        for name, cell in self._collection.document(number).columns.items():
            if row.get(name) != cell:
                row[f"{name} (export)" if name in row else name] = _shown(cell)
        return row

    def _current_id(self, id: str) -> str:
        """An index that was made again from another export may spell the number otherwise."""
        return id if id in self._numbers else self._finder.same(id) or id

    @cached_property
    def _numbers(self) -> dict[str, int]:
        numbers = np.flatnonzero(self._collection.is_indexed)
        ids = self._collection.table["id"].iloc[numbers].tolist()
        return dict(zip(ids, numbers.tolist(), strict=True))

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._numbers)

    @cached_property
    def _screening(self) -> "Screening":
        from phrasematch.search.review.screening import Screening  # scikit-learn is slow to import

        return Screening(self._collection.documents(), self._collection.vectors)


def _plain(option: object) -> object:
    return list(option) if isinstance(option, Iterable) else str(option)


def _shown(value: object) -> str:
    """For a sheet's cell, which holds only so much. An escaped character takes up to seven."""
    text = "; ".join(value) if isinstance(value, list) else "" if value is None else str(value)
    room = CELL_LETTERS - 2_000
    return text if len(text) <= room else f"{text[:room]} [cut short]"
