"""Reads a patent's PDF: the front page, the description and the claims.

Its text is often a machine's reading of a scan, so no number or heading is sure to be whole.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import quantiles

from phrasematch.data.text import tidy
from phrasematch.search.reading.dates import parse_date
from phrasematch.search.reading.documents import Document, Paragraph
from phrasematch.search.reading.numbers import parse_number
from phrasematch.search.reading.pages import BROKEN, Line, read_pages, without_heads
from phrasematch.search.reading.paragraphs import claim_paragraph, paragraphs_of
from phrasematch.search.reading.prose import CLAIMS_HEADING, TITLE_LETTERS

_CODE = re.compile(r"\((\d\d)\)")
_PRINTED_NUMBER = re.compile(r"\b(?:US|EP|WO) ?\d[\d,/ ]{5,12}\d ?[ABCU][1-9lI]?\b")
_MARK = re.compile(r"\[(\d{4})\]\s*")
_MISREAD_MARK = re.compile(r"[\[(|]\S{3,6}[\]|]\s*|\[[0OU]\S{3,5}\s+")
_FIRST_CLAIM = re.compile(r"[1lI] ?[.,]? ?(?:An?|The)\b|1\. ?[A-Z]")
_CLAIMS_HEADING = re.compile(rf"(?:{CLAIMS_HEADING})\W*", re.IGNORECASE)
_ABSTRACT_HEADING = re.compile(r"(?:.*\(57\) ?)?abstract(?: of the disclosure)?\W*", re.IGNORECASE)
_CLAIM_START = re.compile(r"(\d{1,3})(?:\.? ?- ?(\d{1,3}))?(?: ?[.,] ?(?=[A-Z(])| (?=An? |Th\w ))")
_MISREAD_CLAIM_START = re.compile(r"[\dSBOlI]{1,2}[.,] ?(?=An? |The )")
_CANCELLED_RANGE = re.compile(r"\d+\.? ?- ?\d+[.,]? ?\([Cc]\w+\)\W*")
_NO_PROSE = re.compile(
    r"Sheet \d+ ?of ?\d+|References Cited|(?:PATENT|OTHER) (?:DOCUMENTS|PUBLICA)"
)
_LOWER_WORD = re.compile(r"\b[a-z]{2,}\b")
# Shares of a page's width.
INDENT, SHORTFALL = 0.008, 0.03


def read_pdf(path: Path, name: str = "") -> Document:
    """`name` is its id if it has no publication number."""
    pages = read_pages(path)
    has_front = len(_CODE.findall(" ".join(line.text for line in pages[0]))) >= 4
    front = pages[0] if has_front else []
    body = without_heads(pages)
    if has_front:
        body = _specification(body[1:])
    lines = [line for page in body for line in page]
    known = Counter(re.findall(r"[\w-]+", " ".join(line.text for line in lines).lower()))
    entries = _entries(front, known)
    title, abstract = entries.get("54", ""), _front_abstract(front, known)
    lines, claims = _split_off_claims(lines)
    if not has_front:
        claims, last_abstract = _split_at(claims, _ABSTRACT_HEADING)
        abstract = _joined(last_abstract, known)
        if lines and _is_title(lines):
            title, lines = lines[0].text, lines[1:]
    paragraphs = [
        *paragraphs_of("title", title),
        *paragraphs_of("abstract", abstract),
        *_claims(claims, known),
        *_description(lines, known),
    ]
    applicant = re.sub(r"^\w+(?:\(s\))?:? ?", "", entries.get("73") or entries.get("71", ""))
    return Document(
        _number(path, front) or name or path.stem,
        tuple(paragraphs),
        publication_date=_date(entries.get("45") or entries.get("43", "")),
        filing_date=_date(entries.get("22", "")),
        applicant=applicant.partition(",")[0],
        source=path.name,
    )


def pdf_claims(path: Path) -> str:
    """A whole patent's claims, or else all the text, in which the claims are yet to be found."""
    document = read_pdf(path)
    if document.section("claims") and len(document.section("description")) > 5:
        return document.text("claims")
    pages = without_heads(read_pages(path))
    return "\n".join(line.text.replace(BROKEN, "-") for page in pages for line in page)


