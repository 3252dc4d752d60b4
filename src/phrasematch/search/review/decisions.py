"""What a searcher has decided about a chart: the split of its claim, its passages and comments."""

import json
import sqlite3
from dataclasses import asdict, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import pandas as pd

from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.search.charts import cells as charting
from phrasematch.search.index.claim_sources import claim_text
from phrasematch.search.language.claims import Claim, Element, claim_of_lines, read_claim
from phrasematch.search.review.journal import Journal, check_note, edited

if TYPE_CHECKING:
    from phrasematch.search.api import Index

Row = dict[Any, Any]
Quotation = dict[str, Any]
CONFIRMING = ("accepted", "chosen")


class Claims:
    """The claims that were saved, each under its `entry`, with the searcher's split."""

    def __init__(self, index: "Index", journal: Journal) -> None:
        self._index, self._journal = index, journal

    def add(self, claim: str, number: int | None = None) -> int:
        """Save a claim, as `Index.chart` takes it, and return its entry."""
        text, _ = claim_text(self._index.collection, claim)
        read = read_claim(text, number)
        with self._journal.writing() as database:
            database.execute(
                "INSERT OR IGNORE INTO claims (text, source, number, elements) VALUES (?, ?, ?, ?)",
                (read.text, claim, read.number, _as_json(read.elements)),
            )
            row = database.execute("SELECT entry FROM claims WHERE text = ?", [read.text])
            return int(row.fetchone()["entry"])

    def table(self) -> pd.DataFrame:
        """A row for each: `entry`, `number`, its `text`, and the `source` that it was read from."""
        rows = self._journal.rows("SELECT * FROM claims ORDER BY entry")
        return pd.DataFrame(rows, columns=["entry", "number", "text", "source"])

    def chart(self, entry: int, **options: Any) -> pd.DataFrame:
        """As `Index.chart`, against the documents that are marked relevant, if any are."""
        saved = self._saved(entry)
        options.setdefault("documents", self._index.review.relevant() or None)
        return self._index.chart(saved["source"], number=saved["number"], **options)

    def elements(self, entry: int) -> list[Element]:
        return _from_json(self._saved(entry)["elements"])

    def _saved(self, entry: int) -> dict[str, Any]:
        rows = self._journal.rows("SELECT * FROM claims WHERE entry = ?", entry)
        if not rows:
            raise _no_claim(entry)
        return rows[0]

    def as_split(self, claim: Claim) -> Claim:
        rows = self._journal.rows("SELECT elements FROM claims WHERE text = ?", claim.text)
        return replace(claim, elements=tuple(_from_json(rows[0]["elements"]))) if rows else claim

    def split(self, entry: int, element: str, words: int) -> None:
        """Cut the element with that text after so many words."""
        with self._journal.writing() as database:
            elements, position = _elements(database, entry, element)
            whole = elements[position]
            parts = whole.text.split()
            if not 0 < words < len(parts):
                raise PhraseMatchError(
                    f"the element has {len(parts)} words.", "Leave some on both sides of the cut."
                )
            first = replace(whole, text=" ".join(parts[:words]))
            second = replace(whole, text=" ".join(parts[words:]), is_preamble=False)
            elements[position : position + 1] = [first, second]
            _store(database, entry, elements)
            for part in (first, second):
                _carry_comments(database, whole.text, part.text)
                # A passage that shows the whole shows each part. A rejected one may show either.
                database.execute(
                    "INSERT OR IGNORE INTO decisions SELECT ?, id, text, decision, passage "
                    "FROM decisions WHERE element = ? AND decision != 'rejected'",
                    (part.text, whole.text),
                )

    def join(self, entry: int, element: str) -> None:
        """Join the element with that text to the next."""
        with self._journal.writing() as database:
            elements, position = _elements(database, entry, element)
            parts = elements[position : position + 2]
            if len(parts) < 2 or parts[0].claim != parts[1].claim:
                raise PhraseMatchError("this element ends its claim.", "Join the one before it.")
            whole = replace(parts[0], text=f"{parts[0].text} {parts[1].text}")
            elements[position : position + 2] = [whole]
            _store(database, entry, elements)
            for part in parts:
                _carry_comments(database, part.text, whole.text)


