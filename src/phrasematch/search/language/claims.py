"""Cuts a claim into its elements, which together are the claim word for word."""

import html
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, pairwise, product
from string import ascii_lowercase

from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.search.language.alternatives import groups, masked
from phrasematch.search.language.listings import ClaimListing, read_listing
from phrasematch.search.language.terms import content_words

log = logging.getLogger(__name__)

# A longer text is an element even without a noun, as a formula is.
LEAD_IN_LETTERS = 250
_AND = r"(?:and/or|and|or)"
_REFERENCE = re.compile(
    r"(?:\b(?:of|according(?: to)?|in accordance with|as (?:\w+ )?(?:forth )?in|(?:\w+ed) in) )?"
    r"(?:\b(?P<any>any(?: ?one)?|either|one(?: or more)?|at least one) (?:of )?)?(?:the )?"
    rf"\b(?:claims?[.:]? ?(?P<numbers>\d+(?:(?:,? {_AND} |, | ?[-\u2013] ?| to | through )"
    r"(?:claim )?\d+\b)*)"
    r"|(?:pr[eo]ce+ding|foregoing|previous|above|aforementioned|prior) (?P<earlier>claims?)"
    r"|claims? above)",
    re.IGNORECASE,
)
_STEPS = r"(?:,? (?:at least )?(?:the )?(?:following )?steps?(?: of)?\b)?"
_COMPRISING = rf"\b(?:comprising|comprises|consist(?:ing|s)(?: essentially)? of){_STEPS}"
_INCLUDING = rf"\b(?:including|includes|having|containing|characteri[sz]ed by){_STEPS}"
_TRANSITION = rf"(?:{_COMPRISING}|{_INCLUDING})"
_CLAUSE = r"(?:where(?:in|by)|characteri[sz]ed in that)\b"
_STEP = r"(?:\(?(?:[a-z]|[ivx]+|\d{1,2})\)|(?:[a-h]|\d{1,2})\.|[-•\u2013])"
# An element ends where one of these does.
_ENDS = [
    rf";(?: ?{_AND}\b,?)? ?",
    r"(?<!\bNO)(?<!\bNOS)(?<![\d ]): (?!\d+\b(?![.)] [a-z]))",
    rf"(?<!further)(?<!optionally)(?<!preferably)(?<!optionally,)(?<!preferably,)(?:, ?| )"
    rf"(?:{_AND},? )?(?=(?:(?:further|optionally|preferably),? )?{_CLAUSE})",
    r"(?<=[a-z]{4}\.) (?=(?-i:[A-Z][a-z]* [a-z]))",
]
_END = re.compile("|".join(_ENDS), re.IGNORECASE)
_NEXT_STEP = re.compile(rf"(?:[,.] (?:{_AND} )?| and (?=\S+ \w+ing ))(?={_STEP} (?!{_AND} )\w)")
_NEXT_PART = re.compile(
    r", (?:and )?(?=(?:an?|at least one|one or more|two|means) )| and (?=means (?:for|to) )"
)
_FINITE = r"\b(?:is|are|has|have|comprises?|includes?)\b"
_NEXT_STATEMENT = re.compile(rf", and (?=(?:the|said|an?|each) (?:[^\s,;]+ ){{1,10}}?{_FINITE})")
_NEXT_ACT = re.compile(
    r", (?:and )?(?:then )?(?=[a-z]{2,}ing\b)(?!(?:compris|includ|hav|us|be|accord|depend)ing)"
)
_ASIDE = re.compile(
    r"(?<!formula)(?<!equation) \((?:\d+[a-z'\u2032]{0,2}(?:[,;] ?|-|(?=\))))+\)"
    r"| \((?:see )?fig[^()]*\)",
    re.IGNORECASE,
)
_LEAD = re.compile(
    rf"(?:(?:{_STEP} |(?:{_AND}|further|which)\b|{_CLAUSE}|{_TRANSITION}|in which\b)|[,: ])*",
    re.IGNORECASE,
)
_TAIL = re.compile(rf"(?:[,; ]+{_AND}|,? (?:which |further )?{_TRANSITION})?[,;:. ]*$", re.I)
_LABEL = re.compile(r"(?:(\d+) ?\[(\w+(?:\.\w+)?)\]|\[(\d+)\.?([a-z]+|(?<=\.)\d+)\])[.:]? ")


@dataclass(frozen=True)
class Element:
    label: str
    """Such as `1[pre]` or `3[a]`."""
    text: str
    claim: int
    is_preamble: bool = False

    @property
    def alternatives(self) -> tuple[str, ...]:
        """The members of its Markush group, of which a document needs only one."""
        group = next(groups(_limitation(self.text)), None)
        return group.members if group else ()

    @property
    def required(self) -> str:
        """What a document must show, besides one of the alternatives."""
        text = _limitation(self.text)
        if group := next(groups(text), None):
            text = tidy(f"{text[: group.start]} {text[group.end :]}")
        return text


