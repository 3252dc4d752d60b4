"""Sets a claim's elements against documents. A cell depends on its element and document alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from phrasematch.search.charts.candidates import Sentences
from phrasematch.search.charts.judges import Judges
from phrasematch.search.charts.passages import ANSWERED, NONE, STATUSES, Passage, read_passages
from phrasematch.search.charts.wording import Limitation, WordOverlap, joined
from phrasematch.search.language.claims import Element
from phrasematch.search.language.matches import Sentence
from phrasematch.search.language.terms import content_words, document_terms
from phrasematch.search.reading.documents import Paragraph

__all__ = ["ANSWERED", "STATUSES", "ChartedDocument", "Judges", "chart_cells", "quoted"]


class ChartedDocument(NamedTuple):
    about: dict[str, Any]
    """Its columns, such as `id` and `title`."""
    paragraphs: Sequence[Paragraph]
    context: str = ""
    """The patent class in which terms are compared."""


def chart_cells(
    elements: Sequence[Element], documents: Sequence[ChartedDocument], judges: Judges
) -> pd.DataFrame:
    """A row for each document and element."""
    limitations = [_limitations(element) for element in elements]
    rows = []
    for document in documents:
        sentences = Sentences(document.paragraphs, judges)
        for number, (element, wanted) in enumerate(zip(elements, limitations, strict=True), 1):
            candidates = sentences.candidates(wanted, with_title=element.is_preamble)
            passages = read_passages(candidates, judges, document.context)
            row = {"number": number, "label": element.label, "element": element.text}
            rows.append(row | document.about | _cell(passages, wanted, document.paragraphs))
    return pd.DataFrame(rows)


def quoted(element: str, paragraph: Paragraph, position: int) -> dict[str, Any]:
    """As a passage of a cell, a paragraph that the user chose. No model reads it."""
    [terms] = document_terms([paragraph.text])
    sentence = Sentence(paragraph.section, paragraph.text, terms)
    return _shown(WordOverlap(Limitation.of(element), sentence), paragraph, position)


def _limitations(element: Element) -> list[Limitation]:
    # `a seal of a material, cork` must not make a term of `material cork`.
    joint = ", " if content_words(element.required.rpartition(" ")[2]) else " "
    texts = [element.required + joint + alternative for alternative in element.alternatives]
    return [Limitation.of(text.strip()) for text in texts or [element.required or element.text]]


def _cell(
    passages: list[Passage], limitations: list[Limitation], paragraphs: Sequence[Paragraph]
) -> dict[str, Any]:
    if not passages:
        terms = dict.fromkeys(term for limitation in limitations for term in limitation.terms)
        texts = dict.fromkeys(["field", "citation", "sentence", "matches"], "")
        lacking = {"missing": ", ".join(terms), "conflict": "", "marks": [], "passages": []}
        return {"score": 0.0, "status": NONE} | texts | lacking
    shown: list[dict[str, Any]] = []
    for passage in passages:
        comparison, position = passage.candidate.comparison, passage.candidate.paragraph
        shown.append(
            _shown(comparison, paragraphs[position], position) | {"status": passage.status}
        )
    best, first = passages[0], shown[0]
    return {
        "score": best.score,
        "status": best.status,
        "field": first["field"],
        "citation": first["citation"],
        "sentence": first["text"],
        "matches": first["matches"],
        "missing": ", ".join(best.missing),
        "conflict": best.conflict,
        "marks": joined(first["text"], first["marks"] + first["guesses"]),
        "passages": shown,
    }


def _shown(comparison: WordOverlap, paragraph: Paragraph, position: int) -> dict[str, Any]:
    return {
        "text": comparison.sentence.text,
        "field": paragraph.section,
        "citation": paragraph.citation,
        "paragraph": position,
        "matches": comparison.summary(),
        "marks": comparison.quotation_marks(),
        "guesses": comparison.guess_marks(),
    }
