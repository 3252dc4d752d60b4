"""Joins what several files say of one publication, and tells what a later file changed."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from phrasematch.data.text import plain_words
from phrasematch.errors import PhraseMatchError, quoted, quoted_list
from phrasematch.search.reading.documents import SECTIONS, Document, Paragraph
from phrasematch.search.reading.numbers import Finder, link_of, parse_number

FACTS = ("publication_date", "filing_date", "priority_date", "classes", "applicant", "family")
SHOWN_CORRECTIONS = 10


@dataclass
class Joined:
    added: list[Document] = field(default_factory=list)
    updated: list[Document] = field(default_factory=list)
    """Each has the id under which it is stored."""
    unchanged: int = 0
    changes: list[str] = field(default_factory=list)
    """Sentences for the user."""

    @property
    def summary(self) -> str:
        return (
            f"{len(self.added):,} new document(s), {len(self.updated):,} updated, and "
            f"{self.unchanged:,} in the index already."
        )


def join(
    stored: Mapping[str, Document], incoming: Iterable[Document], keep_textless: bool = False
) -> Joined:
    """Only the stored documents that the incoming ones name are fetched."""
    finder = Finder(stored)
    originals: dict[str, Document] = {}
    current: dict[str, Document] = {}
    for document in incoming:
        name = finder.same(document.id)
        if name is None:
            finder.add(document.id)
            current[document.id] = document
            continue
        if name not in current:
            current[name] = originals[name] = stored[name]
        current[name] = merged(current[name], document)

    joined, textless = Joined(), []
    for name, document in current.items():
        if name in originals and document == originals[name]:
            joined.unchanged += 1
        elif name in originals:
            joined.updated.append(document)
        elif document.paragraphs or keep_textless:
            joined.added.append(document)
        else:
            textless.append(name)
    if textless and len(textless) == len(current):
        raise PhraseMatchError(
            f"none of these documents has any text: {quoted_list(textless)}.",
            "Export their titles and abstracts too.",
        )
    joined.changes = _changes([(originals[new.id], new) for new in joined.updated])
    if textless:
        joined.changes.append(f"Left out, for want of any text: {quoted_list(textless)}.")
    return joined


def merged(earlier: Document, later: Document) -> Document:
    """The later file corrects the earlier. A PDF's text is a machine's reading, and only adds."""
    _check_same(earlier, later)
    may_correct = not later.source.lower().endswith(".pdf")
    paragraphs: list[Paragraph] = []
    for section in SECTIONS:
        old, new = earlier.section(section), later.section(section)
        # An export often has only the first claim, or the start of the description.
        is_fuller = len(new) > 2 * len(old)
        is_correction = may_correct and 2 * len(new) > len(old) and _words(new) != _words(old)
        paragraphs += new if is_fuller or is_correction else old
    facts: dict[str, Any] = {}
    for name in FACTS:
        old_fact, new_fact = getattr(earlier, name), getattr(later, name)
        is_vaguer = name.endswith("_date") and old_fact.startswith(new_fact)
        if new_fact and not is_vaguer and (may_correct or not old_fact):
            facts[name] = new_fact
    has_stated_link = earlier.link != link_of(earlier.id)
    brings_stated_link = later.link != link_of(later.id)
    if not earlier.link or (brings_stated_link and not has_stated_link):
        facts["link"] = later.link
    columns = earlier.columns | {
        name: cell for name, cell in later.columns.items() if cell or name not in earlier.columns
    }
    return replace(earlier, paragraphs=tuple(paragraphs), columns=columns, **facts)


def _check_same(earlier: Document, later: Document) -> None:
    """Two exports may both number their rows from 1."""
    numbers = [parse_number(earlier.id), parse_number(later.id)]
    if any(number and (number.country or len(number.serial) >= 7) for number in numbers):
        return
    for section in SECTIONS:
        old, new = _words(earlier.section(section)), _words(later.section(section))
        if old and old == new:
            return
        if old and new:
            raise PhraseMatchError(
                f"{later.source}: the id {quoted(later.id)} is taken by a document with another "
                f"{section}, {quoted(earlier.text(section))}.",
                "Give each document its own id, or start anew with --overwrite.",
            )


def _words(paragraphs: Iterable[Paragraph]) -> list[str]:
    return [word for paragraph in paragraphs for word in plain_words(paragraph.text)]


def _changes(versions: list[tuple[Document, Document]]) -> list[str]:
    """Corrections are named one by one, and what was only filled in is counted."""
    gains: Counter[str] = Counter()
    corrections = []
    for old, new in versions:
        for section in SECTIONS:
            if not old.section(section) and new.section(section):
                gains[section] += 1
            elif old.section(section) != new.section(section):
                corrections.append(f"{old.id}: the text of the {section} is replaced.")
        for name in FACTS:
            was, now = _shown(getattr(old, name)), _shown(getattr(new, name))
            label = name.replace("_", " ")
            if now and not was:
                gains[label] += 1
            elif was != now:
                corrections.append(f"{old.id}: {label} {was} is now {now}.")
    changes = [f"Added the {name} of {count:,} document(s)." for name, count in gains.items()]
    changes += corrections[:SHOWN_CORRECTIONS]
    if len(corrections) > SHOWN_CORRECTIONS:
        changes.append(f"There are {len(corrections) - SHOWN_CORRECTIONS:,} more corrections.")
    return changes


def _shown(fact: str | tuple[str, ...]) -> str:
    return fact if isinstance(fact, str) else ", ".join(sorted(fact))
