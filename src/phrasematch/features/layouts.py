"""Arranges a group's targets into sequences. A new layout is one entry in `LAYOUTS`."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from phrasematch.data.text import digest
from phrasematch.features.tokens import TokenizedGroup

SMALL_GROUP_SIZES = (1, 2, 4, 8)

Piece = tuple[int, ...]
"""Some of a group's targets, by index, in the order in which they are shown."""


class Sequence(NamedTuple):
    group: TokenizedGroup
    targets: Piece
    scored: int
    """The first `scored` targets get a score. The rest are only shown."""
    length: int

    @property
    def reach(self) -> int:
        """One more than its last position."""
        if not self.group.order_free:
            return self.length
        longest = max(len(self.group.targets[target]) for target in self.targets)
        return len(self.group.prefix) + longest


def _packed(piece: Piece) -> list[tuple[Piece, int]]:
    return [(piece, len(piece))]


def _pair(piece: Piece) -> list[tuple[Piece, int]]:
    return [((target,), 1) for target in piece]


def _neighbours(piece: Piece) -> list[tuple[Piece, int]]:
    return [(piece[first:] + piece[:first], 1) for first in range(len(piece))]


LAYOUTS: dict[str, Callable[[Piece], list[tuple[Piece, int]]]] = {
    "packed": _packed,
    "pair": _pair,
    "neighbours": _neighbours,
}


@dataclass(frozen=True)
class Layout:
    name: str
    max_length: int
    max_targets: int
    row_length: int = 0

    def for_training(
        self, groups: list[TokenizedGroup], small_groups: float, rng: random.Random
    ) -> list[Sequence]:
        """Every target once, shuffled, with a share of each group set apart in small pieces."""
        sequences: list[Sequence] = []
        for group in groups:
            if group.isolated_share and rng.random() < group.isolated_share:
                group = group.in_isolation()
            order = tuple(rng.sample(range(len(group.targets)), len(group.targets)))
            apart = 0 if group.isolated else sum(rng.random() < small_groups for _ in order)
            size = rng.choice(SMALL_GROUP_SIZES)
            pieces = [order[:apart][start : start + size] for start in range(0, apart, size)]
            for piece in (*pieces, order[apart:]):
                sequences += self._arrange(group, piece)
        return sequences

    def for_scoring(
        self, groups: list[TokenizedGroup], orders: int, independent: bool = False
    ) -> list[Sequence]:
        """Every target in up to `orders` orders, which depend on the group's text alone."""
        if independent:
            if not all(group.isolated_share for group in groups):
                return replace(self, name="pair").for_scoring(groups, orders)
            groups = [group.in_isolation() for group in groups]
        sequences: list[Sequence] = []
        for group in groups:
            targets = group.text.targets
            order: Piece = ()
            for turn in range(1 if self.name == "pair" or group.order_free else orders):
                if turn % 2:
                    order = order[::-1]  # cancels the effect of position better than a new draw
                else:
                    keys = [digest(turn, group.text.anchor, target) for target in targets]
                    order = tuple(sorted(range(len(targets)), key=keys.__getitem__))
                sequences += self._arrange(group, order)
        return list(dict.fromkeys(sequences))

    def _arrange(self, group: TokenizedGroup, order: Piece) -> Iterator[Sequence]:
        for piece in self._split(group, order, self._limit(group) - len(group.prefix)):
            for shown, scored in LAYOUTS[self.name](piece):
                length = len(group.prefix) + sum(len(group.targets[target]) for target in shown)
                yield Sequence(group, shown, scored, length)

    def _split(self, group: TokenizedGroup, piece: Piece, room: int) -> Iterator[Piece]:
        """Even parts that each fit. One target always does: the tokenizer has seen to that."""
        tokens = sum(len(group.targets[target]) for target in piece)
        parts = math.ceil(max(len(piece) / self.max_targets, tokens / room))
        if parts == 1:
            yield piece
        elif parts:
            for start, end in pairwise(len(piece) * part // parts for part in range(parts + 1)):
                yield from self._split(group, piece[start:end], room)

    def _limit(self, group: TokenizedGroup) -> int:
        """Long phrases get more than a row, or each target would repeat the whole prefix."""
        pair = len(group.prefix) + max(map(len, group.targets))
        return min(max(self.row_length or self.max_length, 2 * pair), self.max_length)
