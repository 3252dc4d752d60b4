"""Finds the title, abstract, claims and description in the running text of a whole document."""

import re

from phrasematch.search.reading.documents import SECTIONS, Paragraph
from phrasematch.search.reading.paragraphs import paragraphs_of

TITLE_LETTERS = 200
CLAIMS_HEADING = (
    r"(?:the )?claims?|patent claims|patentansprüche|revendications|(?:we|i|i/we) ?claim"
    r"|(?:what|that which) ?(?:is ?claimed|(?:we|i) claim)(?: ?is| are)?|it is claimed"
    r"|the ?invention ?claimed ?is"
)
_HEADINGS = {
    "abstract": r"abstract(?: of the (?:disclosure|invention))?",
    "claims": CLAIMS_HEADING,
    "description": r"(?:detailed )?description|technical field|field(?: of the invention)?"
    r"|background(?: of the invention| art)?",
}
_HEADING = re.compile(
    r"^[ \t]*(?:"
    + "|".join(f"(?P<{section}>{pattern})" for section, pattern in _HEADINGS.items())
    + r")(?: ?\(\d+\))?[ \t]*:?[ \t]*$",
    re.IGNORECASE | re.MULTILINE,
)


def paragraphs_of_prose(text: str) -> tuple[Paragraph, ...]:
    """A short first line is the title. Text under no known heading is description."""
    text = text.strip()
    title, _, rest = text.partition("\n")
    # A line that is only wrapped goes on in lower case.
    is_numbered = re.match(r"\[\d{4}|1\. ", title)
    if len(title) > TITLE_LETTERS or not rest or rest[0].islower() or is_numbered:
        title, rest = "", text
    if _HEADING.match(title):
        title, rest = "", text
    texts = dict.fromkeys(SECTIONS, "") | {"title": title}
    section, start = "description", 0
    for heading in _HEADING.finditer(rest):
        if heading.lastgroup != section:
            texts[section] += f"{rest[start : heading.start()]}\n"
            section, start = str(heading.lastgroup), heading.end()
    texts[section] += rest[start:]
    return tuple(part for name in SECTIONS for part in paragraphs_of(name, texts[name]))
