"""Answers a search among documents with its table: a row for each document and anchor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.runtime.turns import pause
from phrasematch.search.index.answers import Answer, Excerpt, Question, best_answer, judged_answers
from phrasematch.search.index.collection import ABOUT, Collection
from phrasematch.search.index.gist import opening_text
from phrasematch.search.index.postings import Numbers
from phrasematch.search.index.ranking import first_of_families, ranked, with_relatives
from phrasematch.search.index.signals import Probe
from phrasematch.search.language import queries, scanning
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import is_phrase
from phrasematch.search.reading.documents import Document, Paragraph
from phrasematch.search.scoring import LazyScorer

Row = dict[str, Any]

COLUMNS = ["anchor", "context", "rank", "id", "target", "score"]
QUOTE_COLUMNS = ["field", "sentence", "matches", "citation", "paragraph", "marks"]
# Those of earlier releases keep their places.
DOCUMENT_COLUMNS = [*COLUMNS, *ABOUT[:4], *QUOTE_COLUMNS, *ABOUT[4:], "relatives"]


@dataclass(frozen=True)
class DocumentSearch:
    collection: Collection
    scorer: LazyScorer
    allowed: Numbers
    families: bool
    """Whether a family is one result."""

    def for_anchors(
        self, anchors: Sequence[str], context: str, like: Sequence[int], top: int, candidates: int
    ) -> list[Row]:
        """A document must answer each term. A lone text, or `like` alone, only ranks."""
        collection, allowed = self.collection, self._without(like)
        if not len(allowed):
            return []
        probes = [Probe.of_text(collection, anchor) for anchor in anchors]
        probes += [Probe.of_document(collection, number) for number in like]
        must_answer = len(anchors) > 1 or any(map(is_phrase, anchors))
        count = max(candidates, top) if must_answer else top
        depth = with_relatives(collection, allowed, count) if self.families else count
        scores = ranked(collection, probes, allowed, depth, is_joint=len(anchors) > 1)
        texts = anchors or [opening_text(collection.document(like[0]))]
        questions = [Question.of(collection, text) for text in texts]
        found = self._answering(list(scores), questions, context, top, count, must_answer)

        rows = []
        for rank, (number, document, answers) in enumerate(found, 1):
            shared = self._about(number, document) | {"rank": rank, "score": scores[number]}
            shared["context"] = context or collection.context([number])
            for anchor, answer in zip(anchors or [""], answers, strict=True):
                rows.append(shared | {"anchor": anchor} | _answer_columns(anchor, answer, document))
        return rows

    def listing(self, where: str, top: int | None) -> list[Row]:
        """The allowed documents in the index's order, each with a place where the query holds."""
        query, numbers = queries.parse(where), self.allowed.tolist()
        if self.families:
            numbers = first_of_families(self.collection, numbers)
        places, rows = self.collection.sieve.places(query), []
        for rank, number in enumerate(numbers[:top], 1):
            pause()
            document = self.collection.document(number)
            row = {"anchor": where, "context": "", "rank": rank, "score": 1.0, "matches": ""}
            quote = _query_columns(query, document, places.get(number, []))
            rows.append(row | self._about(number, document) | quote)
        return rows

    def _answering(
        self,
        ranking: list[int],
        questions: Sequence[Question],
        context: str,
        top: int,
        candidates: int,
        must_answer: bool,
    ) -> Iterator[tuple[int, Document, list[Answer]]]:
        """Reads down the ranking, no further than it must, and in up to `candidates` families."""
        collection, texts = self.collection, [question.anchor.text for question in questions]
        groups = collection.families if self.families else np.arange(len(collection.table))
        read_groups = list(dict.fromkeys(groups[ranking]))[:candidates]
        waiting = np.array(ranking)[np.isin(groups[ranking], read_groups)].tolist()
        answered_groups: set[int] = set()
        while waiting and len(answered_groups) < top:
            pause()
            size = top - len(answered_groups)
            batch = [number for number in waiting[:size] if groups[number] not in answered_groups]
            waiting = waiting[size:]
            excerpts = [Excerpt.for_texts(collection, number, texts) for number in batch]
            if must_answer:
                contexts = [context or collection.context([number]) for number in batch]
                found = judged_answers(collection, self.scorer, questions, excerpts, contexts)
            else:
                found = [[best_answer(questions[0], excerpt, {})] for excerpt in excerpts]
            for number, excerpt, answers in zip(batch, excerpts, found, strict=True):
                is_answer = not must_answer or all(answer.quote.matches for answer in answers)
                if is_answer and groups[number] not in answered_groups:
                    answered_groups.add(groups[number])
                    yield number, excerpt.document, answers

    def _without(self, like: Sequence[int]) -> Numbers:
        if self.families:
            return self.collection.without_families(self.allowed, like)
        return self.allowed[~np.isin(self.allowed, like)]

    def _about(self, number: int, document: Document) -> Row:
        relatives = "; ".join(self.collection.relatives(number))
        stated = {"family": document.family, "relatives": relatives, "export": document.columns}
        return self.collection.about(number) | stated