@dataclass(frozen=True)
class Claim:
    number: int
    elements: tuple[Element, ...]
    """Those of the claims that it depends on come first."""
    unread: tuple[str, ...] = ()
    """A sentence for the user on each thing that the elements lack."""

    @property
    def text(self) -> str:
        return " ".join(element.text for element in self.elements)


def split_claims(text: str) -> dict[int, str]:
    """Each claim by its number, on one line, without the cancelled ones."""
    return read_listing(text).claims


def read_claim(text: str, number: int | None = None) -> Claim:
    """That claim of a listing, or its first. What could not be read is logged too."""
    listing = read_listing(text)
    number = _chosen(listing, number)
    unread = list(listing.unread)
    lineage = [number]
    while reference := _reference(listing.claims[lineage[0]]):
        parent = _parent(reference, lineage, listing)
        if parent is None:
            unread.append(
                f"Claim {lineage[0]} refers to another, in {quoted(reference[0])}, which is "
                "cancelled or missing. The elements of that claim are not charted."
            )
            break
        lineage.insert(0, parent)
    for sentence in unread:
        log.warning(sentence)
    elements = [
        element for claim in lineage for element in split_elements(listing.claims[claim], claim)
    ]
    return Claim(number, tuple(elements), tuple(unread))


def claim_of_lines(lines: Iterable[str], number: int = 1) -> Claim:
    """A user's split: each line is an element, which keeps its label if it begins with one."""
    texts = [text for text in map(tidy, lines) if text]
    if not texts:
        raise PhraseMatchError("the claim is empty.", "Give its elements, one to a line.")
    if numbered := re.match(r"(\d{1,3})\. (?=[A-Z])", texts[0]):
        number, texts[0] = int(numbered[1]), texts[0][numbered.end() :]
    labels = list(map(_LABEL.match, texts))
    taken = [_typed_label(label) for label in labels if label]
    if twice := next((label for label in taken if taken.count(label) > 1), None):
        raise PhraseMatchError(f"two elements have the label {twice}.", "Change or remove one.")
    elements: list[Element] = []
    for text, typed in zip(texts, labels, strict=True):
        if typed:
            number, label, text = (
                int(typed[1] or typed[3]),
                _typed_label(typed),
                text[typed.end() :],
            )
        else:
            is_first = not elements and len(texts) > 1 and _is_preamble(text)
            free = (f"{number}[{name}]" for name in _names(is_first))
            label = next(label for label in free if label not in taken)
            taken.append(label)
        elements.append(Element(label, text, number, label.endswith("[pre]")))
    return Claim(number, tuple(elements))


def split_elements(claim: str, number: int) -> list[Element]:
    """Of one claim's own text. Punctuation decides, and line ends never do."""
    texts: list[str] = []
    lead_in = ""
    for start, end in pairwise([0, *_cuts(claim), len(claim)]):
        lead_in += claim[start:end]
        # `A method comprising:` belongs to what follows.
        if len(lead_in) > LEAD_IN_LETTERS or _says_something(lead_in):
            texts.append(lead_in)
            lead_in = ""
    texts[-1:] = ["".join(texts[-1:]) + lead_in]
    names = _names(len(texts) > 1 and _is_preamble(texts[0].strip()))
    return [
        Element(f"{number}[{name}]", text.strip(), number, name == "pre")
        for name, text in zip(names, texts, strict=False)
    ]


def _chosen(listing: ClaimListing, number: int | None) -> int:
    if not listing.claims:
        cause = "every claim is cancelled." if listing.cancelled else "the claim is empty."
        raise PhraseMatchError(cause, "Give the text of a claim.")
    if number is None:
        return next(iter(listing.claims))
    if number in listing.claims:
        return number
    is_cancelled = number in listing.cancelled
    cause = f"claim {number} is cancelled." if is_cancelled else f"there is no claim {number}."
    known = ", ".join(map(str, listing.claims))
    raise PhraseMatchError(cause, f"Give one of {known} as --number.")


def _reference(claim: str) -> re.Match[str] | None:
    """A claim is one sentence, so a later one is somebody's remark."""
    return _REFERENCE.search(re.split(r"(?<=[a-z]{4})\. (?=[A-Z])", claim)[0])


def _parent(reference: re.Match[str], lineage: list[int], listing: ClaimListing) -> int | None:
    """Of several, the first is taken, which gives the claim its broadest reading."""
    child = lineage[0]
    known = [number for number in listing.claims if number not in lineage]
    if reference["numbers"]:
        ranges = re.findall(r"(\d+)(?: ?(?:[-\u2013]|to|through) ?(\d+))?", reference["numbers"])
        spans = [range(int(first), int(last or first) + 1) for first, last in ranges]
        return next((number for span in spans for number in known if number in span), None)
    earlier = [number for number in known if number < child]
    if not reference["any"] and (reference["earlier"] or "").lower() == "claim":
        return max(earlier, default=None)  # `the preceding claim`
    subject = content_words(reference.string[: reference.start()])[:1]
    alike = [number for number in earlier if content_words(listing.claims[number])[:1] == subject]
    return min(alike or earlier, default=None)


