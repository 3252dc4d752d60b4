"""Which words of a document answer which of an anchor, and in which sentence."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from phrasematch.data.text import canonical, tidy
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import (
    WORD,
    content_words,
    document_terms,
    is_phrase,
    singular,
    stem,
)

# Halfway between the labels for a related phrase (0.25) and a narrower or broader one (0.5).
MATCH = 0.375
# For the same words in another form, such as `controlled` for `controller`.
INFLECTED = 0.75

Span = tuple[int, int]


class Match(NamedTuple):
    term: str
    """The anchor's."""
    score: float
    start: int
    end: int


@dataclass(frozen=True)
class Anchor:
    text: str
    terms: list[str]
    words: list[str]

    @classmethod
    def of(cls, text: str) -> "Anchor":
        """A phrase is one term, as it stands. A longer text is read as a document is."""
        terms = []
        if not is_phrase(text):
            terms = [t.wording for own in document_terms(split_sentences(text)) for t in own]
        words = content_words(text) or [canonical(text)]
        return cls(text, list(dict.fromkeys(terms or [tidy(text)])), words)


@dataclass(frozen=True)
class Sentence:
    field: str
    text: str
    places: list[tuple[int, int, str]]
    """Its terms: start, end and wording."""

    @cached_property
    def words(self) -> list[re.Match[str]]:
        return list(WORD.finditer(self.text))

    @cached_property
    def stems(self) -> list[str]:
        return [stem(word[0]) for word in self.words]

    def quotations(self, term: str) -> Iterator[Match]:
        """Where the term's own words stand in a row, whatever their case, number and hyphens."""
        wanted = stems(term)
        for at in range(len(self.words) if wanted else 0):
            if self.stems[at : at + len(wanted)] == wanted:
                start, end = self.words[at].start(), self.words[at + len(wanted) - 1].end()
                quotation = self.text[start:end]
                if re.search(r"[,;:]", quotation) and not re.search(r"[,;:]", term):
                    continue
                # `LED` is not the verb `led`.
                in_term = any(first <= start < last for first, last, _ in self.places)
                if in_term or not (term.isupper() and quotation.islower()):
                    is_same = plain(quotation) == plain(term)
                    yield Match(term, 1.0 if is_same else INFLECTED, start, end)

    def matches(self, term: str, scores: Mapping[str, float]) -> list[Match]:
        """`scores` has those of the wordings that were judged against the term."""
        judged = [Match(term, scores.get(wording, 0), *span) for *span, wording in self.places]
        return [match for match in [*self.quotations(term), *judged] if match.score >= MATCH]


@dataclass(frozen=True)
class Evidence:
    """How one sentence answers an anchor."""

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
    ) -> "Evidence":
        """`scores` is by the anchor's terms, and `weights` by the stems of its words."""
        credits = {own: float(own in sentence.stems) for own in weights}
        possible = [match for term, own in scores.items() for match in sentence.matches(term, own)]
        matches: list[Match] = []
        for match in sorted(possible, key=lambda match: -match.score):
            # A wording stands in for one term at most, though it may quote several.
            is_taken = match.score < INFLECTED and any(m.start == match.start for m in matches)
            if not is_taken and all(other.term != match.term for other in matches):
                matches.append(match)
                for word in credits.keys() & stems(match.term):
                    # The model gives a good synonym 0.75.
                    credits[word] = max(credits[word], min(match.score / 0.75, 1))
        matches.sort(key=lambda m: -m.score * sum(weights.get(own, 0) for own in stems(m.term)))
        words = zip(sentence.words, sentence.stems, strict=True)
        shared = [word.span() for word, own in words if own in weights]
        answered = sum(weights[own] * credit for own, credit in credits.items())
        return cls(sentence, matches, shared, answered / sum(weights.values()))

    def wording(self, match: Match) -> str:
        return self.sentence.text[match.start : match.end]

    def summary(self) -> str:
        pairs = [(match.term, self.wording(match)) for match in self.matches]
        return "; ".join(a if plain(a) == plain(b) else f"{a} = {b}" for a, b in pairs)

    def marks(self) -> list[Span]:
        """In order, with neighbours joined."""
        marks: list[Span] = []
        for start, end in sorted([*self.shared, *((m.start, m.end) for m in self.matches)]):
            if marks and not self.sentence.text[marks[-1][1] : start].strip(" -"):
                marks[-1] = (marks[-1][0], max(marks[-1][1], end))
            else:
                marks.append((start, end))
        return marks


def stems(text: str) -> list[str]:
    return [stem(word) for word in WORD.findall(text)]


def plain(text: str) -> str:
    """What stays of a wording when case, number and hyphens do not count."""
    return " ".join(singular(word.lower()) for word in WORD.findall(text))


def contains(text: str, part: str) -> bool:
    return f" {plain(part)} " in f" {plain(text)} "


def runs(text: str, marks: Sequence[Sequence[int]]) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it is marked."""
    cuts = [0, *(cut for mark in marks for cut in mark), len(text)]
    pieces = [(text[cuts[at] : cuts[at + 1]], at % 2 == 1) for at in range(len(cuts) - 1)]
    return [piece for piece in pieces if piece[0]]
