"""Finds the sentences in which a document answers an anchor's terms, in their words or others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from phrasematch.search.index.collection import Collection
from phrasematch.search.index.passages import Vectors
from phrasematch.search.language.matches import Anchor, Quote, Sentence
from phrasematch.search.scoring import LazyScorer, judge

# The most wordings of a document that are judged against one term.
MOST_WORDINGS = 6


@dataclass(frozen=True)
class Question:
    anchor: Anchor
    term_cosines: dict[str, Vectors]
    """For each of its terms, the rarest first, the cosine of every phrase of the index."""
    weights: dict[str, float]
    """The inverse document frequency of each word, by its stem."""


@dataclass(frozen=True)
class Answer:
    """A document's, to one anchor."""

    context: str
    term_score: float
    """The mean, over the terms, of each one's best score. A related wording counts too."""
    quotes: list[Quote]
    """Of each sentence, the best first. Those in which a term is matched come before the rest."""


class TermPair(NamedTuple):
    anchor: str
    """A term that is looked for."""
    target: str
    """A wording of the document."""
    context: str


class Judgement(NamedTuple):
    score: float
    is_match: bool


def find_answers(
    collection: Collection,
    scorer: LazyScorer,
    questions: Sequence[Question],
    documents: Sequence[int],
    context: str,
    pair_count: int,
) -> dict[int, list[Answer]]:
    """Each document's, for each question. The model judges up to `pair_count` pairs for each."""
    term_cosines = _rarest_first(questions)
    sentences = {document: collection.sentences(document) for document in documents}
    contexts = {document: context or collection.context([document]) for document in documents}
    wordings_for_term = min(max(pair_count // len(term_cosines), 1), MOST_WORDINGS)

    pairs: dict[int, list[TermPair]] = {document: [] for document in documents}
    for document in documents:
        phrases = collection.terms(document)
        lacking = [term for term in term_cosines if not _is_quoted(term, sentences[document])]
        for term in lacking[:pair_count]:
            nearest = phrases[np.argsort(-term_cosines[term][phrases], kind="stable")]
            for phrase in nearest[:wordings_for_term]:
                wording = collection.phrases[phrase]
                pairs[document].append(TermPair(term, wording, contexts[document]))

    judgements = _judged(scorer, [pair for document in documents for pair in pairs[document]])
    answers = {}
    for document in documents:
        judged = {pair: judgements[pair] for pair in pairs[document]}
        answers[document] = [
            _answer(question, sentences[document], judged, contexts[document])
            for question in questions
        ]
    return answers


def _rarest_first(questions: Sequence[Question]) -> dict[str, Vectors]:
    """Every question's rarest term, then its next, and so on."""
    term_cosines: dict[str, Vectors] = {}
    for same_rank in zip_longest(*(question.term_cosines.items() for question in questions)):
        term_cosines.update(entry for entry in same_rank if entry)
    return term_cosines


def _is_quoted(term: str, sentences: Sequence[Sentence]) -> bool:
    return any(any(sentence.quotations(term)) for sentence in sentences)


def _judged(scorer: LazyScorer, pairs: Sequence[TermPair]) -> dict[TermPair, Judgement]:
    """Each pair alone, so that whether a document answers does not depend on the others."""
    distinct = list(dict.fromkeys(pairs))
    if not distinct:
        return {}
    table = judge(scorer(), pd.DataFrame(distinct))
    judgements = map(Judgement, table["score"].tolist(), table["is_match"].tolist())
    return dict(zip(distinct, judgements, strict=True))


def _answer(
    question: Question,
    sentences: Sequence[Sentence],
    judgements: Mapping[TermPair, Judgement],
    context: str,
) -> Answer:
    best_scores = dict.fromkeys(question.term_cosines, 0.0)
    matching: dict[str, dict[str, float]] = {term: {} for term in question.term_cosines}
    for (term, wording, _), (score, is_match) in judgements.items():
        if term in matching:
            best_scores[term] = max(best_scores[term], score)
            if is_match:
                matching[term][wording] = score
    quotes = [Quote.of(sentence, matching, question.weights) for sentence in sentences]
    for quote in quotes:
        for match in quote.matches:
            best_scores[match.term] = max(best_scores[match.term], match.score)

    def order(quote: Quote) -> tuple[bool, float, bool]:
        """A title seldom says as much as a sentence that matches as well."""
        return not quote.matches, -quote.coverage, quote.sentence.field == "title"

    return Answer(context, float(np.mean(list(best_scores.values()))), sorted(quotes, key=order))
