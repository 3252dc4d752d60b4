"""Writes terms and their matches as a query for the patent databases, or for `--where`."""

import re
from collections.abc import Iterable, Sequence

from phrasematch.search.language.forms import numbers_of, spellings_of

# One phrase in each one's syntax. Espacenet's `ctxt` is the title, the abstract and the claims.
SYNTAX = {"Google Patents": '"{}"', "Espacenet": 'ctxt="{}"', "Lens": '"{}"'}
FULL_TEXT_SYNTAX = SYNTAX | {"Espacenet": 'ftxt="{}"'}
# Other marks are wildcards or end the quotation, and no two databases escape them alike.
_SAFE_WORD = re.compile(r"\w+(?:[-.]\w+)*")
_LETTERS = re.compile("[a-z]+")
# The noun that takes the plural: the last word, or the one before `of`.
_HEAD = re.compile(r"\w+(?= of )|\w+$")
_NO_NOUN = re.compile(r".{2,}(?:[^e]ed|ally)")


def boolean_queries(
    anchor: str, wordings: Iterable[str], full_text: bool = False
) -> dict[str, str]:
    """For each database, the anchor or any of the wordings."""
    return concept_queries([[anchor, *wordings]], full_text)


def concept_queries(concepts: Iterable[Sequence[str]], full_text: bool = False) -> dict[str, str]:
    """For each database, any wording of every concept. `full_text` takes in the description.

    Every form is written out, since a database takes a quoted phrase letter for letter.
    """
    groups = [_needed(_all_forms(_cleaned(wordings))) for wordings in concepts]
    syntax = FULL_TEXT_SYNTAX if full_text else SYNTAX
    return {database: _joined(groups, form) for database, form in syntax.items()}


def where_query(concepts: Iterable[Sequence[str]]) -> str:
    """The same for `--where`, which finds the other forms by itself."""
    return _joined([_needed(_cleaned(wordings)) for wordings in concepts], '"{}"')


def _cleaned(wordings: Iterable[str]) -> list[str]:
    phrases = [" ".join(_SAFE_WORD.findall(text.lower())) for text in wordings]
    return [phrase for phrase in dict.fromkeys(phrases) if phrase]


def _all_forms(phrases: Iterable[str]) -> list[str]:
    forms = []
    for phrase in phrases:
        for numbered in _numbers(phrase):
            british = _LETTERS.sub(lambda word: spellings_of(word[0])[0], numbered)
            american = _LETTERS.sub(lambda word: spellings_of(word[0])[1], numbered)
            forms += [numbered, british, american]
    return list(dict.fromkeys(forms))


def _numbers(phrase: str) -> list[str]:
    head = _HEAD.search(phrase)
    if not head or _NO_NOUN.fullmatch(head[0]):
        return [phrase]
    before, after = phrase[: head.start()], phrase[head.end() :]
    return [before + form + after for form in numbers_of(head[0])]


def _needed(phrases: list[str]) -> list[str]:
    """A search for `check valve` finds `ball check valve` too."""

    def is_covered(phrase: str) -> bool:
        return any(other != phrase and f" {other} " in f" {phrase} " for other in phrases)

    return phrases[:1] + [phrase for phrase in phrases[1:] if not is_covered(phrase)]


def _joined(groups: list[list[str]], form: str) -> str:
    alternatives = [" OR ".join(map(form.format, group)) for group in groups if group]
    return " AND ".join(f"({group})" for group in alternatives)
