"""Where a passage and an element differ in a detail: amounts, locants, negations and opposites.

Models take `1,1-` for `1,2-` and cannot compare ranges, so these are rules.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from phrasematch.search.language.matches import stems
from phrasematch.search.language.quantities import quantities
from phrasematch.search.language.terms import WORD, content_words, stem

_OPPOSITES = """
    inlet/outlet input/output upstream/downstream upper/lower top/bottom above/below inner/outer
    internal/external inside/outside interior/exterior inward/outward upward/downward front/rear
    proximal/distal anterior/posterior horizontal/vertical parallel/perpendicular axial/radial
    concave/convex male/female clockwise/counterclockwise open/closed increase/decrease
    increase/reduce raise/lower higher/lower high/low greater/less more/less larger/smaller
    longer/shorter thicker/thinner wider/narrower maximum/minimum before/after positive/negative
    anode/cathode heating/cooling hot/cold wet/dry rigid/flexible transparent/opaque enable/disable
    activate/deactivate activate/inhibit lock/unlock engage/disengage connect/disconnect
    encode/decode encrypt/decrypt compress/decompress charge/discharge uplink/downlink
    agonist/antagonist hydrophilic/hydrophobic soluble/insoluble organic/inorganic analog/digital
    synchronous/asynchronous symmetric/asymmetric wired/wireless oxidizing/reducing