def _number(path: Path, front: list[Line]) -> str:
    """The file's name is surer than the print, which may add the kind."""
    printed = _PRINTED_NUMBER.search(" ".join(line.text for line in front if line.height > 0.85))
    on_page = parse_number(re.sub("[lI]$", "1", printed[0])) if printed else None
    named = parse_number(re.sub(r" ?\(\d\)$", "", path.stem))
    if on_page and (not named or named.serial == on_page.serial or not named.country):
        return str(named if named and named.country and named.kind else on_page)
    return str(named or "")


def _entries(front: list[Line], known: Counter[str]) -> dict[str, str]:
    """The front page's, by their international codes: (54) is the title."""
    entries: dict[str, list[Line]] = {}
    current: list[Line] = []
    for line in front:
        *_, last = [None, *_CODE.finditer(line.text)]
        if last:
            current = entries.setdefault(last[1], [])
            line = replace(line, text=line.text[last.end() :])
        if last or (current and _is_below(line, current[-1])):
            current.append(line)
    return {code: _joined(lines, known) for code, lines in entries.items()}


def _is_below(line: Line, other: Line) -> bool:
    return -0.006 < other.height - line.height < 0.03 and abs(line.left - other.left) < 0.25


def _front_abstract(front: list[Line], known: Counter[str]) -> str:
    """The lines under its heading, wherever the text layer has put them."""
    heading = next((line for line in front if re.search(r"\(57\)|^ABSTRACT$", line.text)), None)
    if not heading:
        return ""
    is_on_right = heading.right > 0.55 and not re.search("[a-z]{3} [a-z]{3}.*$", heading.text[-20:])
    below = [line for line in front if line.height < heading.height - 0.004]
    column = [line for line in below if line.left > 0.45 or not is_on_right]
    lines: list[Line] = []
    for line in sorted(column, key=lambda line: -line.height):
        is_apart = bool(lines) and lines[-1].height - line.height > 0.03
        if is_apart or re.match(r"\d+ ?Claims?,", line.text):
            break
        lines.append(line)
    opening = re.search(r"\(57\) ?(?:Abstract:)? ?(.*[a-z]{2} .*)", heading.text)
    return f"{opening[1] if opening else ''} {_joined(lines, known)}"


def _date(entry: str) -> str:
    with suppress(ValueError):
        return parse_date(entry)
    return ""


def _specification(pages: list[list[Line]]) -> list[list[Line]]:
    """Without the references and drawings that follow the front page."""
    for position, page in enumerate(pages):
        text = "\n".join(line.text for line in page)
        prose = sum(len(_LOWER_WORD.findall(line.text)) >= 5 for line in page)
        is_references = len(re.findall(r"et ?al\b", text)) > len(page) / 6
        if prose >= len(page) / 3 and page and not is_references and not _NO_PROSE.search(text):
            return pages[position:]
    return pages


def _is_title(lines: list[Line]) -> bool:
    first = lines[0].text
    goes_on = len(lines) > 1 and lines[1].text[0].islower()
    return len(first) < TITLE_LETTERS and not (goes_on or first.endswith(".") or _MARK.match(first))


def _split_at(lines: list[Line], heading: re.Pattern[str]) -> tuple[list[Line], list[Line]]:
    for position in reversed(range(len(lines))):
        if heading.fullmatch(lines[position].text):
            return lines[:position], lines[position + 1 :]
    return lines, []


