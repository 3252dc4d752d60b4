"""A PDF's text layer as lines, without running heads and the line numbers between columns."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from threading import Lock
from typing import Any

from phrasematch.data.formats import read_content
from phrasematch.errors import PhraseMatchError, first_line

BROKEN = "\ufffe"
"""pdfium's mark for a hyphen at the end of a line."""
_LINE = re.compile(rf"[^\r\n{BROKEN}\x02]+[{BROKEN}\x02]?")
_WORD = re.compile(r"\S+")
_LINE_NUMBER = re.compile(r"[1-6]?[56]|[1-7]0")  # a small 5 is often misread as 6
_PAGE_NUMBER = re.compile(r"(?:page )?[-\u2013 ]*\d{1,3}[-\u2013 ]*(?:(?:of|/) ?\d+)?", re.I)
_NUMBER_OR_DATE = re.compile(r"\d{7}|\d,\d{3}, ?\d{3}|^[A-Z][a-z]{2}\.? ?\d\d?, ?\d{4}$")
# The share of a page's height, at its top and its foot, where running heads stand.
MARGIN = 0.115
GUTTER = 0.025
"""The least gap between columns, as a share of the width."""
_PDFIUM = Lock()  # it must never run in two threads at once


@dataclass(frozen=True)
class Line:
    text: str
    page: int
    left: float
    right: float
    height: float
    """Above the page's foot. This and the edges are shares of the page's size."""

    @property
    def is_on_right(self) -> bool:
        return self.left > 0.485


def read_pages(path: Path) -> list[list[Line]]:
    import pypdfium2

    content = read_content(path)
    try:
        with _PDFIUM, pypdfium2.PdfDocument(content) as pdf:
            pages = [_lines(page, number) for number, page in enumerate(pdf, 1)]
    except pypdfium2.PdfiumError as error:
        raise PhraseMatchError(
            f"{path} is not a readable PDF ({first_line(error)}).",
            "Download it again, or save it without a password.",
        ) from None
    if not any(re.search(r"[^\W\d]{3}", line.text) for page in pages for line in page):
        raise PhraseMatchError(
            f"{path} has no text, only pictures of its pages.",
            "Download it from Google Patents, or give it a text layer with OCRmyPDF or Acrobat.",
        )
    return pages


def without_heads(pages: list[list[Line]]) -> list[list[Line]]:
    """A head stands in the margin, and is a number, a patent's number or often repeated."""

    def is_marginal(line: Line) -> bool:
        return not MARGIN < line.height < 1 - MARGIN

    def wording(line: Line) -> str:
        return re.sub(r"[\W\d]", "", line.text)

    counts = Counter(wording(line) for page in pages for line in page if is_marginal(line))

    def is_head(line: Line) -> bool:
        if not is_marginal(line):
            return False
        is_repeated = counts[wording(line)] >= max(len(pages) / 3, 2)
        has_few_words = len(re.findall("[a-z]", line.text)) < 8
        is_number = has_few_words and bool(_NUMBER_OR_DATE.search(line.text))
        return is_repeated or is_number or bool(_PAGE_NUMBER.fullmatch(line.text))

    return [[line for line in page if not is_head(line)] for page in pages]


def _lines(page: Any, number: int) -> list[Line]:
    width, height = page.get_size()
    layer = page.get_textpage()
    text = layer.get_text_range()

    def box(position: int) -> tuple[float, float, float]:
        left, bottom, right, _ = layer.get_charbox(min(position, layer.count_chars() - 1))
        return left / width, right / width, bottom / height

    def middle(word: re.Match[str]) -> float:
        return (box(word.start())[0] + box(word.end() - 1)[1]) / 2

    def halves(row: list[re.Match[str]]) -> list[list[re.Match[str]]]:
        """pdfium makes one line of two columns' lines that stand level."""
        if row and box(row[0].start())[0] < 0.45 and box(row[-1].start())[0] > 0.5:
            for count, (before, word) in enumerate(pairwise(row), 1):
                end, start = box(before.end() - 1)[1], box(word.start())[0]
                if end < 0.51 and 0.485 < start < 0.6 and start - end > GUTTER:
                    return [row[:count], row[count:]]
        return [row]

    rows = [
        half
        for line in _LINE.finditer(text)
        for half in halves(list(_WORD.finditer(text, *line.span())))
    ]
    alone = [middle(row[0]) for row in rows if len(row) == 1 and _LINE_NUMBER.fullmatch(row[0][0])]
    central = [place for place in alone if abs(place - 0.5) < 0.05]
    has_columns = sum(box(row[0].start())[0] > 0.47 for row in rows if row) > len(rows) / 4
    gutter = median(central) if central else 0.5
    margins = [place for place in alone if place < 0.15]
    numbered = ([gutter] if has_columns or central else []) + margins[:1]

    def is_line_number(word: re.Match[str]) -> bool:
        is_number = _LINE_NUMBER.fullmatch(word[0])
        return bool(is_number) and any(abs(middle(word) - place) < 0.011 for place in numbered)

    lines = []
    for row in rows:
        if words := [word for word in row if not is_line_number(word)]:
            left, _, bottom = box(words[0].start())
            right = box(words[-1].end() - 1)[1]
            wording = " ".join(word[0] for word in words).replace("\x02", BROKEN)
            lines.append(Line(wording, number, left, right, bottom))
    return _in_reading_order(lines)


def _in_reading_order(lines: list[Line]) -> list[Line]:
    """A text layer may list the blocks of a page of two columns in any order."""
    crossing = sum(line.left < 0.45 and line.right > 0.55 for line in lines)
    if crossing > len(lines) / 20:
        return lines
    blocks: list[list[Line]] = []
    for line in lines:
        before = blocks[-1][-1] if blocks else None
        follows = before and -0.03 < before.height - line.height < 0.08
        if not (before and follows and before.is_on_right == line.is_on_right):
            blocks.append([])
        blocks[-1].append(line)
    blocks.sort(key=lambda block: (block[0].is_on_right, -block[-1].height))
    return [line for block in blocks for line in block]
