"""Which words of a document answer which of an anchor, and in which sentence."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from phrasematch.data.text import canonical, tidy
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import (
    WORD,
    Term,
    content_words,
    document_terms,
    is_phrase,
    singular,
    stem,
)

# The dataset's label for a synonym. The same words in another form get it too, such as
# `controlled` for `controller`.
SYNONYM_SCORE = 0.75
_CLAUSE_MARK = re.compile(r"[,;:]")

Span = tuple[int, int]


class Match(NamedTuple):
    term: str
    """The anchor's."""
    score: float
    start: int
    end: int
    is_judged: bool = False
    """Whether it rests on the model, and not on the words themselves."""


@dataclass(frozen=True)
class Anchor:
    text: str
    terms: list[str]
    words: list[str]

    @classmethod
    def of(cls, text: str) -> "Anchor":
        """A phrase is one term, as it stands. A longer text is read as a document is."""
        wordings = []
        if not is_phrase(text):
            for terms in document_terms(split_sentences(text)):
                wordings += [term.wording for term in terms]
        distinct = list(dict.fromkeys(wordings))
        return cls(text, distinct or [tidy(text)], content_words(text) or [canonical(text)])


@dataclass(frozen=True)
class Sentence:
    field: str
    text: str
    terms: list[Term]

    @cached_property
    def words(self) -> list[re.Match[str]]:
        return list(WORD.finditer(self.text))

    @cached_property
    def stems(self) -> list[str]:
        return [stem(word[0]) for word in self.words]

    def quotations(self, term: str) -> Iterator[Match]:
        """Where the term's own words stand in a row, whatever their case, number and hyphens."""
        wanted = stems(term)
        if not wanted:
            return
        for first in range(len(self.words)):
            last = first + len(wanted) - 1
            if self.stems[first : last + 1] != wanted:
                continue
            start, end = self.words[first].start(), self.words[last].end()
            quotation = self.text[start:end]
            if _CLAUSE_MARK.search(quotation) and not _CLAUSE_MARK.search(term):
                continue
            # `LED` is not the verb `led`.
            is_in_term = any(place.start <= start < place.end for place in self.terms)
            if term.isupper() and quotation.islower() and not is_in_term:
                continue
            is_same = plain(quotation) == plain(term)
            yield Match(term, 1.0 if is_same else SYNONYM_SCORE, start, end)

    def matches(self, term: str, scores: Mapping[str, float]) -> Iterator[Match]:
        """`scores` has the wordings that the model takes for matches of the term."""
        yield from self.quotations(term)
        for start, end, wording in self.terms:
            if plain(wording) == plain(term):  # also where its abbreviation stands
                yield Match(term, 1.0, start, end)
            elif wording in scores:
                yield Match(term, scores[wording], start, end, is_judged=True)


@dataclass(frozen=True)
class Quote:
    """A sentence, and how it answers an anchor."""

    sentence: Sentence
    matches: list[Match]
    """The best for each term that has one, the weightiest first."""
    shared: list[Span]
    """The words that the two have in common."""
    coverage: float
    """The share of the anchor's words that are answered, by their weights."""

    @classmethod
    def of(
        cls,
        sentence: Sentence,
        scores: Mapping[str, Mapping[str, float]],
        weights: Mapping[str, float],
    ) -> "Quote":
        """`scores` has each term's matching wordings, and `weights` is by the words' stems."""

        def importance(match: Match) -> float:
            return match.score * sum(weights.get(word, 0) for word in stems(match.term))

        matches = _best_matches(sentence, scores)
        credits = {word: float(word in sentence.stems) for word in weights}
        for match in matches:
            credit = min(match.score / SYNONYM_SCORE, 1)
            for word in credits.keys() & stems(match.term):
                credits[word] = max(credits[word], credit)
        answered = sum(weights[word] * credit for word, credit in credits.items())
        shared = [word.span() for word in sentence.words if stem(word[0]) in weights]
        matches.sort(key=importance, reverse=True)
        return cls(sentence, matches, shared, answered / sum(weights.values()))

    def wording(self, match: Match) -> str:
        return self.sentence.text[match.start : match.end]

    def columns(self) -> dict[str, str]:
        """As a result or a cell shows it."""
        sentence = self.sentence
        return {"field": sentence.field, "sentence": sentence.text, "matches": self.summary()}

    def summary(self) -> str:
        parts = []
        for match in self.matches:
            term, wording = match.term, self.wording(match)
            parts.append(term if plain(term) == plain(wording) else f"{term} = {wording}")
        return "; ".join(parts)

    def marks(self) -> list[Span]:
        """In order, with neighbours joined."""
        spans = self.shared + [(match.start, match.end) for match in self.matches]
        marks: list[Span] = []
        for start, end in sorted(spans):
            if marks:
                last_start, last_end = marks[-1]
                if not self.sentence.text[last_end:start].strip(" -"):
                    marks[-1] = (last_start, max(last_end, end))
                    continue
            marks.append((start, end))
        return marks


def _best_matches(sentence: Sentence, scores: Mapping[str, Mapping[str, float]]) -> list[Match]:
    """One for each term. A wording stands in for one term at most, though it may quote several."""
    possible: list[Match] = []
    for term, wordings in scores.items():
        possible += sentence.matches(term, wordings)
    best: dict[str, Match] = {}
    for match in sorted(possible, key=lambda match: -match.score):
        is_used = any(other.start == match.start for other in best.values())
        if not (match.is_judged and is_used):
            best.setdefault(match.term, match)
    return list(best.values())


def stems(text: str) -> list[str]:
    return [stem(word) for word in WORD.findall(text)]


@lru_cache(100_000)
def plain(text: str) -> str:
    """What stays of a wording when case, number and hyphens do not count."""
    return " ".join(singular(word.lower()) for word in WORD.findall(text))


def contains(text: str, part: str) -> bool:
    return f" {plain(part)} " in f" {plain(text)} "


def runs(text: str, marks: Sequence[Sequence[int]]) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it is marked."""
    cuts = [0, *(cut for mark in marks for cut in mark), len(text)]
    pieces = [text[start:end] for start, end in pairwise(cuts)]
    return [(piece, position % 2 == 1) for position, piece in enumerate(pieces) if piece]
