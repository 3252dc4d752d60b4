"""Publication numbers, which every database spells in its own way."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from phrasematch.data.text import tidy

_PUNCTUATION = re.compile(r"[-\s,/().]")
# RE, PP and D are American series, which PatentsView gives without the country.
_NUMBER = re.compile(
    r"(?P<country>(?!RE\d|PP\d)[A-Z]{2})?(?P<series>RE|PP|[A-Z])?"
    r"(?P<digits>\d{5,})(?P<kind>[A-Z]\d?)?"
)
_GRANT_DIGITS = (7, 8)
LINK = "https://patents.google.com/patent/{}/en"


@dataclass(frozen=True)
class PublicationNumber:
    country: str
    serial: str
    kind: str

    @property
    def stem(self) -> str:
        """What an application shares with its grant, in most countries."""
        return self.country + self.serial

    def __str__(self) -> str:
        return self.stem + self.kind


def parse_number(text: str) -> PublicationNumber | None:
    """None for an id that is no publication number. The country may be empty."""
    match = _NUMBER.fullmatch(_PUNCTUATION.sub("", tidy(text)).upper())
    if not match:
        return None
    country, series, digits, kind = match.groups("")
    if not country and series in ("RE", "PP"):
        country = "US"
    if not country:
        # Full stops and hyphens are part of other ids, such as 10.1234 and 101-2345.
        is_plain = re.fullmatch(r"[A-Za-z]?[\d, ]+(?:[- ]?[A-Za-z]\d?)?|20\d\d/\d+ ?\w*", text)
        return PublicationNumber("", series + digits, kind) if is_plain else None
    if country == "US":
        digits = digits.lstrip("0")
        if len(digits) == 10 and digits.startswith("20"):  # Espacenet drops this zero
            digits = f"{digits[:4]}0{digits[4:]}"
    if country == "EP":
        digits = digits.lstrip("0").zfill(7)
    return PublicationNumber(country, series + digits, kind)


def number_key(text: str) -> str:
    """`US-1234567-B2` and `US 1,234,567 (B2)` are one publication. Other ids stay as they are."""
    return str(parse_number(text) or text)


def link_of(text: str) -> str:
    number = parse_number(text)
    return LINK.format(number) if number and number.country else ""


def looks_like_number(text: str) -> bool:
    """Whether an anchor is a publication number, and no term such as `AL 6061` or `SB203580`."""
    number = parse_number(text)
    if not number:
        return False
    digits = sum(map(str.isdigit, number.serial))
    return digits >= min(_GRANT_DIGITS) or bool(number.country and number.kind)


class Finder:
    """Finds an id among these, however its number is spelled."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self._ids: set[str] = set()
        self._by_serial: dict[str, list[tuple[PublicationNumber, str]]] = defaultdict(list)
        for name in ids:
            self.add(name)

    def add(self, name: str) -> None:
        self._ids.add(name)
        if number := parse_number(name):
            self._by_serial[number.serial].append((number, name))

    def find(self, text: str) -> str | None:
        """For what a person types, who may leave out the country and the kind."""
        return next(iter(self._candidates(tidy(text), any_country=True)), None)

    def same(self, text: str) -> str | None:
        """For joining files. A number without a country is American, and a doubt finds nothing."""
        candidates = self._candidates(text, any_country=False)
        return candidates[0] if len(candidates) == 1 else None

    def _candidates(self, text: str, any_country: bool) -> list[str]:
        if text in self._ids:
            return [text]
        wanted = parse_number(text)
        if not wanted:
            return []
        neighbours = self._by_serial.get(wanted.serial, [])
        if equal := [name for number, name in neighbours if number == wanted]:
            return equal[:1]
        fitting = {}
        for number, name in neighbours:
            has_same_kind = number.kind == wanted.kind or not (number.kind and wanted.kind)
            has_same_country = _country(number) == _country(wanted)
            if has_same_kind and (has_same_country or (any_country and not wanted.country)):
                fitting[name] = _country(number)
        return sorted(fitting) if len(set(fitting.values())) == 1 else []


def _country(number: PublicationNumber) -> str:
    is_american = len(number.serial) in (*_GRANT_DIGITS, 11)
    return number.country or ("US" if is_american else "")
