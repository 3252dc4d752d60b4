"""Ranks documents for an anchor.

Vectors rank them all. The model then judges a few pairs of terms in the best of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.runtime.turns import pause
from phrasematch.search.index.answers import Answer, Question, find_answers
from phrasematch.search.index.collection import ABOUT, LIKE_WORD, Collection, Numbers
from phrasematch.search.index.passages import Vectors
from phrasematch.search.language.matches import Anchor
from phrasematch.search.language.terms import stem
from phrasematch.search.scoring import LazyScorer

COLUMNS = ["anchor", "context", "rank", "id", "target", "score"]
DOCUMENT_COLUMNS = [*COLUMNS, *ABOUT, "field", "sentence", "matches"]
# A document's score is the weighted mean of these. benchmarks/documents.py has the queries.
WEIGHTS = {"passage": 1.0, "like words": 0.35, "same words": 0.25, "terms": 0.2}
SAME_WORD = 0.8
# By about this much a synonym's cosine exceeds that of a document's nearest word to a random one.
LIKE_WORD_MARGIN = 0.2
# The pairs of terms that the model judges for each document and anchor. They take most of the time.
PAIRS = 6


@dataclass(frozen=True)
class Query(Question):
    signals: dict[str, Vectors]
    """How near each document comes, by the names of `WEIGHTS`. Only "terms" needs the model."""

    @classmethod
    def of(cls, text: str, collection: Collection) -> "Query":
        anchor, count = Anchor.of(text), len(collection.documents)
        like_words, same_words = np.zeros(count, np.float32), np.zeros(count, np.float32)
        rarities = []
        for vector in collection.retriever.whole(anchor.words):
            pause()
            nearest = collection.nearest_word(vector)
            has_word = nearest > SAME_WORD
            rarity = float(np.log((count + 1) / (has_word.sum() + 0.5)))
            like_words += nearest.clip(max=LIKE_WORD) / len(anchor.words)
            same_words += rarity * has_word
            rarities.append(rarity)
        signals = {
            "passage": collection.nearest_passage(text),
            "like words": ((like_words - collection.chance) / LIKE_WORD_MARGIN).clip(0, 1),
            # Cubed, since a shared word says little unless most are shared.
            "same words": (same_words / sum(rarities)) ** 3,
        }
        weights = dict(zip(map(stem, anchor.words), rarities, strict=True))

        def term_rarity(term: str) -> float:
            return sum(weights.get(stem(word), 0) for word in term.split())

        terms = sorted(anchor.terms, key=term_rarity, reverse=True)
        term_cosines = dict(zip(terms, collection.cosines(terms), strict=True))
        return cls(anchor, term_cosines, weights, signals)

    def estimates(self, collection: Collection) -> Vectors:
        """Each document's score without the model, for which a lone term's cosine stands in."""
        signals = dict(self.signals)
        if len(self.term_cosines) == 1:
            [cosines] = self.term_cosines.values()
            signals["terms"] = collection.nearest_term(cosines)
        return np.asarray(sum(WEIGHTS[name] * values for name, values in signals.items()))

    def score(self, document: int, answer: Answer) -> float:
        signals = {name: values[document] for name, values in self.signals.items()}
        signals["terms"] = answer.term_score
        weighted = sum(WEIGHTS[name] * value for name, value in signals.items())
        return min(float(weighted / sum(WEIGHTS.values())), 1.0)


def best_estimated(
    collection: Collection, queries: Sequence[Query], allowed: Numbers, count: int
) -> list[int]:
    """The documents that the vectors put first. Of several queries, the worst met counts."""
    estimates = np.min([query.estimates(collection) for query in queries], axis=0)
    order = np.argsort(-estimates[allowed], kind="stable")
    return [int(document) for document in allowed[order[:count]]]


def search_documents(
    collection: Collection,
    scorer: LazyScorer,
    anchors: pd.DataFrame,
    is_joint: bool,
    allowed: Numbers,
    top: int,
    candidates: int,
    relations: bool,
) -> pd.DataFrame:
    """Each row of `anchors` is a search of its own, unless they are joint."""
    records, rows = anchors.to_dict("records"), []
    searches = [records] if is_joint else [[record] for record in records]
    for search in searches:
        queries = [Query.of(record["anchor"], collection) for record in search]
        documents = best_estimated(collection, queries, allowed, max(candidates, top))
        results = _results(collection, scorer, queries, documents, search[0]["context"], top)
        rows += [{**row, "query_id": search[0].get("id")} for row in results]
    columns = ["query_id", *DOCUMENT_COLUMNS] if "id" in anchors else DOCUMENT_COLUMNS
    table = pd.DataFrame(rows, columns=[*columns, "term"])
    if relations:
        matched = table[table["target"] != ""]
        pairs = matched[["context", "target"]].assign(anchor=matched["term"])
        table = table.join(scorer().relations(pairs, independent=True))
        table = table.fillna({"relation": "", "probability": 0.0})
    return table.drop(columns="term")


def _results(
    collection: Collection,
    scorer: LazyScorer,
    queries: Sequence[Query],
    documents: Sequence[int],
    context: str,
    top: int,
) -> list[dict[str, Any]]:
    """The best of the documents that answer all the queries, with a row for each query."""
    term_count = sum(len(query.anchor.terms) for query in queries)
    are_phrases = term_count == len(queries)
    pairs_for_query = PAIRS if are_phrases else min(term_count, PAIRS)
    answers = find_answers(
        collection, scorer, queries, documents, context, pairs_for_query * len(queries)
    )
    # A text can be about the same thing as a document with which it has no term in common.
    is_lone_text = len(queries) == 1 and not are_phrases
    scores = {}
    for document in documents:
        if is_lone_text or all(answer.quotes[0].matches for answer in answers[document]):
            answered = zip(queries, answers[document], strict=True)
            scores[document] = np.mean(
                [query.score(document, answer) for query, answer in answered]
            )

    rows = []
    ranking = sorted(scores, key=lambda document: -scores[document])
    for rank, document in enumerate(ranking[:top], 1):
        for query, answer in zip(queries, answers[document], strict=True):
            anchor, quote = query.anchor.text, answer.quotes[0]
            row = {"anchor": anchor, "context": answer.context, "term": anchor, "target": ""}
            if quote.matches:
                row |= {"term": quote.matches[0].term, "target": quote.wording(quote.matches[0])}
            place = {"rank": rank, "score": float(scores[document])}
            rows.append(row | place | collection.about(document) | quote.columns())
    return rows
