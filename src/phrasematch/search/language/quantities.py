"""Reads the amounts of a text: `5 mm`, `between 20 and 30 °C`, `at least 3 wt%`, `two blades`."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from phrasematch.search.language.terms import singular

# `about 5 mm` is answered by 5.4 mm.
ABOUT = 0.1
_PREFIXES = {"p": 1e-12, "n": 1e-9, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2}
_PREFIXES |= {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
_METRIC = ["m", "g", "s", "L", "Hz", "V", "W", "Pa", "M", "mol", "J", "N", "Da", "eV", "Ω", "A"]
_OTHERS = [
    ("m", 1e-10, "Å angstrom"),
    ("m", 1e-9, "nanometer nanometre"),
    ("m", 1e-6, "micron micrometer micrometre"),
    ("m", 1e-3, "millimeter millimetre"),
    ("m", 1e-2, "centimeter centimetre"),
    ("m", 0.0254, "inch inches"),
    ("m", 1, "meter metre"),
    ("s", 1, "sec second"),
    ("s", 60, "min minute"),
    ("s", 3600, "h hr hour"),
    ("s", 86400, "day"),
    ("s", 604800, "week"),
    ("L", 1e-3, "ml"),
    ("g", 1, "gram"),
    ("V", 1, "volt"),
    ("Pa", 1e5, "bar"),
    ("Pa", 6895, "psi"),
    ("%", 1, "% percent wt% wt.% mol% vol%"),
    ("%", 1e-4, "ppm"),
    ("°", 1, "° degree"),
    ("°C", 1, "°C ℃ degreesC degreesCelsius"),
    ("°F", 1, "°F degreesF"),
    ("rpm", 1, "rpm"),
    ("dB", 1, "dB"),
]
# Each spelling's base unit, and how many of those it is.
_UNITS = {
    prefix + unit: (unit, factor) for unit in _METRIC for prefix, factor in _PREFIXES.items()
} | {name: (unit, factor) for unit, factor, names in _OTHERS for name in names.split()}
_COUNTS = dict(
    zip(
        ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"],
        range(2, 11),
        strict=True,
    )
)

_LOWER = (
    "at least|(?:no|not) less than|(?:more|greater|higher|larger|longer) than"
    "|above|over|exceeding|[>≥]"
)
_UPPER = (
    "at most|up to|(?:no|not) (?:more|greater) than|(?:less|lower|smaller|fewer|shorter) than"
    "|below|under|[<≤]"
)
_ROUGHLY = r"(?:about|approximately|around|~) ?"
_NUMBER = rf"(?:[-−](?=\d))?(?:\d{{1,3}}(?:,\d{{3}})+|\d*\.\d+|\d+)|(?i:{'|'.join(_COUNTS)})\b"  # noqa: RUF001
_UNIT = r"(?:(?:wt|mol|vol)\.? ?)?%|(?:°|degrees) ?(?:Celsius|[CF])\b|[°℃]|[^\W\d]+(?:/[^\W\d]+)?"
_AMOUNT = re.compile(
    rf"(?<![\w.,-])(?:(?:(?P<lower>{_LOWER})|(?P<upper>{_UPPER}))(?: or equal to)? ?)?"
    rf"(?P<between>between )?(?P<roughly>{_ROUGHLY})?"
    rf"(?:(?P<first>{_NUMBER}) ?(?P<first_unit>{_UNIT})??\.? ?"
    rf"(?:to|[-–]|(?(between)and|to)) ?(?:{_ROUGHLY})?)?"  # noqa: RUF001
    rf"(?P<last>{_NUMBER})(?: or (?P<count_side>more|fewer))?(?P<gap>[ -]?)(?P<unit>{_UNIT})"
    r"(?:\.? or (?P<side>more|greater|higher|above|less|lower|below))?"
)
# These stand before their number.
_SCALE = re.compile(r"\b(pH)(?: value)?(?: of| is| in the range of| from)* ([^;,]{0,30}\d)")


class Quantity(NamedTuple):
    unit: str
    """A base unit, or the thing that is counted."""
    low: float
    high: float
    text: str

    def overlaps(self, other: "Quantity") -> bool:
        low, high = max(self.low, other.low), min(self.high, other.high)
        return low <= high or math.isclose(low, high)


def quantities(text: str) -> Iterator[Quantity]:
    for scale in _SCALE.finditer(text):
        if amount := _AMOUNT.match(re.sub(r"(\d)(?![\d.]| ?(?:to|and|-))", r"\1 pH", scale[2])):
            yield _quantity(amount, scale[1], 1)._replace(text=scale[0])
    for amount in _AMOUNT.finditer(text):
        if unit := _unit(amount) or _counted(amount):
            yield _quantity(amount, *unit)


def _unit(amount: re.Match[str]) -> tuple[str, float] | None:
    """None for a reference numeral, as in `the valve 12 opens` and `the arm 12A`."""
    name = amount["unit"]
    is_suffix = len(name) == 1 and name.isalpha() and not amount["gap"]
    return None if is_suffix and name not in "VM" else _known(name)


def _counted(amount: re.Match[str]) -> tuple[str, float] | None:
    """The plural after a number: `two curved blades`. A bare figure may be a reference numeral."""
    is_count = (
        amount["last"].lower() in _COUNTS or amount["lower"] or amount["upper"] or amount["first"]
    )
    following = amount.string[amount.start("unit") :].lower()
    for word in (
        re.split(r"[,;.]| (?:of|and|or|to|in|the) ", following)[0].split()[:3] if is_count else ()
    ):
        if singular(word) != word and len(word) > 3:
            return singular(word), 1
    return None


def _known(name: str) -> tuple[str, float] | None:
    name = name.replace(" ", "")
    top, _, bottom = name.partition("/")
    if bottom:
        above, below = _known(top), _known(bottom)
        return (f"{above[0]}/{below[0]}", above[1] / below[1]) if above and below else None
    return _UNITS.get(name) or (_UNITS.get(name.removesuffix("s")) if len(name) > 2 else None)


def _quantity(amount: re.Match[str], unit: str, factor: float) -> Quantity:
    low = high = _value(amount["last"]) * factor
    if amount["first"]:
        _, first_factor = _known(amount["first_unit"] or "") or (unit, factor)
        low, high = sorted([_value(amount["first"]) * first_factor, high])
    if amount["roughly"]:
        low, high = low - abs(low) * ABOUT, high + abs(high) * ABOUT
    side = amount["side"] or amount["count_side"]
    if amount["lower"] or side in ("more", "greater", "higher", "above"):
        high = math.inf
    elif amount["upper"] or side:
        low = -math.inf
    if unit == "°F":
        unit, low, high = "°C", (low - 32) / 1.8, (high - 32) / 1.8
    return Quantity(unit, low, high, amount[0])


def _value(number: str) -> float:
    return _COUNTS.get(number.lower()) or float(number.replace(",", "").replace("−", "-"))  # noqa: RUF001
