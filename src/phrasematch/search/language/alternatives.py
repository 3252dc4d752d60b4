"""Finds a claim's lists of alternatives, such as Markush groups, of which any one is enough."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A longer stretch between two brackets comes from one that was never closed.
BRACKET_LETTERS = 400
_OPENER = re.compile(
    r"\b(?:(?:selected|chosen) from(?: among)?"
    r"(?P<group> (?:the|a) (?:group|list|set)(?: consisting(?: essentially)? of| comprising| of)?)?"
    r"(?: (?:at least one|one or more) of)?"
    r"|(?:at least one|one or more|any one|(?<=is )one|(?<=comprises )one) of"
    r"(?! (?:the )?(?:\w+ )?claims?\b))(?: the following(?: \w+(?=:))?)?(?P<colon> ?:)? "
    # A plain list, as in `is a ring, a lip, or a cord`.
    r"|(?:(?<= is )|(?<= are ))(?!selected|chosen|\w+ed |\S+ (?:\S+ )?of )"
    r"(?=(?:[^\s;]*[^\s,;] ){0,2}[^\s;]+, "
    r"(?:[^;\s]*[^\s,;] |[^\s;]+, ){1,40}?(?:and/)?or )",
    re.IGNORECASE,
)
_CONJUNCTION = r"(?:and/or|and|or)"
_JOINT = re.compile(rf"(?:^| ){_CONJUNCTION} (?!more\b|less\b|fewer\b)")
_CLAUSE_END = re.compile(
    rf";|\.$|\. (?=[A-Z][a-z]* )|,? (?:{_CONJUNCTION} )?(?:where(?:in|by)?|characteri[sz]ed)\b"
)
_VERB = re.compile(r" (?:is|are|has|have|comprises?|includes?)\b")
_NEW_CLAUSE = re.compile(
    r"(?:and (?:an?|the|said)|(?:and )?(?:each|which|such|so|to|for|in|with|thereby|\w+ing)) "
    r"(?!.*\b(?:thereof|combinations?|mixtures?)\b)"
)
_AFTER_LAST = re.compile(
    rf" (?:{_CONJUNCTION} (?:\S+ ){{1,4}}?)?(?:is|are|has|have|comprises?|includes?)\b"
    r"| (?:that|which|when|based|to|from|using) "
)


class MarkushGroup(NamedTuple):
    start: int
    """Of the words that announce it."""
    end: int
    members: tuple[str, ...]


def masked(text: str) -> str:
    """The text at its length, with blanks for what must stay whole: brackets and `&amp;`."""
    letters = list(re.sub(r"&#?\w+;", lambda entity: "_" * len(entity[0]), text))
    opened = []
    for bracket in re.finditer(r"[(\[{]|([)\]}])", text):
        if not bracket[1]:
            opened.append(bracket.end())
        elif opened and bracket.start() - (start := opened.pop()) <= BRACKET_LETTERS:
            letters[start : bracket.start()] = "_" * (bracket.start() - start)
    return "".join(letters)


def groups(text: str) -> Iterator[MarkushGroup]:
    mask = masked(text)
    end = 0
    for opener in _OPENER.finditer(mask):
        if opener.start() < end:
            continue
        spans = _between_semicolons(mask, opener.end()) if opener["colon"] else []
        spans = spans or _between_commas(mask, opener.end())
        members = tuple(text[start:stop] for start, stop in spans)
        if len(members) > 1 and _is_list(opener, members):
            end = spans[-1][1]
            yield MarkushGroup(opener.start(), end, members)


def _is_list(opener: re.Match[str], members: tuple[str, ...]) -> bool:
    """`one of the first and second wheels` and `selected from a menu and shown` are none."""
    if opener["group"] or opener["colon"]:
        return True
    if not opener[0]:
        return len(members) > 2
    if re.fullmatch(r"(?:the |said |an? )?(?:first|upper|left|front|inner)", members[0]):
        return False
    has_article = [bool(re.match(r"(?:an?|the|said) ", member)) for member in members]
    return len(members) > 2 or has_article != [True, False]


def _between_semicolons(mask: str, start: int) -> list[tuple[int, int]]:
    """`a; b; or c`, unless the first semicolon already ends a whole list."""
    closing = re.compile(rf"; ({_CONJUNCTION}),? ").search(mask, start)
    if not closing:
        return []
    spans = _parts(mask, start, closing.start(), "; ")
    first, *others = (mask[start:end] for start, end in spans)
    is_whole = re.search(rf" {_CONJUNCTION} |, .*, ", first) or any(map(_VERB.search, others))
    if is_whole and closing[1] == "and":
        return []
    end = _clause_end(mask, closing.end())
    next_part = re.compile(r", and (?:an?|the) ").search(mask, closing.end(), end)
    return [*spans, (closing.end(), next_part.start() if next_part else end)]


def _between_commas(mask: str, start: int) -> list[tuple[int, int]]:
    """`a, b and c`, up to where the sentence goes on."""
    parts = _parts(mask, start, _clause_end(mask, start), ", ")
    parts = parts[: _list_length([mask[begin:end] for begin, end in parts])]
    if not parts:
        return []
    *spans, (begin, end) = parts
    conjunction = _JOINT.search(mask[begin:end])
    if not conjunction:
        return parts if len(parts) > 2 else []
    if conjunction.start():
        spans.append((begin, begin + conjunction.start()))
    rest = _AFTER_LAST.search(mask, begin + conjunction.end(), end)
    return [*spans, (begin + conjunction.end(), rest.start() if rest else end)]


def _list_length(parts: list[str]) -> int:
    """How many of the parts between commas are members. One may hold an `and` of its own."""
    closed = 0
    for length, part in enumerate(parts, 1):
        conjunction = _JOINT.search(part)
        if _VERB.search(part, 0, conjunction.start() if conjunction else len(part)):
            return closed or length - 1
        if closed and _VERB.search(part) and _JOINT.match(part):  # `O and S, and Y is`
            return closed
        if closed == length - 1 > 0 and _NEW_CLAUSE.match(part):
            return closed
        if closed and _JOINT.match(parts[closed - 1]) and not _JOINT.match(part):
            return closed
        if conjunction:
            closed = length
        if _VERB.search(part):
            break
    return closed or len(parts)


def _clause_end(mask: str, start: int) -> int:
    end = _CLAUSE_END.search(mask, start)
    return end.start() if end else len(mask.rstrip(", "))


def _parts(mask: str, start: int, end: int, separator: str) -> list[tuple[int, int]]:
    spans = []
    for part in mask[start:end].split(separator):
        spans.append((start, start + len(part)))
        start += len(part) + len(separator)
    return spans
