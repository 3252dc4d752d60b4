"""Finds the few sentences of a document that are worth a close reading."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phrasematch.search.charts.judges import Judges, Vectors
from phrasematch.search.charts.wording import Limitation, WordOverlap
from phrasematch.search.language.conflicts import differences
from phrasematch.search.language.matches import Sentence, stems
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import document_terms
from phrasematch.search.reading.documents import Paragraph

COMPARED = 20
RERANKED = 10
CANDIDATES = 6
# Beside the share of the words, which counts 1.
COSINE_WEIGHT, ORDER_WEIGHT, RELEVANCE_WEIGHT = 0.25, 0.1, 0.1
REPEATED_SHARE = 0.8
_LONG_WORD = re.compile(r"(?<![\w-])[A-Za-z]{5,}")


class CandidateSentence(NamedTuple):
    comparison: WordOverlap
    paragraph: int
    promise: float
    """Orders the candidates of one cell."""


class Sentences:
    """Those of one document."""

    def __init__(self, paragraphs: Sequence[Paragraph], judges: Judges) -> None:
        texts, self._paragraphs = [], []
        for position, paragraph in enumerate(paragraphs):
            for text in split_sentences(paragraph.text):
                texts.append(text)
                self._paragraphs.append(position)
        sections = [paragraphs[position].section for position in self._paragraphs]
        self._sentences = list(map(Sentence, sections, texts, document_terms(texts)))
        self._is_title = np.array(list(map(_is_title, paragraphs)))[self._paragraphs]
        self._judges, self._vectors = judges, judges.embed(texts) if texts else np.empty(0)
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
        texts = [limitation.text for limitation in limitations]
        cosines = self._judges.embed(texts) @ self._vectors.T
        shares = np.array([self._shared(limitation) for limitation in limitations])
        scores = cosines + shares
        numbers = np.argsort(-scores.max(axis=0), kind="stable")
        if not with_title:
            numbers = numbers[~self._is_title[numbers]]
        distinct: list[CandidateSentence] = []
        for number in numbers[:COMPARED].tolist():
            best = int(scores[:, number].argmax())
            comparison = WordOverlap(limitations[best], self._sentences[number])
            promise = shares[best, number] + COSINE_WEIGHT * cosines[best, number]
            promise += ORDER_WEIGHT * comparison.order
            candidate = CandidateSentence(comparison, self._paragraphs[number], float(promise))
            if not any(_repeats(candidate, earlier) for earlier in distinct):
                distinct.append(candidate)
        return self._reranked(distinct[:RERANKED])[:CANDIDATES]

    def _reranked(self, candidates: list[CandidateSentence]) -> list[CandidateSentence]:
        comparisons = [candidate.comparison for candidate in candidates]
        pairs = [(found.limitation.text, found.sentence.text) for found in comparisons]
        reranked = [
            candidate._replace(promise=candidate.promise + RELEVANCE_WEIGHT * relevance)
            for candidate, relevance in zip(candidates, self._judges.rate(pairs), strict=True)
        ]
        return sorted(reranked, key=lambda candidate: -candidate.promise)

    def _shared(self, limitation: Limitation) -> Vectors:
        """Each sentence's share of the words. One that most sentences have counts for less."""
        total, shares = 0.0, np.zeros(len(self._sentences), np.float32)
        for key, weight in limitation.weights.items():
            holders = self._holders.get(key, [])
            rarity = math.log((len(self._sentences) + 1) / (len(holders) + 0.5))
            shares[holders] += weight * rarity
            total += weight * rarity
        return shares / (total or 1)


def _is_title(paragraph: Paragraph) -> bool:
    """The document's, or a heading within it, whose long words all have capitals."""
    words = _LONG_WORD.findall(paragraph.text)
    is_open = not paragraph.text.rstrip().endswith((".", ";", ":", ","))
    is_heading = is_open and bool(words) and all(word[0].isupper() for word in words)
    return paragraph.section == "title" or (paragraph.section == "description" and is_heading)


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
