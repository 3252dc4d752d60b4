"""Compares the words of an element and of a sentence: which stand there, and which are lacking."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from phrasematch.search.language.conflicts import has_opposite
from phrasematch.search.language.matches import Sentence, Span, plain, stems
from phrasematch.search.language.terms import WORD, Term, content_words, document_terms, stem
from phrasematch.search.language.weights import weight

# `a lamp that shows wear of said membrane` is about the lamp.
REFERRING_WEIGHT = 0.5
# For a term's words that do not stand together: `ball valve and roller bearing` is no ball bearing.
SCATTERED_CREDIT = 0.6
# So many other words may stand among a term's: `a pump for the fuel`.
GAP = 2
_REFERS_BACK = re.compile(
    r"\b(?:the|said) (?:(?:first|second|third|at least one|one or more|plurality of) )?$",
    re.IGNORECASE,
)
_ABBREVIATION = re.compile(r" \((?:[A-Z][a-z]?){2,}\)(?<!\(II\))(?<!\(III\))(?<!\(IV\))(?<!\(VI\))")
# Drafters' phrases, whose words a disclosure need not have.
_FORMULAS = re.compile(
    r"\b(?:or more|at least in part|set (?:forth|of)|(?:combinations?|mixtures?) thereof)\b"
)
# What is left of `, the method comprising:`.
_REPEATED_SUBJECT = re.compile(r", (?:the|said) \w+(?: \w+)?$")


@dataclass(frozen=True)
class Limitation:
    """What an element asks for. Of a Markush group, each alternative makes one."""

    text: str
    terms: list[str]
    words: dict[str, str]
    """Those that count, by their stems."""
    weights: dict[str, float]
    """Each stem's share of the whole."""

    @classmethod
    def of(cls, element: str) -> "Limitation":
        text = _REPEATED_SUBJECT.sub("", _ABBREVIATION.sub("", element)) or element
        [terms] = document_terms([text])
        bare = _FORMULAS.sub(" ", text)
        counted = content_words(bare) + list(filter(has_opposite, WORD.findall(bare)))
        referring, introduced = set[str](), set[str]()
        for term in terms:
            counted += [word for word in WORD.findall(term.wording) if not word.isdigit()]
            is_referring = _REFERS_BACK.search(text[: term.start])
            (referring if is_referring else introduced).update(stems(term.wording))
        words = {stem(word): word for word in reversed(counted or WORD.findall(text))}
        weights = {key: weight(key) for key in reversed(words)}
        for key in weights.keys() & referring - introduced:
            weights[key] *= REFERRING_WEIGHT
        total = sum(weights.values())
        shares = {key: value / total for key, value in weights.items()}
        return cls(text, list(dict.fromkeys(term.wording for term in terms)), words, shares)

    @property
    def is_one_term(self) -> bool:
        return len(self.terms) == 1 and self.weights.keys() <= set(stems(self.terms[0]))

    def share(self, term: str) -> float:
        return sum(self.weights.get(key, 0) for key in set(stems(term)))


@dataclass(frozen=True)
class WordOverlap:
    limitation: Limitation
    sentence: Sentence
    guesses: Mapping[str, Term] = field(default_factory=dict)
    """For a term that is not quoted, the wording that the models take for it."""

    @cached_property
    def quoted(self) -> dict[str, Span]:
        """Where each term's own words stand, or what the document defines as short for them."""
        places = {term: _place(term, self.sentence) for term in self.limitation.terms}
        return {term: place for term, place in places.items() if place}

    @cached_property
    def lacking_terms(self) -> list[str]:
        found = self.quoted.keys() | self.guesses.keys()
        return [term for term in self.limitation.terms if term not in found]

    @cached_property
    def credits(self) -> dict[str, float]:
        """From 0 to 1, for each of the limitation's stems."""
        credits = {key: float(key in self.sentence.stems) for key in self.limitation.weights}
        for key in {key for term in self.lacking_terms for key in stems(term)} & credits.keys():
            credits[key] *= SCATTERED_CREDIT
        for term in [*self.quoted, *self.guesses]:
            credits |= dict.fromkeys(credits.keys() & stems(term), 1.0)
        return credits

    @cached_property
    def coverage(self) -> float:
        weights = self.limitation.weights
        return sum(weights[key] * credit for key, credit in self.credits.items())

    def coverage_with(self, wordings: list[str]) -> float:
        """If the sentence had those too."""
        added = {key for wording in wordings for key in stems(wording)} & self.credits.keys()
        weights = self.limitation.weights
        return self.coverage + sum(weights[key] * (1 - self.credits[key]) for key in added)

    @cached_property
    def order(self) -> float:
        """The share of the words that follow the same word as they do in the element."""
        wanted = self._neighbours(stems(self.limitation.text))
        return len(wanted & self._neighbours(self.sentence.stems)) / len(wanted) if wanted else 1

    def _neighbours(self, keys: list[str]) -> set[tuple[str, str]]:
        return set(pairwise(key for key in keys if key in self.limitation.weights))

    def missing(self) -> list[str]:
        """The terms, and then the other words."""
        in_terms = {key for term in self.limitation.terms for key in stems(term)}
        absent = [key for key, credit in self.credits.items() if not credit and key not in in_terms]
        return self.lacking_terms + [self.limitation.words[key] for key in absent]

    def summary(self) -> str:
        parts = []
        for term, (start, end) in (self.quoted | self._guessed_places()).items():
            wording = self.sentence.text[start:end]
            parts.append(term if plain(term) == plain(wording) else f"{term} = {wording}")
        return "; ".join(parts)

    def guess_marks(self) -> list[Span]:
        return joined(self.sentence.text, list(self._guessed_places().values()))

    def quotation_marks(self) -> list[Span]:
        """They leave out the words within a guess."""
        shared = [word.span() for word in self.sentence.words if stem(word[0]) in self.credits]
        guessed = self.guess_marks()
        spans = []
        for start, end in [*shared, *self.quoted.values()]:
            if all(end <= first or last <= start for first, last in guessed):
                spans.append((start, end))
        return joined(self.sentence.text, spans)

    def _guessed_places(self) -> dict[str, Span]:
        return {term: (wording.start, wording.end) for term, wording in self.guesses.items()}


def joined(text: str, spans: list[Span]) -> list[Span]:
    """In order, with neighbours made one."""
    marks: list[Span] = []
    for start, end in sorted(spans):
        if marks and not text[marks[-1][1] : start].strip(" -"):
            earlier_start, earlier_end = marks.pop()
            start, end = earlier_start, max(earlier_end, end)
        marks.append((start, end))
    return marks


def _place(term: str, sentence: Sentence) -> Span | None:
    for match in sentence.quotations(term):
        return match.start, match.end
    wanted = set(stems(term))
    for start, end, wording in sentence.terms:
        if wanted <= set(stems(wording)) and stems(wording)[-1] == stems(term)[-1]:
            return start, end
    return _turned_round(term, sentence)


def _turned_round(term: str, sentence: Sentence) -> Span | None:
    """`a pump for the fuel` is a fuel pump."""
    *modifiers, head = stems(term)
    for position, key in enumerate(sentence.stems if modifiers else ()):
        following = sentence.stems[position + 1 : position + 1 + len(modifiers) + GAP]
        if key == head and following[:1] in (["of"], ["for"]) and set(modifiers) <= set(following):
            last = position + 1 + max(map(following.index, modifiers))
            return sentence.words[position].start(), sentence.words[last].end()
    return None
