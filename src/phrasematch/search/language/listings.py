"""Finds the claims in a listing, among its headings, statuses, deletions and notes."""

import re
from dataclasses import dataclass, field

from phrasematch.data.text import tidy
from phrasematch.errors import quoted
from phrasematch.search.language.pasting import unprinted

_HEADING = (
    r"(?:what\s+(?:is\s+claimed|(?:we|i)\s+claim)(?:\s+is)?|(?:we|i)\s+claim"
    r"|the\s+invention\s+claimed\s+is|(?:(?:listing\s+of|amendments\s+to)\s+)?(?:the\s+)?"
    r"(?:patent\s+)?claims?(?:\s*\(\d+\))?(?=\s*[:\n]))\s*:?\s*"
)
_OPENING_HEADINGS = re.compile(rf"\s*(?:{_HEADING})*", re.IGNORECASE)
# In a whole patent, the description has numbered lists too.
_HEADING_OF_FIRST = re.compile(rf"(?:^|(?<=\. )){_HEADING}(?=1\s?\.\s+(?-i:[A-Z(]))", re.I | re.M)
_CANCELLED = r"cancell?ed|deleted"
_STATUS = re.compile(
    rf"[(\[]\s*(?:{_CANCELLED}|original|new|withdrawn|not\s+entered|allowed|amended"
    r"|(?:currently|previously|once|twice)\s+\w+)(?:[\s,;\u2013\u2014-]+"
    r"(?:and|currently|previously|amended|presented|new|without|prejudice))*\s*[)\]][.:]?\s*"
    rf"|(?:{_CANCELLED})\b\.?\s*(?=$|\d|claim)",
    re.IGNORECASE,
)
# Chemical names nest their square brackets, as in `[[4-(methyl)phenyl]amino]`.
_DELETED = re.compile(r" ?(?:\[\[[^\[\]]*\]\]|~~[^~]*~~)")
_NUMBER = re.compile(
    r"(?<![^\s.])(?<!\d\.)(?P<word>claims?\s+)?(?P<first>\d{1,3})"
    r"(?:\.?\s?(?:[-\u2013\u2014]|to)\s?(?P<last>\d{1,3}))?"
    r"(?:\s?(?P<mark>[.):])(?!\d)\s*|\s+(?=[(\[]))",
    re.IGNORECASE,
)
_OPENS_CLAIM = re.compile(
    r"(?:An?|The|Use|One|At|In|Method|Process|Apparatus|Device|System)\s"
    r"|[^.;:]{0,120}?\b(?i:claims?\s+\d|(?:preceding|foregoing)\s+claim)"
)
_CITES = re.compile(r"\b(?:claims?|figs?\.?|nos?[.:]|steps?|formula|eq\.)$", re.IGNORECASE)
_HAS_BODY = re.compile(r"\b(?:compris|consist|wherein|characteri[sz]ed|steps\b)", re.IGNORECASE)
_NOTE = re.compile(
    r"(?<=\.)\n\n+(?=[A-Z\[*#])(?![A-Z][.)]|Where)"
    r"|(?:(?<=\.)\s+|\n)(?=[\[(]?(?:Note\b|NOTE\b|N\.?B\b|TODO|Comments?:|REMARKS|ABSTRACT|\* \*))"
)
# How far back the end of the previous claim is looked for.
_LOOK_BACK = 60


@dataclass
class ClaimListing:
    claims: dict[int, str] = field(default_factory=dict)
    """Each on one line, without its number, its status and its deleted text."""
    cancelled: set[int] = field(default_factory=set)
    unread: list[str] = field(default_factory=list)
    """A sentence for the user on each text that is in no claim."""

    def leave_out(self, text: str, place: str) -> None:
        if re.search(r"\w", text):
            self.unread.append(f"Not read, {place}: {quoted(tidy(text))}.")

    def add(self, numbers: range, text: str) -> None:
        number = numbers[0]
        if status := _STATUS.match(text):
            text = text[status.end() :]
            if re.search(_CANCELLED, status[0], re.IGNORECASE):
                self.cancelled.update(numbers)
                self.leave_out(text, f"after the cancelled claim {number}")
                return
        claim, *notes = _NOTE.split(text, maxsplit=1)
        if number in self.claims:
            self.leave_out(claim, f"as a second claim {number}")
        elif re.search(r"\w", claim):
            self.claims[number] = tidy(claim)
        self.leave_out("".join(notes), f"after claim {number}")


