"""How much two phrases have in common as text. Stored trees and models rely on every detail."""

import re
from itertools import takewhile
from operator import eq
from typing import NamedTuple

# Words are compared by their first letters, so that "abating" meets "abatement".
STEM_LETTERS = 5
SMALL_WORDS = set("a an and as at by for from in of on or the to with".split())  # noqa: SIM905


class Phrase(NamedTuple):
    text: str
    words: list[str]
    stems: list[str]
    trigrams: set[str]

    @classmethod
    def of(cls, text: str) -> "Phrase":
        words = re.findall(r"\w+", text) or [text]
        padded = f" {text} "
        trigrams = {padded[start : start + 3] for start in range(len(text))}
        return cls(text, words, [stem(word) for word in words], trigrams)


class Overlap(NamedTuple):
    anchor_words: float
    target_words: float
    extra_words: float
    target_letters: float
    letter_ratio: float
    words_shared: float
    stems_shared: float
    anchor_covered: float
    target_covered: float
    same_first: float
    same_last: float
    has_anchor_first: float
    has_anchor_last: float
    last_in_anchor: float
    holds_anchor: float
    within_anchor: float
    trigrams_shared: float
    anchor_trigrams_covered: float
    target_trigrams_covered: float
    common_prefix: float
    common_suffix: float
    is_acronym: float
    has_digit: float
    same_initials: float
    beginnings_covered: float
    stems_added: float
    stems_lost: float
    small_words: float
    is_plural: float
    is_participle: float


def overlap(anchor: Phrase, target: Phrase) -> Overlap:
    words, other_words = set(anchor.words), set(target.words)
    stems, other_stems = set(anchor.stems), set(target.stems)
    shared, grams = len(stems & other_stems), len(anchor.trigrams & target.trigrams)
    return Overlap(
        anchor_words=len(anchor.words),
        target_words=len(target.words),
        extra_words=len(target.words) - len(anchor.words),
        target_letters=len(target.text),
        letter_ratio=len(target.text) / len(anchor.text),
        words_shared=len(words & other_words) / len(words | other_words),
        stems_shared=shared / len(stems | other_stems),
        anchor_covered=shared / len(stems),
        target_covered=shared / len(other_stems),
        same_first=anchor.stems[0] == target.stems[0],
        same_last=anchor.stems[-1] == target.stems[-1],
        has_anchor_first=anchor.stems[0] in other_stems,
        has_anchor_last=anchor.stems[-1] in other_stems,
        last_in_anchor=target.stems[-1] in stems,
        holds_anchor=anchor.text in target.text,
        within_anchor=target.text in anchor.text,
        trigrams_shared=grams / len(anchor.trigrams | target.trigrams),
        anchor_trigrams_covered=grams / len(anchor.trigrams),
        target_trigrams_covered=grams / len(target.trigrams),
        common_prefix=_common_start(anchor.text, target.text) / len(anchor.text),
        common_suffix=_common_start(anchor.text[::-1], target.text[::-1]) / len(anchor.text),
        is_acronym=_abbreviates(anchor, target) or _abbreviates(target, anchor),
        has_digit=any(map(str.isdigit, target.text)),
        same_initials=_initials(anchor) == _initials(target),
        beginnings_covered=len({w[:3] for w in words} & {w[:3] for w in other_words}) / len(words),
        stems_added=len(other_stems) - shared,
        stems_lost=len(stems) - shared,
        small_words=len(other_words & SMALL_WORDS),
        is_plural=target.text.endswith("s"),
        is_participle=target.text.endswith(("ing", "ed")),
    )


def stem(word: str) -> str:
    return (word.removesuffix("s") if len(word) > 3 else word)[:STEM_LETTERS]


def _common_start(text: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, text, other)))


def _abbreviates(short: Phrase, long: Phrase) -> bool:
    return len(long.words) > 1 and _initials(long) in short.words


def _initials(phrase: Phrase) -> str:
    return "".join(word[0] for word in phrase.words)