"""
_LOCANT = (
    r"(?:\d+[a-z]?|[NOSDL]|[α-ω])['′]*|\((?:\d*[RSEZ+−±-],?)+\)|cis|trans|ortho|meta|para|[omp]"  # noqa: RUF001
)
# A name with what tells it from its kin: `1,2-dichloroethane`, `Fe(III)`, `IL-6`, `SEQ ID NO: 7`.
_MARKED_NAMES = [
    re.compile(rf"(?<![\w,.])(?P<mark>(?:(?:{_LOCANT})[,-])+)(?<=-)(?P<name>[A-Za-z]{{4,}})"),
    re.compile(r"\b(?P<name>[A-Za-z]+) ?\((?P<mark>I{1,3}|IV|VI{0,2})\)"),
    re.compile(r"\b(?P<name>[A-Za-z]{2,})-(?P<mark>\d+[a-z]?|[α-ω])\b(?![,-])"),  # noqa: RUF001
    re.compile(r"\b(?P<name>SEQ ID) NOS?\b[.: ]*(?P<mark>\d+)", re.IGNORECASE),
    re.compile(r"\b(?P<name>[Vv]itamin|[Tt]ype|[Hh]epatitis) (?P<mark>[A-Z]\d*|I+|\d)\b"),
]
# A formula's variable, as in `Y is aryl`, or a sequence of residues.
_SYMBOL = re.compile(r"\b[A-Z]\d{0,2}(?= (?:is|represents)\b)|\b[A-Z]{8,}\b")
_FIGURE = re.compile(r"(?<![\w(,.:-])\d+(?:[.:]\d+)*(?![\w)-]|[,.:]\d)")
_JOINT = "and|or|but|of|to|in|on|at|by|for|with|from|that|which|is|are|an?|the"
_NEGATED = re.compile(
    r"\b(?:no|not|never|cannot|without|neither|nor|lacks?(?! of)|lacking|rather than"
    r"|(?:free|devoid|absence|lack|instead) of) (?!(?:only|limited|shown|necessarily|\w+ than)\b)"
    r"(?:(?:be|been|being|have|having|contain|include|comprise|require|requiring|use|using|need"
    r"|for|of|an?|the|any|said) )*"
    rf"(?P<scope>(?:(?!(?:{_JOINT})\b)[\w-]+ ?){{1,3}})"
    r"|\bnon-(?P<prefixed>\w+)|\b(?P<suffixed>\w+)-free\b",
    re.IGNORECASE,
)


class Mismatch(NamedTuple):
    wanted: str
    """As the element has it."""
    found: str
    """What the passage has in its place. Empty if it is silent."""


def differences(element: str, passage: str) -> list[Mismatch]:
    rules = (_amounts, _figures, _names, _symbols, _negations, _opposites)
    return list(dict.fromkeys(found for rule in rules for found in rule(element, passage)))


def has_opposite(word: str) -> bool:
    return stem(word) in _opposite_stems()


def _amounts(element: str, passage: str) -> Iterator[Mismatch]:
    """A value within a range agrees with it, and so does a range that overlaps it."""
    for wanted in quantities(element):
        stated = [found for found in quantities(passage) if found.unit == wanted.unit]
        if not any(map(wanted.overlaps, stated)):
            yield Mismatch(wanted.text, stated[0].text if stated else "")


def _figures(element: str, passage: str) -> Iterator[Mismatch]:
    """A number without a known unit, such as a ratio, must stand in the passage as it is."""
    for amount in quantities(element):
        element = element.replace(amount.text, " ")
    for pattern in _MARKED_NAMES:
        element = pattern.sub(" ", element)
    for figure in _FIGURE.findall(element):
        if figure not in _FIGURE.findall(passage):
            yield Mismatch(figure, "")


def _names(element: str, passage: str) -> Iterator[Mismatch]:
    for pattern in _MARKED_NAMES:
        for wanted in pattern.finditer(element):
            name = stems(wanted["name"])
            kin = [found for found in pattern.finditer(passage) if stems(found["name"]) == name]
            if all(found["mark"] != wanted["mark"] for found in kin):
                yield Mismatch(wanted[0], kin[0][0] if kin else "")


def _symbols(element: str, passage: str) -> Iterator[Mismatch]:
    if element.isupper():
        return
    for symbol in _SYMBOL.findall(element):
        if not re.search(rf"\b{symbol}\b", passage):
            yield Mismatch(symbol, "")


def _negations(element: str, passage: str) -> Iterator[Mismatch]:
    element_affirms, element_denies = _polarities(element)
    passage_affirms, passage_denies = _polarities(passage)
    for denial, denied in passage_denies.items():
        is_shared = any(denied & others for others in element_denies.values())
        # `no relief valve` leaves room for a check valve.
        if denied <= element_affirms.keys() and not (denied <= passage_affirms.keys() or is_shared):
            wanted = [word for key, word in element_affirms.items() if key in denied]
            yield Mismatch(" ".join(wanted), denial)
    for denial, denied in element_denies.items():
        if any(denied & others for others in passage_denies.values()):
            continue
        found = [word for key, word in passage_affirms.items() if key in denied]
        is_affirmed = len(found) == len(denied) and not denied <= element_affirms.keys()
        yield Mismatch(denial, " ".join(found) if is_affirmed else "")


def _polarities(text: str) -> tuple[dict[str, str], dict[str, set[str]]]:
    """The words that it affirms, by their stems, and the stems of each wording that denies."""
    denials = {}
    for negated in _NEGATED.finditer(text):
        scope = negated["scope"] or negated["prefixed"] or negated["suffixed"]
        if denied := set(map(stem, content_words(scope))):
            denials[negated[0].strip()] = denied
    affirmed = {stem(word): word for word in WORD.findall(_NEGATED.sub(" ", text))}
    return affirmed, denials


def _opposites(element: str, passage: str) -> Iterator[Mismatch]:
    wanted = {stem(word): word for word in WORD.findall(element)}
    stated = {stem(word): word for word in WORD.findall(re.sub(r"\bor more\b", "", passage))}
    for key, word in wanted.items():
        opposites = sorted(_opposite_stems().get(key, set()) & stated.keys() - wanted.keys())
        if opposites and key not in stated and f"or {word}" not in element:
            yield Mismatch(word, stated[opposites[0]])


@cache
def _opposite_stems() -> dict[str, set[str]]:
    opposites = defaultdict(set)
    for pair in _OPPOSITES.split():
        left, right = stems(pair)
        opposites[left].add(right)
        opposites[right].add(left)
    return dict(opposites)