def read_listing(text: str) -> ClaimListing:
    """A text with no numbers is claim 1."""
    listing = ClaimListing()
    text, furniture = unprinted(text)
    for line in furniture:
        listing.leave_out(line, "as part of the page")
    text = _DELETED.sub("", text)
    if heading := _HEADING_OF_FIRST.search(text):
        before = text[: heading.start()]
        if not _OPENING_HEADINGS.fullmatch(before):
            listing.leave_out(before, "before the claims")
        text = text[heading.end() :]
    text = _OPENING_HEADINGS.sub("", text, count=1)
    starts = _claim_starts(text)
    ends = [*(start.start() for start in starts), len(text)]
    opening = text[: ends[0]]
    if not starts or (int(starts[0]["first"]) > 1 and _HAS_BODY.search(opening)):
        listing.add(range(1, 2), opening)
    else:
        listing.leave_out(opening, "before the claims")
    for start, end in zip(starts, ends[1:], strict=True):
        listing.add(_numbers(start), text[start.end() : end])
    return listing


def _numbers(start: re.Match[str]) -> range:
    first = int(start["first"])
    return range(first, max(first, int(start["last"] or first)) + 1)


def _claim_starts(text: str) -> list[re.Match[str]]:
    """The numbers that begin a claim, and not a step, a figure or the end of a sentence."""
    starts: list[re.Match[str]] = []
    next_step = 0
    for match in _NUMBER.finditer(text):
        number = int(match["first"])
        before = text[max(0, match.start() - _LOOK_BACK) : match.start()].rstrip()
        after = text[match.end() : match.end() + 200]
        previous = starts[-1] if starts else None
        is_in_claim = previous is not None or _HAS_BODY.search(text, 0, match.start())
        if number == 1 and before.endswith(":") and is_in_claim and not _STATUS.match(after):
            next_step = 2
        elif number == next_step and _is_step(before, after):
            next_step += 1
        elif _begins_claim(match, previous, before, after):
            starts.append(match)
            next_step = 0
    return starts


def _is_step(before: str, after: str) -> bool:
    goes_on = before.endswith((",", ";", " and", " or", "\nand", "\nor"))
    return not _STATUS.match(after) and (goes_on or not _OPENS_CLAIM.match(after))


def _begins_claim(
    match: re.Match[str], previous: re.Match[str] | None, before: str, after: str
) -> bool:
    if _STATUS.match(after):
        return True
    if not match["mark"] or match["last"] or not after:
        return False
    if not before:
        return True
    if _NUMBER.match(after) or _CITES.search(before):  # `a pH of 7. 8. The`, `FIG. 2)`
        return False
    opens_claim = bool(_OPENS_CLAIM.match(after))
    begins_line = match.string[match.start() - 1] == "\n"
    if previous is None:
        is_apart = begins_line or before.endswith((".", ":"))
        return is_apart and (opens_claim or (match["first"] == "1" and after[0].isupper()))
    rise = int(match["first"]) - _numbers(previous)[-1]
    is_alike = match["mark"] == previous["mark"] and bool(match["word"]) == bool(previous["word"])
    follows_status = _STATUS.fullmatch(match.string[previous.end() : match.start()])
    if before.endswith(".") or follows_status:
        return opens_claim or (is_alike and (rise == 1 or (rise > 1 and after[0].isupper())))
    # The full stop is missing.
    return is_alike and rise == 1 and (opens_claim or (begins_line and after[0].isupper()))
