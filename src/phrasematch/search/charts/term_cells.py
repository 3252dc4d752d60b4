"""Sets a claim's elements against documents: a cell is the sentence that answers best."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.errors import PhraseMatchError
from phrasematch.search.index.answers import Answer, find_answers
from phrasematch.search.index.collection import Collection, Numbers
from phrasematch.search.index.ranking import Query, best_estimated
from phrasematch.search.scoring import LazyScorer

# The pairs of terms that the model judges for each document.
PAIRS = 24
# With less of an element answered, a sentence mostly shares one common term with it.
LEAST_COVERAGE = 0.2


def nearest_documents(collection: Collection, claim: str, allowed: Numbers, top: int) -> list[int]:
    if not len(allowed):
        raise PhraseMatchError("no document passes the filters. Widen --before or --cpc.")
    return best_estimated(collection, [Query.of(claim, collection)], allowed, top)


def chart_cells(
    collection: Collection,
    scorer: LazyScorer,
    elements: Sequence[str],
    documents: Sequence[int],
    context: str,
) -> pd.DataFrame:
    """A row for each document and element."""
    queries = [Query.of(element, collection) for element in elements]
    terms = [query.anchor.terms for query in queries]
    introduced = _introduced(terms)
    answers = find_answers(collection, scorer, queries, documents, context, PAIRS)
    rows = []
    for document in documents:
        for position, answer in enumerate(answers[document]):
            element = {"number": position + 1, "element": elements[position]}
            cell = _cell(answer, terms[position], introduced[position])
            rows.append(element | collection.about(document) | cell)
    return pd.DataFrame(rows)


def best_answered_first(cells: pd.DataFrame) -> pd.DataFrame:
    totals = cells.groupby("id")["score"].transform("sum")
    return cells.iloc[np.argsort(-totals, kind="stable")].reset_index(drop=True)


def _introduced(terms_of_elements: Sequence[list[str]]) -> list[set[str]]:
    """The terms that each element brings in, or all of its own if it brings in none.

    `a lamp that shows wear of said membrane` is not answered by the membrane alone.
    """
    introduced, seen = [], set[str]()

    def refers_back(term: str) -> bool:
        """`the pump` may refer to `a dosing pump`."""
        return any(f" {earlier}".endswith(f" {term}") for earlier in seen)

    for terms in terms_of_elements:
        new = {term for term in terms if not refers_back(term)}
        introduced.append(new or set(terms))
        seen.update(terms)
    return introduced


def _cell(answer: Answer, terms: list[str], introduced: set[str]) -> dict[str, Any]:
    for quote in answer.quotes:
        matched = {match.term for match in quote.matches}
        if quote.coverage >= LEAST_COVERAGE and matched & introduced:
            missing = ", ".join(term for term in terms if term not in matched)
            found = {"score": quote.coverage, **quote.columns()}
            return found | {"missing": missing, "marks": quote.marks()}
    nothing = {"score": 0.0, "field": "", "sentence": "", "matches": ""}
    return nothing | {"missing": ", ".join(terms), "marks": []}
