"""What every format of a chart shows, made from the table of cells."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any, Literal, NamedTuple, Self

import pandas as pd

NOTICE = (
    "This chart shows like wording, which a program found in the indexed text. It does not judge "
    "novelty, and a document may disclose an element for which nothing was found."
)
NOTHING = "Nothing found"
# XML cannot hold these. A space takes their place, so that the marks keep their positions.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_DECISIONS = {"accepted": "Accepted", "chosen": "Chosen by hand", "rejected": "Rejected"}


class Verdict(NamedTuple):
    """A cell's status, or the decision that overrules it. Its sign needs no colour."""

    name: str
    short: str
    sign: str
    colour: str
    is_answered: bool
    meaning: str


VERDICTS = {
    verdict.name: verdict
    for verdict in [
        Verdict("same words", "same", "●", "BFE3C6", True, "a passage has the element's own words"),
        Verdict("other words", "other", "≈", "D5E5F7", True, "a model takes other words for them"),
        Verdict("partly", "partly", "◐", "FCF0C8", False, "something is lacking"),
        Verdict("conflict", "conflict", "≠", "F7D4D0", False, "the passage says otherwise"),
        Verdict("none", "", "·", "FFFFFF", False, "nothing was found"),
        Verdict("accepted", "accepted", "✓", "8FD0A0", True, "a person approved a passage"),
        Verdict("rejected", "rejected", "✗", "E4E4E4", False, "a person rejected every passage"),
    ]
}


class TextRun(NamedTuple):
    text: str
    kind: Literal["plain", "same", "guess"]


@dataclass(frozen=True)
class Quotation:
    runs: list[TextRun]
    citation: str
    decision: str
    """As it is shown, or empty."""
    disagrees: bool

    @classmethod
    def of(cls, passage: Mapping[str, Any]) -> Self:
        return cls(
            _runs(writable(passage["text"]), passage.get("marks", []), passage.get("guesses", [])),
            writable(passage["citation"]),
            _DECISIONS.get(passage.get("decision", ""), ""),
            passage.get("status") == "conflict",
        )

    @property
    def text(self) -> str:
        return "".join(run.text for run in self.runs)

    @property
    def is_rejected(self) -> bool:
        return self.decision == _DECISIONS["rejected"]

    @property
    def source(self) -> str:
        """The citation, with the user's decision or else a warning."""
        remark = self.decision or ("Conflict" if self.disagrees else "")
        return f"{self.citation} \u2013 {remark}" if remark else self.citation


@dataclass(frozen=True)
class Cell:
    label: str
    element: str
    verdict: Verdict
    passages: list[Quotation]
    findings: list[str]
    """What is lacking, what disagrees and what was guessed, each as a line."""
    comment: str

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        passages = [Quotation.of(passage) for passage in row["passages"]]
        kept = [passage for passage in passages if not passage.is_rejected]
        if any(passage.decision for passage in kept):
            verdict = VERDICTS["accepted"]
        elif passages and not kept:
            verdict = VERDICTS["rejected"]
        else:
            verdict = VERDICTS[row["status"]]
        is_decided = verdict.name in ("accepted", "rejected")
        findings = _findings(row) if passages and not is_decided else []
        label, element, comment = (
            writable(row.get(name)) for name in ("label", "element", "comment")
        )
        return cls(label, element, verdict, passages, findings, comment)

    @property
    def is_empty(self) -> bool:
        return not (self.passages or self.comment)