class Decisions:
    """A cell goes by its element's text and its document, in whichever chart it stands."""

    def __init__(self, index: "Index", journal: Journal) -> None:
        self._index, self._journal = index, journal

    def accept(self, element: str, id: str, passage: Quotation) -> None:
        """`passage` is one of the cell's `passages`."""
        self._decide(element, id, passage, "accepted")

    def reject(self, element: str, id: str, passage: Quotation) -> None:
        self._decide(element, id, passage, "rejected")

    def choose(self, element: str, id: str, paragraph: int) -> None:
        """Cite another of the document's paragraphs, which are counted from 0."""
        paragraphs = self._index.review.document(id).paragraphs
        if not 0 <= paragraph < len(paragraphs):
            raise PhraseMatchError(
                f"{id} has no paragraph {paragraph}.", f"Give 0 to {len(paragraphs) - 1}."
            )
        passage = charting.quoted(element, paragraphs[paragraph], paragraph)
        self._decide(element, id, passage, "chosen")

    def undo(self, element: str, id: str, passage: Quotation) -> None:
        with self._journal.writing() as database:
            database.execute(
                "DELETE FROM decisions WHERE element = ? AND id = ? AND text = ?",
                (element, self._index.review.document(id).id, passage["text"]),
            )

    def comment(self, element: str, id: str, text: str, *, seen: str | None = None) -> str:
        """Replace the comment, or only what was `seen` of it, and return what now stands."""
        check_note(text)
        cell = (element, self._index.review.document(id).id)
        with self._journal.writing() as database:
            comment = edited(_comment(database, cell), text, seen)
            _set_comment(database, cell, comment)
        return comment

    def applied(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The chart with each passage's `decision`, and with a column of comments."""
        decided: dict[tuple[str, str], list[Quotation]] = {}
        for row in self._journal.rows("SELECT * FROM decisions ORDER BY rowid"):
            passage = json.loads(row["passage"]) | {"decision": row["decision"]}
            decided.setdefault((row["element"], row["id"]), []).append(passage)
        comments = {
            (row["element"], row["id"]): row["comment"]
            for row in self._journal.rows("SELECT * FROM comments")
        }
        rows = []
        for cell in cells.to_dict("records"):
            key = (cell["element"], cell["id"])
            if key in decided:
                cell = _decided(cell, decided[key])
            rows.append(cell | {"comment": comments.get(key, "")})
        table = pd.DataFrame(rows, columns=[*cells.columns, "comment"])
        table.attrs = cells.attrs
        return table

    def _decide(self, element: str, id: str, passage: Quotation, decision: str) -> None:
        """The passage is kept whole, since a later model may not find it again."""
        row = (
            element,
            self._index.review.document(id).id,
            passage["text"],
            decision,
            json.dumps(passage),
        )
        with self._journal.writing() as database:
            database.execute("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?, ?)", row)


def _decided(cell: Row, decided: list[Quotation]) -> Row:
    """Confirmed passages lead and rejected ones come last. The first that stands gives the cell."""
    by_text = {passage["text"]: passage for passage in decided}
    passages = []
    for found in cell["passages"]:
        decision = by_text.pop(found["text"], None)
        passages.append(found | {"decision": decision["decision"]} if decision else found)
    passages += [passage for passage in by_text.values() if passage["decision"] in CONFIRMING]
    confirmed = [passage for passage in passages if passage.get("decision") in CONFIRMING]
    undecided = [passage for passage in passages if "decision" not in passage]
    rejected = [passage for passage in passages if passage.get("decision") == "rejected"]
    cell = cell | {"passages": confirmed + undecided + rejected}
    if not confirmed and not undecided:
        texts = dict.fromkeys(
            ["field", "citation", "sentence", "matches", "missing", "conflict"], ""
        )
        return cell | texts | {"status": "none", "marks": [], "score": 0.0}
    best = cell["passages"][0]
    if not confirmed and best["text"] == cell["sentence"]:
        return cell
    status = best.get("status")
    if (
        confirmed and status not in charting.ANSWERED
    ):  # the searcher has found what the model did not
        status = "other words"
    return cell | {
        "status": status,
        "field": best["field"],
        "citation": best["citation"],
        "sentence": best["text"],
        "matches": best["matches"],
        "marks": sorted(map(tuple, [*best["marks"], *best["guesses"]])),
        "missing": "" if confirmed else best.get("missing", ""),
        "conflict": "" if confirmed else best.get("conflict", ""),
    }


def _elements(database: sqlite3.Connection, entry: int, text: str) -> tuple[list[Element], int]:
    """The claim's elements, and the position of the one with that text."""
    row = database.execute("SELECT elements FROM claims WHERE entry = ?", [entry]).fetchone()
    if row is None:
        raise _no_claim(entry)
    elements = _from_json(row["elements"])
    texts = [element.text for element in elements]
    if text not in texts:
        raise PhraseMatchError(
            f"the claim has no element {quoted(text)}, which may have been split or joined.",
            "Open the chart again.",
        )
    return elements, texts.index(text)


def _store(database: sqlite3.Connection, entry: int, elements: list[Element]) -> None:
    """Each claim's elements are lettered afresh."""
    labelled = []
    for number, group in groupby(elements, key=lambda element: element.claim):
        members = list(group)
        lines = [f"{number}[pre] text" if member.is_preamble else "text" for member in members]
        lettered = claim_of_lines(lines, number).elements
        for member, model in zip(members, lettered, strict=True):
            labelled.append(replace(model, text=member.text))
    database.execute("UPDATE claims SET elements = ? WHERE entry = ?", (_as_json(labelled), entry))


def _carry_comments(database: sqlite3.Connection, old: str, new: str) -> None:
    for row in database.execute("SELECT * FROM comments WHERE element = ?", [old]).fetchall():
        cell = (new, row["id"])
        stored = _comment(database, cell)
        if row["comment"] not in stored:
            _set_comment(database, cell, edited(stored, row["comment"], ""))


def _comment(database: sqlite3.Connection, cell: tuple[str, str]) -> str:
    query = "SELECT comment FROM comments WHERE element = ? AND id = ?"
    row = database.execute(query, cell).fetchone()
    return str(row["comment"]) if row else ""


def _set_comment(database: sqlite3.Connection, cell: tuple[str, str], comment: str) -> None:
    database.execute("INSERT OR REPLACE INTO comments VALUES (?, ?, ?)", (*cell, comment))


def _as_json(elements: tuple[Element, ...] | list[Element]) -> str:
    return json.dumps(list(map(asdict, elements)))


def _from_json(text: str) -> list[Element]:
    return [Element(**fields) for fields in json.loads(text)]


def _no_claim(entry: int) -> PhraseMatchError:
    return PhraseMatchError(f"no claim is saved as entry {entry}.", "Add the claim first.")
