"""What a searcher asks of an index of documents: a search, a term's synonyms, a claim chart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.errors import PhraseMatchError
from phrasematch.search.index.collection import Collection, Numbers
from phrasematch.search.language.matches import MATCH, Evidence, contains, plain

ABOUT = ["title", "date", "classes", "link"]
SEARCH_COLUMNS = ["anchor", "context", "rank", "id", "target", "score"]
SEARCH_COLUMNS += [*ABOUT, "field", "sentence", "matches"]
SYNONYM_COLUMNS = ["anchor", "context", "rank", "target", "score", "relation", "probability"]
SYNONYM_COLUMNS += ["documents", "id", "sentence"]
# The pairs of terms that the model judges for each document. They take most of the time.
PHRASE_PAIRS, TEXT_PAIRS, CHART_PAIRS = 6, 6, 24
# With less of an element answered, a sentence mostly shares one common term with it.
CELL_COVERAGE = 0.2
SYNONYM_CANDIDATES = 40


def search(
    collection: Collection,
    queries: pd.DataFrame,
    is_joint: bool,
    allowed: Numbers,
    top: int,
    candidates: int,
    relations: bool,
) -> pd.DataFrame:
    """Each row of `queries` is a search of its own, unless they are joint."""
    records, rows = queries.to_dict("records"), []
    for own in [records] if is_joint else [[record] for record in records]:
        anchors = [record["anchor"] for record in own]
        results = _results(collection, anchors, own[0]["context"], allowed, top, candidates)
        rows += [{**row, "query_id": own[0].get("id")} for row in results]
    columns = ["query_id", *SEARCH_COLUMNS] if "id" in queries else SEARCH_COLUMNS
    table = pd.DataFrame(rows, columns=[*columns, "term"])
    if relations:
        pairs = table[["context", "target"]].assign(anchor=table["term"])[table["target"] != ""]
        table = table.join(collection.matcher().relations(pairs, independent=True))
        table = table.fillna({"relation": "", "probability": 0.0})
    return table.drop(columns="term")


def _results(
    collection: Collection,
    anchors: Sequence[str],
    context: str,
    allowed: Numbers,
    top: int,
    candidates: int,
) -> list[dict[str, Any]]:
    """The best documents that answer all the anchors, with a row for each anchor."""
    queries = list(map(collection.query, anchors))
    estimates = np.min([collection.estimates(query) for query in queries], axis=0)
    documents = _highest(estimates, allowed, max(candidates, top))
    terms = sum(len(query.anchor.terms) for query in queries)
    pairs = len(queries) * (PHRASE_PAIRS if terms == len(queries) else min(terms, TEXT_PAIRS))
    # A text can be about the same thing as a document with which it has no term in common.
    is_text = len(queries) == 1 and terms > 1
    ranking = []
    for document, answers in zip(
        documents, collection.answers(queries, documents, context, pairs), strict=True
    ):
        if is_text or all(answer.evidence[0].matches for answer in answers):
            scores = list(map(collection.score, queries, [document] * len(queries), answers))
            ranking.append((float(np.mean(scores)), document, answers))
    ranking.sort(key=lambda entry: -entry[0])
    rows = []
    for rank, (score, document, answers) in enumerate(ranking[:top], 1):
        for anchor, answer in zip(anchors, answers, strict=True):
            best = answer.evidence[0]
            row = {"anchor": anchor, "context": answer.context, "rank": rank, "score": score}
            row |= {"term": anchor, "target": ""}
            if best.matches:
                row |= {"term": best.matches[0].term, "target": best.wording(best.matches[0])}
            rows.append(row | _about(collection, document) | _quotation(best))
    return rows


def synonyms(
    collection: Collection, anchor: str, context: str, allowed: Numbers, top: int
) -> pd.DataFrame:
    places = collection.places[collection.places["document"].isin(allowed)]
    counts = places.groupby("phrase")["document"].nunique()
    [cosines] = collection.cosines([anchor])
    # Of two wordings that are equally near, the one in common use matters more.
    nearness = cosines[counts.index] + 0.03 * np.log(counts)
    wanted = max(SYNONYM_CANDIDATES, 2 * top)
    nearest = nearness.nlargest(20 * wanted).index.tolist()
    # Those that merely add a word to the anchor would crowd out all others.
    longer = [at for at in nearest if contains(collection.phrases[at], anchor)]
    same = [at for at in longer if plain(collection.phrases[at]) == plain(anchor)]
    others = [at for at in nearest if at not in longer]
    # An abbreviation and its term stand at the same places.
    span = ["sentence", "start", "end"]
    twins = places.merge(places.loc[places["phrase"].isin(same), span])["phrase"].tolist()
    chosen = list(dict.fromkeys([*twins, *longer[: wanted // 4], *others[:wanted]]))
    if not chosen:
        return pd.DataFrame(columns=SYNONYM_COLUMNS)

    context = context or collection.context(places[places["phrase"].isin(chosen[:10])]["document"])
    targets = [collection.phrases[at] for at in chosen]
    table = pd.DataFrame({"anchor": anchor, "context": context, "target": targets}, index=chosen)
    options: dict[str, Any] = {"top": len(table), "independent": True, "keep_rows": True}
    matcher = collection.matcher()
    relations = matcher._has_ratings  # a model without them still gives scores
    table = matcher.rank(
        anchor, table.assign(relation="", probability=0.0), context, relations=relations, **options
    )
    for known, relation in ((twins, "abbreviation"), (same, "same")):
        table.loc[known, ["score", "relation", "probability"]] = (1.0, relation, 1.0)
    table = table.assign(documents=counts)[table["score"] >= MATCH]
    table = table.sort_values(["score", "documents"], ascending=False).head(top)
    examples = places.drop_duplicates("phrase").set_index("phrase").loc[table.index]
    return table.assign(
        rank=range(1, len(table) + 1),
        id=collection.documents["id"].to_numpy()[examples["document"]],
        sentence=[collection.sentence_text(at) for at in examples["sentence"]],
    ).reset_index(drop=True)[SYNONYM_COLUMNS]


def best_documents(collection: Collection, claim: str, allowed: Numbers, top: int) -> list[int]:
    if not len(allowed):
        raise PhraseMatchError("no document passes the filters. Widen --before or --cpc.")
    return _highest(collection.estimates(collection.query(claim)), allowed, top)


def chart(
    collection: Collection, elements: Sequence[str], documents: Sequence[int], context: str
) -> pd.DataFrame:
    """A row for each document and element."""
    queries = list(map(collection.query, elements))
    # `a lamp that shows wear of said membrane` is not answered by the membrane alone.
    introduced, seen = [], set[str]()
    for query in queries:
        terms = set(query.anchor.terms)
        # `the pump` may refer to `a dosing pump`.
        new = {term for term in terms if not any(f" {one}".endswith(f" {term}") for one in seen)}
        introduced.append(new or terms)
        seen |= terms
    rows = []
    for document, answers in zip(
        documents, collection.answers(queries, documents, context, CHART_PAIRS), strict=True
    ):
        for at, (query, answer) in enumerate(zip(queries, answers, strict=True)):
            row = {"number": at + 1, "element": query.anchor.text, **_about(collection, document)}
            row |= {"score": 0.0, "field": "", "sentence": "", "matches": ""}
            row |= {"missing": ", ".join(query.anchor.terms), "marks": []}
            for evidence in answer.evidence:
                matched = {match.term for match in evidence.matches}
                if evidence.coverage >= CELL_COVERAGE and matched & introduced[at]:
                    missing = ", ".join(t for t in query.anchor.terms if t not in matched)
                    row |= {"score": evidence.coverage, **_quotation(evidence)}
                    row |= {"missing": missing, "marks": evidence.marks()}
                    break
            rows.append(row)
    return pd.DataFrame(rows)


def _highest(scores: Any, allowed: Numbers, count: int) -> list[int]:
    return [int(at) for at in allowed[np.argsort(-scores[allowed], kind="stable")[:count]]]


def _about(collection: Collection, document: int) -> dict[str, Any]:
    return {name: collection.documents[name].iat[document] for name in ("id", *ABOUT)}


def _quotation(evidence: Evidence) -> dict[str, Any]:
    sentence = evidence.sentence
    return {"field": sentence.field, "sentence": sentence.text, "matches": evidence.summary()}
