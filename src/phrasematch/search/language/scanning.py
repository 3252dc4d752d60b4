"""Answers a Boolean query by reading a document word by word. This defines what a query means."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

from phrasematch.search.language.queries import (
    WORD,
    And,
    Class,
    Dated,
    Near,
    Not,
    Number,
    Or,
    Query,
    QueryPhrase,
    word_pattern,
    words,
)
from phrasematch.search.reading.cpc import is_under
from phrasematch.search.reading.dates import first_day, last_day
from phrasematch.search.reading.documents import Document, Paragraph
from phrasematch.search.reading.numbers import Finder

Span = tuple[int, int]


def matches(query: Query, document: Document) -> bool:
    match query:
        case And(parts):
            return all(matches(part, document) for part in parts)
        case Or(parts):
            return any(matches(part, document) for part in parts)
        case Not(part):
            return not matches(part, document)
        case Class(code):
            return is_under(document.classes, code)
        case Number(number):
            return Finder([document.id]).find(number) is not None
        case Dated(kind, first, last):
            day = document.date(kind)
            return bool(day) and first <= first_day(day) and last_day(day) <= last
    paragraphs = [*document.paragraphs, Paragraph("applicant", document.applicant, "")]
    return any(_places(query, words(part.text), part.section) for part in paragraphs)


def spans(query: Query, paragraph: Paragraph) -> list[Span]:
    """Where the query's phrases stand, in characters. Those under NOT are left out."""
    places = sorted(_places(query, words(paragraph.text), paragraph.section))
    if not places:
        return []
    found = list(WORD.finditer(paragraph.text))
    return [(found[start].start(), found[end - 1].end()) for start, end in places]


def _places(query: Query, text: Sequence[str], section: str) -> set[Span]:
    """Counted in words."""
    match query:
        case QueryPhrase(wanted, fields) if section in fields:
            starts: Sequence[int] = range(len(text) - len(wanted) + 1)
            for offset, pattern in enumerate(map(_compiled, wanted)):
                starts = [start for start in starts if pattern.fullmatch(text[start + offset])]
            return {(start, start + len(wanted)) for start in starts}
        case And(parts) | Or(parts):
            return {place for part in parts for place in _places(part, text, section)}
        case Near(left, right, distance, is_ordered):
            lefts = _places(left, text, section)
            rights = _places(right, text, section) if lefts else set()
            reversed_places = set() if is_ordered else _followed(rights, lefts, distance)
            return _followed(lefts, rights, distance) | reversed_places
    return set()


def _followed(firsts: set[Span], seconds: set[Span], distance: int) -> set[Span]:
    ordered = sorted(seconds)
    places = set()
    for start, end in firsts:
        nearest = bisect_left(ordered, (end, 0))
        past_farthest = bisect_left(ordered, (end + distance + 1, 0))
        places |= {(start, second_end) for _, second_end in ordered[nearest:past_farthest]}
    return places


@lru_cache(maxsize=10_000)
def _compiled(word: str) -> re.Pattern[str]:
    return re.compile(word_pattern(word))
