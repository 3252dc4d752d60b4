"""Which documents pass a Boolean query, a range of dates and a list of classes."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from datetime import date as Day

import numpy as np
import pandas as pd
import tantivy
from numpy.typing import NDArray
from tantivy import Occur

from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.search.index.postings import SCHEMAS, Numbers, Postings
from phrasematch.search.language import queries, scanning
from phrasematch.search.language.forms import word_forms
from phrasematch.search.language.queries import (
    And,
    Class,
    Dated,
    Near,
    Not,
    Number,
    Or,
    QueryPhrase,
)
from phrasematch.search.reading import cpc, dates
from phrasematch.search.reading.documents import Document, Paragraph
from phrasematch.search.reading.numbers import Finder

log = logging.getLogger(__name__)

Mask = NDArray[np.bool_]

DATE_COLUMNS = {"publication": "date", "filing": "filing_date", "priority": "priority_date"}


@dataclass(frozen=True)
class Filters:
    where: str | None = None
    before: str | Day | None = None
    after: str | Day | None = None
    date: str = "publication"
    cpc: str | Iterable[str] | None = None

    def __post_init__(self) -> None:
        if self.date not in DATE_COLUMNS:
            raise PhraseMatchError(
                f"--date is {quoted(self.date)}.", "Give publication, filing or priority."
            )
        if self.date != "publication" and self.before is None and self.after is None:
            raise PhraseMatchError(
                "--date only says which date a filter compares.", "Add --before or --after."
            )
        if self.cpc is not None and not isinstance(self.cpc, str):
            object.__setattr__(self, "cpc", ",".join(self.cpc))

    def stated(self) -> dict[str, str]:
        """Those that were given, as text."""
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: str(value) for field, value in values.items() if value != field.default}


class Sieve:
    """Answers queries from the catalogue and tantivy. language/scanning.py defines the answers."""

    def __init__(
        self, table: pd.DataFrame, documents: Sequence[Document], postings: Postings
    ) -> None:
        self._table, self._documents, self._postings = table, documents, postings

    def passing(self, filters: Filters, among: Mask) -> Mask:
        """Says how many documents lack what a filter asks for."""
        passing, column = among.copy(), DATE_COLUMNS[filters.date]
        if filters.before is not None:
            latest = dates.bound(filters.before, "--before")
            self._check_filled(column, f"{filters.date} date", "--before", among)
            passing &= self._tested(column, lambda day: dates.is_before(day, latest))
        if filters.after is not None:
            earliest = dates.bound(filters.after, "--after")
            self._check_filled(column, f"{filters.date} date", "--after", among)
            passing &= self._tested(column, lambda day: dates.is_after(day, earliest))
        if filters.cpc is not None:
            codes = map(cpc.checked_code, str(filters.cpc).split(","))
            classes = Or(tuple(map(Class, codes)))
            self._check_filled("classes", "classes", "--cpc", among)
            passing &= self.matching(classes)
        if filters.where is not None:
            passing &= self.matching(queries.parse(filters.where))
        return passing

    def matching(self, query: queries.Query) -> Mask:
        match query:
            case And(parts):
                return np.asarray(np.all([self.matching(part) for part in parts], axis=0))
            case Or(parts):
                return np.asarray(np.any([self.matching(part) for part in parts], axis=0))
            case Not(part):
                return ~self.matching(part)
            case Class(code):
                return self._in_class(code)
            case Number(wanted):
                return self._tested("id", lambda name: Finder([name]).find(wanted) is not None)
            case Dated(kind, first, last):

                def is_within(day: str) -> bool:
                    return (
                        bool(day) and first <= dates.first_day(day) <= dates.last_day(day) <= last
                    )

                return self._tested(DATE_COLUMNS[kind], is_within)
        mask = np.zeros(len(self._table), bool)
        documents, positions = self.paragraphs(query)
        if _is_exact(query):
            mask[documents] = True
            return mask
        for number, document_positions in _grouped(documents, positions).items():
            document = self._documents[number]
            # The last stands at -1.
            paragraphs = [*document.paragraphs, Paragraph("applicant", document.applicant, "")]
            mask[number] = any(
                scanning.spans(query, paragraphs[place]) for place in document_positions
            )
        return mask

    def places(self, query: queries.Query) -> dict[int, list[int]]:
        """For each document, the paragraphs in which the query's words may stand."""
        return _grouped(*self.paragraphs(query))

    def paragraphs(self, query: queries.Query) -> tuple[Numbers, Numbers]:
        return self._postings.paragraphs(_paragraph_query(query))

    def _in_class(self, code: str) -> Mask:
        mask = self._table["classes"].str.contains(code[:4], regex=False).to_numpy(bool, copy=True)
        mask[mask] = [cpc.is_under(codes.split(), code) for codes in self._table["classes"][mask]]
        return mask

    def _tested(self, column: str, test: Callable[[str], bool]) -> Mask:
        positions, values = self._table[column].factorize()
        verdicts = [test(str(value)) for value in values.tolist()]
        return np.asarray(np.array(verdicts, np.bool_)[positions])

    def _check_filled(self, column: str, name: str, flag: str, among: Mask) -> None:
        empty = int((self._table[column][among] == "").sum())
        if empty == among.sum():
            raise PhraseMatchError(
                f"these documents have no {name}.", f"Leave out {flag}, or add an export that has."
            )
        if empty:
            log.warning("%s leaves out %s document(s) with no %s.", flag, f"{empty:,}", name)


def _grouped(documents: Numbers, positions: Numbers) -> dict[int, list[int]]:
    grouped: dict[int, list[int]] = {}
    for document, position in sorted(zip(documents.tolist(), positions.tolist(), strict=True)):
        grouped.setdefault(document, []).append(position)
    return grouped


def _is_exact(query: queries.Query) -> bool:
    """Whether tantivy's paragraphs need no reading."""
    if not isinstance(query, QueryPhrase):
        return False
    return len(query.words) == 1 or not any(map(_is_wild, query.words))


def _is_wild(word: str) -> bool:
    return "*" in word or "?" in word


def _paragraph_query(query: queries.Query) -> tantivy.Query:
    """It finds at least the paragraphs in which a part of the query that is not negated holds.

    tantivy's slop counts otherwise than NEAR, and its phrases refuse a wildcard of many words.
    """
    schema = SCHEMAS["words"]
    match query:
        case And(parts) | Or(parts):
            return _joined(Occur.Should, map(_paragraph_query, parts))
        case Near(left, right, _, _):
            return _joined(Occur.Must, map(_paragraph_query, (left, right)))
        case QueryPhrase(words, sections):
            clauses = [tantivy.Query.term_set_query(schema, "section", list(sections))]
            if len(words) > 1 and _is_exact(query):
                patterns = list(map(queries.word_pattern, words))
                clauses.append(tantivy.Query.regex_phrase_query(schema, "text", [*patterns]))
            else:
                clauses += map(_word_query, words)
            return _joined(Occur.Must, clauses)
    return tantivy.Query.empty_query()


def _word_query(word: str) -> tantivy.Query:
    if not _is_wild(word):
        return tantivy.Query.term_set_query(SCHEMAS["words"], "text", list(word_forms(word)))
    try:
        return tantivy.Query.regex_query(SCHEMAS["words"], "text", queries.word_pattern(word))
    except ValueError:
        raise PhraseMatchError(f"{quoted(word)} has too many wildcards.", "Use fewer.") from None


def _joined(occur: Occur, parts: Iterable[tantivy.Query]) -> tantivy.Query:
    return tantivy.Query.boolean_query([(occur, part) for part in parts])
