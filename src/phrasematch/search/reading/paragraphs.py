"""Splits the plain text of a section into paragraphs, and keeps their numbers for citing."""

import re

from phrasematch.data.text import tidy
from phrasematch.search.reading.documents import Paragraph

_BLANK_LINE = re.compile(r"\n\s*\n")
_PARAGRAPH_NUMBER = re.compile(r"[\[【](\d{4,5})[\]】]")
_CLAIM_NUMBER = re.compile(
    r"(?:^[ \t]*|(?<=[.)|] )|(?<=\.  ))(?:claim )?(?P<first>\d{1,3})"
    r"(?:\.? ?[-\u2013] ?(?P<last>\d{1,3}))? ?[.):](?!\d)",
    re.IGNORECASE | re.MULTILINE,
)
_REFERENCE = re.compile(r"(?:\bfigs?|\bno|\bnos)\. $|\b(?:claims?|to|or|and)\s+$", re.IGNORECASE)
_CANCELLED = re.compile(r"\W*(?:cancell?ed|deleted)\W*", re.IGNORECASE)


def paragraphs_of(section: str, text: str) -> list[Paragraph]:
    """Splits a section's plain text, at the numbers that it has or else at its line breaks."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    if not any(map(str.isalpha, text)):
        return []
    if section == "claims":
        return _claims(text)
    if section == "description":
        return _description(text)
    return [Paragraph(section, tidy(text), section.capitalize())]


def claim_paragraph(text: str, number: int | None) -> list[Paragraph]:
    """A claim keeps its lines, which show its elements. A cancelled one gives nothing."""
    lines = "\n".join(filter(None, map(tidy, text.split("\n"))))
    wording = _CLAIM_NUMBER.sub("", lines, count=1)
    if _CANCELLED.fullmatch(wording) or not any(map(str.isalpha, wording)):
        return []
    return [Paragraph("claims", lines, f"claim {number}" if number else "Claims")]


def _claims(text: str) -> list[Paragraph]:
    starts: list[tuple[int, int]] = []
    last = 0
    for match in _CLAIM_NUMBER.finditer(text):
        before = text[max(match.start() - 12, 0) : match.start()]
        number = int(match["first"])
        if _REFERENCE.search(before):
            continue
        # Claims may be missing, as in an export of the independent ones.
        is_apart = match.start() == 0 or before.rstrip(" ").endswith((".\n", ")\n", "\n\n"))
        if number == last + 1 or (number > last and is_apart):
            starts.append((match.start(), number))
            last = int(match["last"] or number)
    if not starts:
        parts = _BLANK_LINE.split(text)
        return [claim for part in parts for claim in claim_paragraph(part, None)]
    heading = text[: starts[0][0]]
    is_mere_heading = len(heading.split()) < 15  # such as "What is claimed is:"
    claims = [] if is_mere_heading else claim_paragraph(heading, None)
    ends = [start for start, _ in starts[1:]] + [len(text)]
    for (start, number), end in zip(starts, ends, strict=True):
        claims += claim_paragraph(text[start:end].strip(" |"), number)
    return claims


def _description(text: str) -> list[Paragraph]:
    marks, last = [], 0
    for match in _PARAGRAPH_NUMBER.finditer(text):
        # Other brackets refer to a paragraph, or give a crystal's direction or a year.
        before = text[max(match.start() - 12, 0) : match.start()].rstrip(" ")
        number = int(match[1])
        starts_line = not before or before.endswith("\n")
        is_next = number == last + 1 and not before[-1:].islower()
        if is_next or (starts_line and last < number < last + 1000):
            marks.append(match)
            last = number
    if len(marks) < len(_BLANK_LINE.findall(text)) / 4:  # too few to be its own numbering
        marks = []
    unnumbered = text[: marks[0].start()] if marks else text
    paragraphs = [
        Paragraph("description", part, f"before {marks[0][0]}" if marks else f"paragraph {count}")
        for count, part in enumerate(_blocks(unnumbered), 1)
    ]
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    for mark, end in zip(marks, ends, strict=False):
        if part := tidy(text[mark.end() : end]):
            paragraphs.append(Paragraph("description", part, f"[{mark[1]}]"))
    return paragraphs


def _blocks(text: str) -> list[str]:
    """Parted by blank lines. Without any, by the line breaks that follow a sentence."""
    blocks = _BLANK_LINE.split(text)
    if len(blocks) == 1:
        blocks = re.split(r"(?<=[.!?。]) *\n", text)
    return list(filter(None, map(tidy, blocks)))
