"""Finds the few sentences of a document that are worth a model's reading, by words and vectors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phrasematch.search.charts.judges import Embed, Vectors
from phrasematch.search.charts.wording import Limitation, WordOverlap
from phrasematch.search.language.conflicts import differences
from phrasematch.search.language.matches import Sentence, stems
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import document_terms
from phrasematch.search.reading.documents import Paragraph

COMPARED = 20
CANDIDATES = 6
# Beside the cosine and the share of the words, which count 1 each.
ORDER_WEIGHT = 0.3
REPEATED_SHARE = 0.8


class CandidateSentence(NamedTuple):
    comparison: WordOverlap
    paragraph: int
    promise: float
    """Orders the candidates of one cell."""


class Sentences:
    """Those of one document."""

    def __init__(self, paragraphs: Sequence[Paragraph], embed: Embed) -> None:
        texts, self._paragraphs = [], []
        for position, paragraph in enumerate(paragraphs):
            for text in split_sentences(paragraph.text):
                texts.append(text)
                self._paragraphs.append(position)
        sections = [paragraphs[position].section for position in self._paragraphs]
        self._sentences = list(map(Sentence, sections, texts, document_terms(texts)))
        self._is_title = np.array(sections) == "title"
        self._embed, self._vectors = embed, embed(texts) if texts else np.empty(0)
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, sentence in enumerate(self._sentences):
            long_forms = [key for term in sentence.terms for key in stems(term.wording)]
            for key in {*sentence.stems, *long_forms}:
                self._holders[key].append(number)

    def candidates(
        self, limitations: Sequence[Limitation], with_title: bool
    ) -> list[CandidateSentence]:
        """The best first, each with the alternative that suits it."""
        if not self._sentences:
            return []
        cosines = self._embed([limitation.text for limitation in limitations]) @ self._vectors.T
        scores = cosines + np.array([self._shared(limitation) for limitation in limitations])
        numbers = np.argsort(-scores.max(axis=0), kind="stable")
        if not with_title:
            numbers = numbers[~self._is_title[numbers]]
        near = []
        for number in numbers[:COMPARED].tolist():
            best = scores[:, number].argmax()
            comparison = WordOverlap(limitations[best], self._sentences[number])
            promise = float(scores[best, number]) + ORDER_WEIGHT * comparison.order
            near.append(CandidateSentence(comparison, self._paragraphs[number], promise))
        distinct: list[CandidateSentence] = []
        for candidate in sorted(near, key=lambda candidate: -candidate.promise):
            if not any(_repeats(candidate, earlier) for earlier in distinct):
                distinct.append(candidate)
        return distinct[:CANDIDATES]

    def _shared(self, limitation: Limitation) -> Vectors:
        """Each sentence's share of the words. One that most sentences have counts for less."""
        total, shares = 0.0, np.zeros(len(self._sentences), np.float32)
        for key, weight in limitation.weights.items():
            holders = self._holders.get(key, [])
            rarity = math.log((len(self._sentences) + 1) / (len(holders) + 0.5))
            shares[holders] += weight * rarity
            total += weight * rarity
        return shares / (total or 1)


def _repeats(candidate: CandidateSentence, earlier: CandidateSentence) -> bool:
    """A patent says much in its abstract, its summary and its claims alike."""
    comparison, earlier_comparison = candidate.comparison, earlier.comparison
    words, earlier_words = set(comparison.sentence.stems), set(earlier_comparison.sentence.stems)
    is_alike = len(words & earlier_words) > REPEATED_SHARE * len(words | earlier_words)
    # Examples that differ only in an amount or a name are no repeats.
    details = (
        differences(earlier_comparison.sentence.text, comparison.sentence.text) if is_alike else []
    )
    return is_alike and not details and comparison.coverage <= earlier_comparison.coverage