@dataclass(frozen=True)
class Reference:
    """A document, as a chart cites it."""

    id: str
    title: str
    date: str
    link: str
    """Empty unless it leads to the web."""
    cells: list[Cell]

    @classmethod
    def of(cls, rows: list[dict[Any, Any]]) -> Self:
        number, title, day, link = (
            writable(rows[0].get(name)) for name in ("id", "title", "date", "link")
        )
        is_web = link.lower().startswith(("https://", "http://"))
        return cls(number, title, day, link if is_web else "", [Cell.of(row) for row in rows])

    @property
    def id_parts(self) -> list[str]:
        """Where a narrow column may break it: after the year, or before the kind code."""
        return re.split(r"(?<=^[A-Z]{2}20\d\d)(?=\d{6})|(?<=\d)(?=[A-Z]\d?$)", self.id)

    @property
    def answered(self) -> set[int]:
        return {place for place, cell in enumerate(self.cells) if cell.verdict.is_answered}

    @property
    def rows(self) -> list[list[tuple[int, Cell]]]:
        """The cells with their numbers. Three or more empty ones in a row share a line."""
        rows = []
        for is_empty, group in groupby(enumerate(self.cells, 1), lambda pair: pair[1].is_empty):
            numbered = list(group)
            rows += [numbered] if is_empty and len(numbered) > 2 else [[pair] for pair in numbered]
        return rows

    @property
    def tally(self) -> str:
        return f"{len(self.answered)} of {len(self.cells)}"


@dataclass(frozen=True)
class Chart:
    title: str
    facts: dict[str, str]
    """The index, the filters, the date and the best pair, each by its heading."""
    unread: list[str]
    references: list[Reference]

    @classmethod
    def of(cls, cells: pd.DataFrame) -> Self:
        by_document = cells.groupby("id", sort=False)
        references = [Reference.of(rows.to_dict("records")) for _, rows in by_document]
        about = cells.attrs
        filters = [f"{name} {value}" for name, value in about.get("filters", {}).items()]
        facts = {
            "Index": writable(about.get("index")),
            "Filters": writable("; ".join(filters)) or "none",
            "Date": date.today().isoformat(),
            "Best pair": _pair(references, about.get("pair")),
        }
        number = about.get("claim_number")
        return cls(
            f"Chart of claim {number}" if number else "Claim chart",
            {heading: fact for heading, fact in facts.items() if fact},
            [writable(sentence) for sentence in about.get("unread", [])],
            references,
        )

    @property
    def elements(self) -> list[Cell]:
        """Any document's cells name them."""
        return self.references[0].cells

    @property
    def legend(self) -> list[Verdict]:
        """Decisions are explained only where there are some."""
        shown = {cell.verdict for reference in self.references for cell in reference.cells}
        verdicts = VERDICTS.values()
        return [
            verdict for verdict in verdicts if verdict in shown or verdict.name not in _DECISIONS
        ]


def writable(value: object) -> str:
    return _UNWRITABLE.sub(" ", value) if isinstance(value, str) else ""


def _runs(text: str, marks: list[list[int]], guesses: list[list[int]]) -> list[TextRun]:
    kinds: list[Any] = ["plain"] * len(text)
    for kind, spans in (("same", marks), ("guess", guesses)):
        for start, end in spans:
            kinds[start:end] = [kind] * (end - start)
    runs = []
    start = 0
    for kind, letters in groupby(kinds):
        end = start + len(list(letters))
        runs.append(TextRun(text[start:end], kind))
        start = end
    return runs


def _findings(row: Mapping[str, Any]) -> list[str]:
    guessed = [match for match in writable(row["matches"]).split("; ") if " = " in match]
    lacking = "Lacking" if len(row["passages"]) == 1 else "Lacking in the best passage"
    findings = {
        "Disagrees": writable(row["conflict"]),
        lacking: writable(row["missing"]),
        "Guessed": "; ".join(guessed),
    }
    return [f"{heading}: {finding}" for heading, finding in findings.items() if finding]


def _pair(references: list[Reference], pair: tuple[str, str] | None) -> str:
    if not pair:
        return ""
    by_id = {reference.id: reference for reference in references}
    first, second = (by_id[writable(number)] for number in pair)
    answered = len(first.answered | second.answered)
    return f"{first.id} and {second.id} together answer {answered} of {len(first.cells)} elements"
