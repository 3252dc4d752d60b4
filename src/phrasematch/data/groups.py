"""Gathers the targets of each anchor and context, in an order that the file's does not affect."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.contexts import describe, section_of
from phrasematch.data.text import canonical


@dataclass(frozen=True)
class Group:
    anchor: str
    context: str
    """In words, not as a code."""
    targets: list[str]
    first: int
    """Distinct pairs are numbered through all groups. This is the number of `targets[0]`."""
    section: str = ""


@dataclass(frozen=True)
class Grouping:
    groups: list[Group]
    pair_of_row: NDArray[np.int64]
    """Rows that repeat a pair share its number, and so its score."""

    @property
    def pair_count(self) -> int:
        return sum(len(group.targets) for group in self.groups)

    def labels(self, scores: "pd.Series[float]") -> NDArray[np.float32]:
        """Each distinct pair's label, or its weight: the mean over its rows."""
        means = pd.Series(scores.to_numpy()).groupby(self.pair_of_row).mean()
        return means.to_numpy(dtype=np.float32)


def group_pairs(pairs: pd.DataFrame, titles: Mapping[str, str]) -> Grouping:
    anchors, contexts, targets = (pairs[name].tolist() for name in ("anchor", "context", "target"))
    words = describe(contexts, titles)
    # Both by the group's anchor and context. `rows` then goes by the target.
    rows: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    codes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for row, (anchor, context, target) in enumerate(zip(anchors, contexts, targets, strict=True)):
        key = canonical(anchor), words[context]
        rows[key][canonical(target)].append(row)
        codes[key].add(context)

    groups = []
    pair_of_row = [0] * len(pairs)
    pair = 0
    for key in sorted(rows):
        section = max(map(section_of, codes[key]))
        group = Group(*key, targets=sorted(rows[key]), first=pair, section=section)
        groups.append(group)
        for target in group.targets:
            for row in rows[key][target]:
                pair_of_row[row] = pair
            pair += 1
    return Grouping(groups, np.array(pair_of_row, dtype=np.int64))


def whole_anchors(anchors: Iterable[str], size: int) -> list[NDArray[np.intp]]:
    """The rows' positions, in parts of about `size` that split no anchor."""
    keys = np.array(list(map(canonical, anchors)), dtype=object)
    anchor_of_row, _ = pd.factorize(keys, sort=True)
    counts = np.bincount(anchor_of_row)
    rows_before = counts.cumsum() - counts
    part_of_row = (rows_before // size)[anchor_of_row]
    return [np.flatnonzero(part_of_row == part) for part in np.unique(part_of_row)]