def _split_off_claims(lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """At their heading. An application may have none, and then the last claim 1 begins them."""
    for position in reversed(range(len(lines) - 1)):
        is_heading = _CLAIMS_HEADING.fullmatch(lines[position].text)
        if is_heading and re.match(r"[\dlI]|An? ", lines[position + 1].text):
            return lines[:position], lines[position + 1 :]
    for position in reversed(range(len(lines))):
        text = lines[position].text
        if _FIRST_CLAIM.match(text) or (text[0] == "1" and _CANCELLED_RANGE.fullmatch(text)):
            later = " ".join(line.text for line in lines[position:])
            if re.search(r"\bclaim \d", later):
                return lines[:position], lines[position:]
    return lines, []


def _claims(lines: list[Line], known: Counter[str]) -> list[Paragraph]:
    groups: list[tuple[int, list[Line]]] = []
    last = 0
    for line in lines:
        start = _CLAIM_START.match(line.text)
        has_ended = not groups or groups[-1][1][-1].text.endswith((".", ")"))
        # A misread number must not take all the later claims with it.
        reach = 1000 if not groups else 5 if has_ended else 2
        if start and last < int(start[1]) <= last + reach:
            groups.append((int(start[1]), []))
            last = int(start[2] or start[1])
        elif not groups or (has_ended and _MISREAD_CLAIM_START.match(line.text)):
            last += 1
            groups.append((last, []))
        groups[-1][1].append(line)
    claims = []
    for number, group in groups:
        text = _joined(group, known)
        if not _CANCELLED_RANGE.fullmatch(text):
            numbered = re.sub(r"^[\dSBOlI]{1,3}(?: ?[.,] ?| )(?=[A-Z])", f"{number}. ", text)
            claims += claim_paragraph(numbered, number)
    return claims


def _description(lines: list[Line], known: Counter[str]) -> list[Paragraph]:
    """Cited by its printed number. Where there is none, or it is misread, by the page."""
    is_numbered = sum(bool(_MARK.match(line.text)) for line in lines) >= 2
    blocks = _numbered_blocks(lines) if is_numbered else _blocks(lines)
    marks = [_MARK.match(block[0].text) for block in blocks]
    numbers = [int(mark[1]) for mark in marks if mark]
    # A number is trusted if it stands once, and close to a neighbour.
    sure = {number for pair in pairwise(numbers) if 0 < pair[1] - pair[0] < 6 for number in pair}
    sure -= {number for number, count in Counter(numbers).items() if count > 1}
    paragraphs = []
    for block, mark in zip(blocks, marks, strict=True):
        text = _joined(block, known)
        first, last = block[0].page, block[-1].page
        citation = f"page {first}" if first == last else f"pages {first}-{last}"
        if mark and int(mark[1]) in sure:
            citation = f"[{mark[1]}]"
        if is_numbered and (opening := _MISREAD_MARK.match(text)):
            text = text[opening.end() :]
        if any(map(str.isalpha, text)):
            paragraphs.append(Paragraph("description", text, citation))
    return paragraphs


def _numbered_blocks(lines: list[Line]) -> list[list[Line]]:
    blocks: list[list[Line]] = []
    for line in lines:
        # Tables and sequence listings go on for pages without a number.
        is_overlong = bool(blocks) and line.page > blocks[-1][0].page + 1
        is_heading = line.text.isupper() and bool(blocks) and blocks[-1][-1].text.endswith(".")
        if not blocks or _MISREAD_MARK.match(line.text) or is_overlong or is_heading:
            blocks.append([])
        blocks[-1].append(line)
    return blocks


def _blocks(lines: list[Line]) -> list[list[Line]]:
    """A paragraph ends with a sentence, before an indent or a gap, or short of the margin."""
    columns: dict[tuple[int, bool], list[Line]] = {}
    for line in lines:
        columns.setdefault((line.page, line.is_on_right), []).append(line)
    margins = {
        key: quantiles([line.right for line in column * 2], n=4)[-1]
        for key, column in columns.items()
    }
    blocks = [lines[:1]] if lines else []
    for before, line in pairwise(lines):
        is_short = before.right < margins[before.page, before.is_on_right] - SHORTFALL
        is_indented = INDENT < line.left - before.left < 0.1
        is_apart = before.height - line.height > 0.04
        has_ended = before.text.endswith((".", "。")) and not line.text[0].islower()
        is_overlong = len(blocks[-1]) >= 60 and (has_ended or line.page != before.page)
        if (has_ended and (is_short or is_indented or is_apart)) or is_overlong:
            blocks.append([])
        blocks[-1].append(line)
    return blocks


def _joined(lines: Sequence[Line], known: Counter[str]) -> str:
    """A hyphen at a line's end stays if the document mostly spells that word with one."""

    def mended(broken: re.Match[str]) -> str:
        whole, hyphened = broken[1] + broken[2], f"{broken[1]}-{broken[2]}"
        is_code = len(broken[1]) == 1 or not whole.isalpha()
        return hyphened if is_code or known[hyphened.lower()] > known[whole.lower()] else whole

    text = "\n".join(line.text for line in lines)
    text = re.sub(rf"\b(\w+)[-{BROKEN}]\n(\w+)", mended, text)
    return tidy(text.replace(BROKEN, "-"))