def _names(has_preamble: bool) -> Iterator[str]:
    """pre, a to z, and then aa, ab."""
    if has_preamble:
        yield "pre"
    for length in count(1):
        yield from map("".join, product(ascii_lowercase, repeat=length))


def _typed_label(label: re.Match[str]) -> str:
    return f"{label[1] or label[3]}[{label[2] or label[4]}]"


def _is_preamble(text: str) -> bool:
    """It names the whole, and holds no limitation of a dependent claim or of a bare `A method`."""
    if re.search(r": \S", text) or (_REFERENCE.search(text) and _past_lead_in(text)):
        return False
    announces = re.search(rf"(?:{_TRANSITION},?|:)$", text)
    return bool(announces or (text[0].isupper() and not _past_lead_in(text)))


def _cuts(claim: str) -> list[int]:
    """Where elements begin. Nothing is cut within brackets or a list of alternatives."""
    mask = masked(claim)
    steps = {step.end() for step in _NEXT_STEP.finditer(claim) if mask[step.start()] != "_"}
    whole = list(groups(claim))
    for group in whole:
        mask = mask[: group.start] + "_" * (group.end - group.start) + mask[group.end :]
    cuts = {end.end() for end in _END.finditer(mask)}
    cuts.update(step for step in steps if mask[step] != "_" and _follows_step(claim, step))
    body = _body_start(mask)
    cuts.add(body)
    if body and ";" not in mask:
        body_end = min((cut for cut in cuts if cut > body), default=len(mask))
        cuts.update(body + cut for cut in _listed(mask[body:body_end]))
    for start, end in pairwise(sorted({*cuts, len(mask)})):
        if verb := re.compile(rf"{_CLAUSE}.*?{_FINITE}").match(mask, start, end):
            cuts.update(joint.end() for joint in _NEXT_STATEMENT.finditer(mask, verb.end(), end))
    for group, following in pairwise(whole):  # an element has at most one group
        joint = re.compile(rf",(?: {_AND})? | {_AND} ").search(mask, group.end, following.start)
        if not any(group.end <= cut <= following.start for cut in cuts):
            cuts.add(joint.end() if joint else following.start)
    return sorted(cut for cut in cuts if 0 < cut < len(claim))


def _follows_step(claim: str, start: int) -> bool:
    """`steps (a), (b) and (c)` only cites them."""
    return not re.search(
        rf"(?:\bsteps?|\([a-z]\)),?(?: {_AND})? $", claim[max(0, start - 15) : start]
    )


def _body_start(mask: str) -> int:
    """Where the preamble's `comprising` ends, or 0 if it has none."""
    opening = re.split(rf"(?i);|(?<=:) |{_CLAUSE}", mask)[0]
    if re.search(rf"{_TRANSITION} ?:$", opening, re.IGNORECASE):
        return len(opening) + 1
    for pattern in (_COMPRISING, _INCLUDING):
        if transition := re.search(rf"{pattern},? ", opening, re.IGNORECASE):
            return transition.end()
    return 0


def _listed(body: str) -> list[int]:
    """The cuts in a body that only commas divide. `a, b, or c` is one limitation."""
    if re.search(r", (?:and/)?or |, (?:an?) [^,]* or an? ", body):
        return []
    pattern = _NEXT_ACT if re.match(r"[a-z]+ing\b", body) else _NEXT_PART
    return [joint.end() for joint in pattern.finditer(body)]


def _says_something(text: str) -> bool:
    if re.search(r"(?:comprise|include)s?: $", text):
        return False
    limitation = _limitation(text.strip())
    return bool(content_words(limitation) or re.search(r"\w (?:is|are) \S|=", limitation))


def _past_lead_in(text: str) -> int:
    """The end of `The pump of claim 1`, or of an `A method comprising` that more follows."""
    reference = _REFERENCE.search(text)
    if reference:
        subject = _ASIDE.sub("", text[: reference.start()])
        is_repeated = subject.startswith("The ") or (
            subject[:1].isupper() and subject.count(" ") < 5
        )
        if is_repeated and not re.search(rf"{_COMPRISING}|{_CLAUSE}|\b[Uu]se of", subject):
            return reference.end()
    bare = re.match(rf"(?P<subject>[A-Z][^:]{{0,60}}?)(?:{_TRANSITION}:?|:) (?=\S)", text)
    return bare.end() if bare and not content_words(bare["subject"]) else 0


def _limitation(text: str) -> str:
    """Without what only joins it to the rest: references, numerals, `wherein` and `; and`."""
    text = _REFERENCE.sub("", html.unescape(text[_past_lead_in(text) :]))
    text = tidy(_ASIDE.sub("", text)).replace(" ,", ",")
    text = _LEAD.sub("", text, count=1)
    return _TAIL.sub("", text, count=1)
