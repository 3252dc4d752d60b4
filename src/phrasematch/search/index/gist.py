"""What of a document gets a vector: its opening, without the words that every patent has."""

import re

from phrasematch.search.reading.documents import Document

# Stored indexes were made with these, so a change needs a new format.
STOP_WORDS = frozenset(
    """a an the said of and or to in on at by for from with as is are be been being was were that
    which this these those it its their each such wherein whereby thereof therein thereto thereby
    comprising comprises comprise comprised including includes include included having has have may
    can also further least one more plurality first second third any claim claims preceding
    according invention present embodiment embodiments disclosed described provided provides
    configured adapted so than then there into when where""".split()  # noqa: SIM905
)
# Of a document that has neither abstract nor claims, this much of the description stands in.
OPENING_LETTERS = 1500
_WORD = re.compile(r"[^\W_]+")
_NUMERAL = re.compile(r"\d+[a-z]?")


def opening_positions(document: Document) -> list[int]:
    """Those of the paragraphs of the title, the abstract and the first claim."""
    sections = [paragraph.section for paragraph in document.paragraphs]
    positions = [place for place, name in enumerate(sections) if name in ("title", "abstract")]
    claims = [place for place, name in enumerate(sections) if name == "claims"]
    if claims or "abstract" in sections:
        return positions + claims[:1]
    letters = 0
    for position in range(len(positions), len(sections)):
        if letters < OPENING_LETTERS:
            positions.append(position)
            letters += len(document.paragraphs[position].text)
    return positions


def opening_text(document: Document) -> str:
    return "\n".join(document.paragraphs[place].text for place in opening_positions(document))


def gist(text: str) -> str:
    """Each word once, without stop words and reference numerals. It has under half the tokens."""
    distinct = dict.fromkeys(_WORD.findall(text.lower()))
    kept = [word for word in distinct if word not in STOP_WORDS and not _NUMERAL.fullmatch(word)]
    return " ".join(kept) or text
