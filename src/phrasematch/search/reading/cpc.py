"""Classes of the CPC and the IPC: their spellings, and the tree that they form."""

import lzma
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from phrasematch.errors import PhraseMatchError, quoted

TREE = Path(__file__).with_name("cpc_tree.txt.xz")
"""A line for each subclass: its code, then its groups in the scheme's order, as `3/02:1`.

The number after the colon is the group's depth. recipes/cpc_tree.py writes the file.
"""

_CODE = re.compile(
    r"\b(?P<head>[A-HY]\d\d(?:[A-Z]|\b| (?=[A-Z] *\d)[A-Z]))"
    r"(?:[- ]*(?P<main>\d{1,4}) *[/:] *(?P<sub>\d{1,6})"
    r"|(?P<padded_main>\d{4})(?P<padded_sub>\d{2,6})"  # Derwent's F16K001503
    r"|-?(?P<main_alone>\d{1,4})\b)?"
)


def codes_in(cell: str) -> list[str]:
    """Every class of a cell, as F16K15/03."""
    codes = [_spelled(match) for match in _CODE.finditer(cell.upper())]
    return list(dict.fromkeys(codes))


def checked_code(text: str) -> str:
    """A section, class, subclass, main group or group, as `lineage` spells it."""
    code = text.strip().upper().removesuffix("/LOW").rstrip("*/")
    if re.fullmatch("[A-HY]", code):
        return code
    if match := _CODE.fullmatch(re.sub(r"\s", "", code)):
        return _spelled(match)
    raise PhraseMatchError(
        f"{quoted(text)} is not a CPC code.", "Write one such as F16, F16K, F16K15 or F16K15/03."
    )


@cache
def lineage(code: str) -> tuple[str, ...]:
    """The code and all that stand above it."""
    subclass, group = code[:4], code[4:]
    codes = [code]
    if "/" in group:
        for ancestor in [group, *_ancestors(subclass, group)]:
            main = ancestor.partition("/")[0]
            codes += [subclass + ancestor, f"{subclass}{main}/00", subclass + main]
    elif group:
        codes.append(f"{code}/00")
    return tuple(dict.fromkeys([*codes, subclass, code[:3], code[:1]]))


def is_under(classes: Iterable[str], code: str) -> bool:
    return any(code in lineage(member) for member in classes)


def _spelled(match: re.Match[str]) -> str:
    head = match["head"].replace(" ", "")
    main = match["main"] or match["padded_main"] or match["main_alone"]
    if len(head) < 4 or not main:
        return head
    sub = match["sub"] or match["padded_sub"]
    if not sub:
        return f"{head}{int(main)}"
    # A subgroup is a decimal fraction, so zeros after its second digit are padding.
    digits = sub.rstrip("0").ljust(2, "0") if len(sub) == 6 else sub
    return f"{head}{int(main)}/{digits}"


def _ancestors(subclass: str, group: str) -> list[str]:
    known = _groups(subclass)
    if group in known:
        return known[group]
    # A group of another edition lies under all that its next neighbour does, and under the
    # shorter number that it extends.
    main, _, sub = group.partition("/")
    later = [other for other in known if other.startswith(f"{main}/") and other > group]
    ancestors = [other for other in known[min(later)] if other < group] if later else []
    for length in range(len(sub) - 1, 1, -1):
        shorter = f"{main}/{sub[:length]}"
        ancestors += [shorter, *known.get(shorter, [])]
    return ancestors


@cache
def _groups(subclass: str) -> dict[str, list[str]]:
    """From each group of a subclass to those above it."""
    path: list[str] = []
    ancestors = {}
    for entry in _subclasses().get(subclass, "").split():
        group, depth = entry.split(":")
        ancestors[group] = path[: int(depth)]
        path = [*ancestors[group], group]
    return ancestors


@cache
def _subclasses() -> dict[str, str]:
    lines = lzma.decompress(TREE.read_bytes()).decode().splitlines()
    return {line[:4]: line[4:] for line in lines}
