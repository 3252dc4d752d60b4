"""Finds the sentence in which a document answers an anchor, in its words or in others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from phrasematch.search.index.collection import Collection
from phrasematch.search.index.gist import opening_positions
from phrasematch.search.index.ranking import paragraphs_by_words
from phrasematch.search.language.matches import Anchor, Quote, Sentence
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import document_terms, stem
from phrasematch.search.reading.documents import Document
from phrasematch.search.scoring import LazyScorer, judge

# Besides a document's opening, this many of its paragraphs are read for each anchor.
PARAGRAPHS = 2
# The wordings of a document that the model judges against an anchor. They take most of the time.
PAIRS = 4
# Below this cosine, a wording is not worth the model's time.
LEAST_COSINE = 0.3


class Excerpt(NamedTuple):
    """What is read of a document."""

    document: Document
    sentences: list[Sentence]
    positions: list[int]
    """Of each sentence's paragraph."""

    @classmethod
    def of(cls, document: Document, paragraphs: Iterable[int]) -> "Excerpt":
        positions, texts = [], []
        for position in sorted(set(paragraphs)):
            sentences = split_sentences(document.paragraphs[position].text)
            texts += sentences
            positions += [position] * len(sentences)
        sections = [document.paragraphs[position].section for position in positions]
        return cls(document, list(map(Sentence, sections, texts, document_terms(texts))), positions)

    @classmethod
    def for_texts(cls, collection: Collection, number: int, texts: Sequence[str]) -> "Excerpt":
        document = collection.document(number)
        positions = opening_positions(document)
        for text in texts:
            positions += paragraphs_by_words(collection, document, text)[:PARAGRAPHS]
        return cls.of(document, positions)

    def wordings(self) -> list[str]:
        terms = (term for sentence in self.sentences for term in sentence.terms)
        return list(dict.fromkeys(term.wording for term in terms))


@dataclass(frozen=True)
class Question:
    anchor: Anchor
    weights: dict[str, float]
    """The rarity of each word, by its stem."""

    @classmethod
    def of(cls, collection: Collection, text: str) -> "Question":
        anchor = Anchor.of(text)
        return cls(anchor, {stem(word): collection.rarity(word) or 0.01 for word in anchor.words})


class Answer(NamedTuple):
    quote: Quote
    position: int
    """Of its paragraph in the document."""


def best_answer(
    question: Question, excerpt: Excerpt, judged: Mapping[str, Mapping[str, float]]
) -> Answer:
    """`judged` has, for a term, the wordings that the model takes for its matches."""
    scores = {term: judged.get(term, {}) for term in question.anchor.terms}
    quotes = [Quote.of(sentence, scores, question.weights) for sentence in excerpt.sentences]
    if not quotes:  # it has only figures
        paragraph = excerpt.document.paragraphs[0]
        return Answer(Quote(Sentence(paragraph.section, paragraph.text, []), [], [], 0.0), 0)

    def order(answer: Answer) -> tuple[bool, float, bool]:
        """A title seldom says as much as a sentence that matches as well."""
        quote = answer.quote
        return not quote.matches, -quote.coverage, quote.sentence.field == "title"

    return min(map(Answer, quotes, excerpt.positions), key=order)


def judged_answers(
    collection: Collection,
    scorer: LazyScorer,
    questions: Sequence[Question],
    excerpts: Sequence[Excerpt],
    contexts: Sequence[str],
) -> list[list[Answer]]:
    """Each document's, for each question. The model is asked only where no term is quoted."""
    pairs = []
    for row, (excerpt, context) in enumerate(zip(excerpts, contexts, strict=True)):
        for question in questions:
            if not best_answer(question, excerpt, {}).quote.matches:
                nearest = _nearest_pairs(collection, question.anchor.terms, excerpt.wordings())
                pairs += [(row, term, wording, context) for term, wording in nearest]
    judged: list[dict[str, dict[str, float]]] = [{} for _ in excerpts]
    if pairs:
        table = pd.DataFrame(pairs, columns=["row", "anchor", "target", "context"])
        distinct = table.drop(columns="row").drop_duplicates(ignore_index=True)
        table = table.merge(distinct.join(judge(scorer(), distinct)))
        for match in table[table["is_match"]].to_dict("records"):
            judged[match["row"]].setdefault(match["anchor"], {})[match["target"]] = match["score"]
    return [
        [best_answer(question, excerpt, matches) for question in questions]
        for excerpt, matches in zip(excerpts, judged, strict=True)
    ]


def _nearest_pairs(
    collection: Collection, terms: list[str], wordings: list[str]
) -> list[tuple[str, str]]:
    if not wordings:
        return []
    cosines = collection.embed_terms(terms) @ collection.embed_terms(wordings).T
    nearest = np.argsort(-cosines, axis=None, kind="stable")[:PAIRS]
    cells = zip(*np.unravel_index(nearest, cosines.shape), strict=True)
    return [
        (terms[row], wordings[column])
        for row, column in cells
        if cosines[row, column] >= LEAST_COSINE
    ]