def result_table(
    rows: list[Row], scorer: LazyScorer, has_ids: bool, relations: bool
) -> pd.DataFrame:
    """The export's columns come last. One that has a name of ours and other cells is renamed."""
    columns = ["query_id", *DOCUMENT_COLUMNS] if has_ids else DOCUMENT_COLUMNS
    table = pd.DataFrame(rows, columns=[*columns, "term"])
    if relations:
        matched = table[(table["target"] != "") & table["term"].notna()]
        pairs = matched[["context", "target"]].assign(anchor=matched["term"])
        table = table.join(scorer().relations(pairs, independent=True))
        table = table.fillna({"relation": "", "probability": 0.0})
    table = table.drop(columns="term")
    export = pd.DataFrame([row["export"] for row in rows], table.index)
    for name in table.columns.intersection(export.columns):
        cells = export.pop(name).dropna()
        if (cells != table.loc[cells.index, name]).any():
            export[f"{name} (export)"] = cells
    return table.join(export.fillna(""))


def _answer_columns(anchor: str, answer: Answer, document: Document) -> Row:
    quote, citation = answer.quote, document.paragraphs[answer.position].citation
    row = {"term": anchor, "target": "", "marks": [list(mark) for mark in quote.marks()]}
    if quote.matches:
        row |= {"term": quote.matches[0].term, "target": quote.wording(quote.matches[0])}
    return row | quote.columns() | {"citation": citation, "paragraph": answer.position}


def _query_columns(query: queries.Query, document: Document, positions: list[int]) -> Row:
    """Of the first sentence that has the query's words, or else of the document's first text."""
    paragraphs = document.paragraphs
    worded = [position for position in positions if position >= 0]
    worded.sort(key=lambda position: paragraphs[position].section == "title")
    holding = (position for position in worded if scanning.spans(query, paragraphs[position]))
    position = next(holding, min(len(document.section("title")), len(paragraphs) - 1))
    paragraph = paragraphs[position]
    sentences = split_sentences(paragraph.text)
    marks: list[tuple[int, int]] = []
    for text in [*sentences, paragraph.text]:  # NEAR may reach across sentences
        if marks := scanning.spans(query, Paragraph(paragraph.section, text, "")):
            break
    else:
        text = next(iter(sentences), paragraph.text)
    return {
        "target": text[slice(*marks[0])] if marks else "",
        "field": paragraph.section,
        "sentence": text,
        "citation": paragraph.citation,
        "paragraph": position,
        "marks": _apart(marks),
    }


def _apart(spans: list[tuple[int, int]]) -> list[list[int]]:
    """Those that overlap are joined."""
    marks: list[list[int]] = []
    for start, end in sorted(spans):
        if marks and start <= marks[-1][1]:
            marks[-1][1] = max(marks[-1][1], end)
        else:
            marks.append([start, end])
    return marks
