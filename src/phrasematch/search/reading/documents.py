"""A document: its paragraphs, each with the citation that leads to it, and what is known of it."""

import json
import re
from dataclasses import dataclass, field
from typing import Self

from phrasematch.search.reading.numbers import link_of, parse_number

SECTIONS = ("title", "abstract", "claims", "description")

# The commonest words of English, and of the other languages of patents in Latin letters.
_ENGLISH_WORDS = """
the of and is are to for with by that which from or said wherein
"""
_FOREIGN_WORDS = """
der das und ein eine einer einem einen eines mit für von zur zum ist wird dass le la les une un
et pour avec dans est du des qui sur el los las del una para con que di della che il um uma com
em het een van voor och att för
"""
_ENGLISH = frozenset(_ENGLISH_WORDS.split())
_FOREIGN = frozenset(_FOREIGN_WORDS.split())
_LETTERS = re.compile(r"[^\W\d_]+")
_NOT_LATIN = re.compile(r"[^\W\d_\x00-\u024f]")
_SAMPLE_LETTERS = 600


@dataclass(frozen=True, slots=True)
class Paragraph:
    section: str
    text: str
    citation: str
    """Such as `Abstract`, `claim 3`, `[0042]`, `col. 3, lines 10-25` or `page 7`."""


@dataclass(frozen=True)
class Document:
    id: str
    paragraphs: tuple[Paragraph, ...] = ()
    publication_date: str = ""
    filing_date: str = ""
    priority_date: str = ""
    classes: tuple[str, ...] = ()
    applicant: str = ""
    family: str = ""
    link: str = ""
    """The export's, or else one that is made from the number."""
    columns: dict[str, str] = field(default_factory=dict)
    """The export's own cells, under its own names."""
    source: str = ""
    """The name of the file that it first came from."""

    def __post_init__(self) -> None:
        if not self.link:
            object.__setattr__(self, "link", link_of(self.id))

    def section(self, name: str) -> tuple[Paragraph, ...]:
        return tuple(paragraph for paragraph in self.paragraphs if paragraph.section == name)

    def text(self, section: str) -> str:
        return "\n\n".join(paragraph.text for paragraph in self.section(section))

    def date(self, kind: str = "publication") -> str:
        return str(getattr(self, f"{kind}_date"))

    @property
    def title(self) -> str:
        return self.text("title")

    @property
    def abstract(self) -> str:
        return self.text("abstract")

    @property
    def first_claim(self) -> str:
        claims = self.section("claims")
        return claims[0].text if claims else ""

    @property
    def family_key(self) -> str:
        """Without a stated family, an application and its grant of one number still form one."""
        if self.family:
            return f"family {self.family}"
        number = parse_number(self.id)
        return number.stem if number and number.country else self.id

    @property
    def is_english(self) -> bool:
        """False only on evidence, since a title may have no common word at all."""
        opening = " ".join(paragraph.text for paragraph in self.paragraphs[:3])[:_SAMPLE_LETTERS]
        words = _LETTERS.findall(opening)
        other_letters = 0 if opening.isascii() else len(_NOT_LATIN.findall(opening))
        if other_letters > sum(map(len, words)) / 2:
            return False
        # La is also lanthanum, and DES a cipher.
        has_cases = not opening.isupper()
        common = [word.lower() for word in words if word.islower() or not has_cases]
        foreign = sum(word in _FOREIGN for word in common)
        return foreign < 2 or foreign <= sum(word in _ENGLISH for word in common)

    def to_json(self) -> str:
        paragraphs = [(part.section, part.text, part.citation) for part in self.paragraphs]
        return json.dumps({**vars(self), "paragraphs": paragraphs}, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        stored["paragraphs"] = tuple(Paragraph(*part) for part in stored["paragraphs"])
        stored["classes"] = tuple(stored["classes"])
        return cls(**stored)
