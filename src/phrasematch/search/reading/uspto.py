"""Reads the USPTO's XML of grants and applications, in its form since 2005.

A weekly file is thousands of whole XML documents, one after the other.
"""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from phrasematch.data.formats import read_content
from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError
from phrasematch.search.reading.cpc import codes_in
from phrasematch.search.reading.dates import parse_date
from phrasematch.search.reading.documents import Document, Paragraph
from phrasematch.search.reading.numbers import number_key
from phrasematch.search.reading.paragraphs import claim_paragraph, paragraphs_of

# Without the DOCTYPE, so that no entity is ever defined or fetched.
_PATENT = re.compile(rb"<(us-patent-(?:grant|application))[\s>]")
_BLOCKS = ("claim-text", "p", "li", "br", "row", "entry", "heading")
_EARLIER_FILINGS = (
    ".//priority-claim/date",
    ".//us-provisional-application/document-id/date",
    ".//parent-doc/document-id/date",
    ".//pct-or-regional-filing-data/document-id/date",
)


def read_uspto(path: Path) -> list[Document]:
    content = read_content(path)
    documents = []
    for opening in _PATENT.finditer(content):
        closing = b"</" + opening[1] + b">"
        end = content.find(closing, opening.start()) + len(closing)
        try:
            root = ElementTree.fromstring(content[opening.start() : end])
            documents.append(_document(root, path.name))
        except (ElementTree.ParseError, ValueError) as error:
            line = content.count(b"\n", 0, opening.start()) + 1
            raise PhraseMatchError(
                f"{path}, line {line}: the patent that starts here is damaged ({error}).",
                "Download the file again.",
            ) from None
    if not documents:
        raise PhraseMatchError(
            f"{path} is not the USPTO's XML of 2005 or later.",
            "Use the patent's PDF, or an export as a table.",
        )
    return documents


def _document(root: Element, source: str) -> Document:
    publication = ".//publication-reference/document-id"
    number = "".join(
        root.findtext(f"{publication}/{part}", "") for part in ("country", "doc-number", "kind")
    )
    if not number:
        raise ValueError("it has no publication number")
    filing = _earliest(root, ".//application-reference/document-id/date")
    owners = root.findall(".//assignee//orgname") or root.findall(".//us-applicant//orgname")
    return Document(
        number_key(number),
        tuple(_paragraphs(root)),
        publication_date=_earliest(root, f"{publication}/date"),
        filing_date=filing,
        priority_date=_earliest(root, *_EARLIER_FILINGS) or filing,
        classes=_classes(root, "cpc") or _classes(root, "ipcr"),
        applicant="; ".join(dict.fromkeys(tidy(_text(owner)) for owner in owners)),
        source=source,
    )


def _paragraphs(root: Element) -> list[Paragraph]:
    paragraphs = []
    for section, path in (("title", "*/invention-title"), ("abstract", "abstract")):
        paragraphs += paragraphs_of(section, " ".join(map(_text, root.findall(path))))
    for position, claim in enumerate(root.findall("claims/claim"), 1):
        number = re.match(r"\d+", claim.get("num", ""))
        paragraphs += claim_paragraph(_text(claim), int(number[0]) if number else position)
    # A printed grant shows no paragraph numbers, so a citation must not look like one of those.
    form = "paragraph {}" if root.tag == "us-patent-grant" else "[{:04}]"
    count = 0
    for paragraph in root.findall("description//p"):
        number = re.match(r"\d+", paragraph.get("num", "1"))
        # A table or list has the number 0000, and belongs to the paragraph before it.
        if number and int(number[0]):
            count = int(number[0]) if "num" in paragraph.attrib else count + 1
        if text := tidy(_text(paragraph)):
            paragraphs.append(Paragraph("description", text, form.format(count or 1)))
    return paragraphs


def _text(element: Element) -> str:
    pieces = [element.text or ""]
    for child in element:
        gap = "\n" if child.tag in _BLOCKS else ""
        pieces += [gap, _text(child), gap, child.tail or ""]
    return "".join(pieces)


def _earliest(root: Element, *paths: str) -> str:
    dates = [found.text for path in paths for found in root.findall(path)]
    return min(map(parse_date, filter(None, dates)), default="")


def _classes(root: Element, scheme: str) -> tuple[str, ...]:
    codes = []
    for entry in root.findall(f".//classifications-{scheme}//classification-{scheme}"):
        head = [entry.findtext(part, "") for part in ("section", "class", "subclass", "main-group")]
        codes.append(f"{''.join(head)}/{entry.findtext('subgroup', '')}")
    return tuple(codes_in(";".join(codes)))
