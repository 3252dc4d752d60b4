"""Dates as exports write them. One may be partial: 2015-04-23, 2015-12 or 2015.

A partial date stands for all its days, and passes a filter only if all of them do.
"""

import calendar
import re
from collections.abc import Iterable
from datetime import date

from phrasematch.errors import PhraseMatchError, quoted

DATE_KINDS = ("publication", "filing", "priority")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_YEAR = r"(?P<year>(?:1[789]|20)\d\d)"
_SHORT_YEAR = r"(?P<year>\d{4}|\d\d)"
_MONTH = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*\.?"
# These are found anywhere in a cell, which may hold several, among numbers and update codes.
_WHOLE_DATES = [
    re.compile(rf"(?<![\w/.-]){form}(?!\d)", re.IGNORECASE)
    for form in (
        rf"{_YEAR} ?[-/.年] ?(?P<month>\d\d?) ?[-/.月] ?(?P<day>\d\d?)",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_SHORT_YEAR}",
        rf"(?P<first>\d\d?)[/-](?P<second>\d\d?)[/-]{_SHORT_YEAR}",
        rf"(?P<day>\d\d?)\.?[- ]{_MONTH},?[- ]{_SHORT_YEAR}",
        rf"{_MONTH} ?(?P<day>\d\d?), ?{_YEAR}",
    )
]
# These are mere numbers, so they must be all that a cell, or a part of its list, holds.
_BARE_DATES = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?:[T ][\d:.Z+]+)?",
        rf"{_YEAR}[-/.](?P<month>\d\d?)",
        rf"{_YEAR}(?P<month>\d\d)",
        rf"(?P<month>\d\d?)[-/.]{_YEAR}",
        rf"{_MONTH},?[- ]{_YEAR}",
        _YEAR,
    )
]
_LIST_MARKS = re.compile(r"[;|\n]+|(?<=\d{8}),? ")

Parts = dict[str, str]


def has_day_first(cells: Iterable[str]) -> bool | None:
    """Whether a column writes 23/04/2015 or 04/23/2015. None if no date shows it, or both."""
    orders = set()
    for cell in cells:
        for parts in _parts(cell):
            if "first" in parts and int(parts["first"]) > 12:
                orders.add(True)
            if "second" in parts and int(parts["second"]) > 12:
                orders.add(False)
    return orders.pop() if len(orders) == 1 else None


def parse_date(cell: str, is_day_first: bool | None = None) -> str:
    """The earliest date of a cell. A `ValueError` says why there is none."""
    dates = [_written(parts, is_day_first) for parts in _parts(cell)]
    if not dates:
        raise ValueError("it has no year of four digits, or an unknown form")
    return min(dates)


def bound(limit: str | date | int, flag: str) -> str:
    """The date that a filter was given."""
    text = str(limit).strip()
    try:
        return parse_date(text, has_day_first([text]))
    except ValueError:
        raise PhraseMatchError(
            f"{flag} is {quoted(text)}.", "Write a date as 2015-04-23, 2015-04 or 2015."
        ) from None


def first_day(day: str) -> int:
    """As the number 20150401. Without a date it is 0."""
    return int(f"{day}-01-01"[:10].replace("-", "")) if day else 0


def last_day(day: str) -> int:
    if not day:
        return 0
    year, month = map(int, f"{day}-12".split("-")[:2])
    if day.count("-") == 2:
        return first_day(day)
    return year * 10_000 + month * 100 + calendar.monthrange(year, month)[1]


def is_before(day: str, limit: str) -> bool:
    return bool(day) and last_day(day) < first_day(limit)


def is_after(day: str, limit: str) -> bool:
    return bool(day) and first_day(day) > last_day(limit)


def _parts(cell: str) -> list[Parts]:
    found = []
    for item in _LIST_MARKS.split(cell):
        matches = [match for form in _WHOLE_DATES for match in form.finditer(item)]
        if not matches:
            bare = (form.fullmatch(item.strip()) for form in _BARE_DATES)
            matches = [match for match in bare if match]
        found += [match.groupdict() for match in matches]
    return found


def _written(parts: Parts, is_day_first: bool | None) -> str:
    day, month = parts.get("day", "0"), parts.get("month", "0")
    if "first" in parts:
        day, month = parts["first"], parts["second"]
        if is_day_first is None and int(day) != int(month):
            raise ValueError("the day or the month may be first")
        if not is_day_first:
            day, month = month, day
    year = int(parts["year"])
    if year < 100:  # nothing is published in the future
        year += 2000 if 2000 + year <= date.today().year else 1900
    month_number = int(month) if month.isdecimal() else MONTHS.index(month.lower()) + 1
    # Some offices write 00 for what they do not know.
    if not month_number and not int(day):
        return str(year)
    written = date(year, month_number, int(day) or 1).isoformat()
    return written if int(day) else written[:7]
