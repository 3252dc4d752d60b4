"""Packs sequences into rows, gathers rows into batches, and turns a batch into arrays. No torch."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from phrasematch.features import clues
from phrasematch.features.clues import UNMARKED
from phrasematch.features.layouts import Sequence

# A token's span: none, the anchor, or FIRST_TARGET plus the slot of its target.
NO_SPAN, ANCHOR, FIRST_TARGET = range(3)
NO_PAIR = -1

Array = TypeVar("Array")


class Inputs(NamedTuple, Generic[Array]):
    """All that a network reads. Exports take these names. See `clues` for the last four."""

    ids: Array
    mask: Array
    """0 for padding, and else the number of the token's sequence within its row."""
    positions: Array
    """They start again with each sequence."""
    segments: Array
    marks: Array
    spans: Array
    details: Array
    links: Array
    overlaps: Array
    neighbourhoods: Array


@dataclass
class Row:
    """Sequences that follow one another, and cannot see each other."""

    sequences: list[Sequence] = field(default_factory=list)
    length: int = 0

    @property
    def scored(self) -> int:
        return sum(sequence.scored for sequence in self.sequences)


class Shape(NamedTuple):
    rows: int
    length: int
    slots: int
    """Scores in a row."""
    reach: int
    """More than any position."""

    @classmethod
    def holding(cls, rows: list[Row]) -> "Shape":
        return cls(
            len(rows),
            max(row.length for row in rows),
            max(row.scored for row in rows),
            max(sequence.reach for row in rows for sequence in row.sequences),
        )


@dataclass(frozen=True)
class Batch(Generic[Array]):
    inputs: Inputs[Array]
    pairs: NDArray[np.int64]
    """For each row and slot, the number of its pair, or NO_PAIR."""
    lengths: list[int]
    shape: Shape | None
    """None in an export, which takes any."""


def pack(sequences: Iterable[Sequence], length: int) -> list[Row]:
    """Each goes into the fullest row that has room. One that is too long gets a row of its own."""
    rows: list[Row] = []
    rooms: list[tuple[int, int]] = []  # in order: each row's free tokens, and its number
    for sequence in sequences:
        tightest = bisect_left(rooms, (sequence.length, 0))
        if tightest < len(rooms):
            _, number = rooms.pop(tightest)
        else:
            number = len(rows)
            rows.append(Row())
        rows[number].sequences.append(sequence)
        rows[number].length += sequence.length
        if rows[number].length < length:
            insort(rooms, (length - rows[number].length, number))
    return rows


class HasLength(Protocol):
    @property
    def length(self) -> int: ...


Item = TypeVar("Item", bound=HasLength)


def by_token_budget(rows: Iterable[Item], budget: int, padded: bool = True) -> list[list[Item]]:
    """Batches of like length, the longest first. Rows of equal length keep their order."""
    batches: list[list[Item]] = []
    for row in sorted(rows, key=lambda row: -row.length):
        fits = bool(batches) and batches[-1][0].length * (len(batches[-1]) + 1) <= budget
        if fits and (padded or row.length == batches[-1][0].length):
            batches[-1].append(row)
        else:
            batches.append([row])
    return batches


def arrays(rows: list[Row], padding: int, shape: Shape | None = None) -> Batch[NDArray[Any]]:
    """Without a `shape`, in the smallest that holds the rows."""
    count, length, slots, _ = shape = shape or Shape.holding(rows)
    ids, mask, positions, segments, marks, spans = np.zeros((6, count, length), dtype=np.int64)
    ids[:], marks[:], spans[:] = padding, UNMARKED, NO_SPAN
    details = np.zeros((count, length, 3), dtype=np.int64)
    links = np.full((count, length, length), clues.UNSEEN, dtype=np.uint8)
    overlaps = np.zeros((count, slots, clues.OVERLAP_COUNT), dtype=np.float32)
    neighbourhoods = np.zeros((count, clues.NEIGHBOURHOOD_COUNT, slots, slots), dtype=np.float32)
    inputs = Inputs[NDArray[Any]](
        ids, mask, positions, segments, marks, spans, details, links, overlaps, neighbourhoods
    )
    pairs = np.full((count, slots), NO_PAIR)
    for row_number, row in enumerate(rows):
        row_inputs = Inputs(*(array[row_number] for array in inputs))
        token = slot = 0
        for number, sequence in enumerate(row.sequences, 1):
            group, targets, scored, size = sequence
            row_inputs.mask[token : token + size] = number
            _write(sequence, row_inputs, token, slot)
            numbers = [group.text.first + target for target in targets[:scored]]
            pairs[row_number, slot : slot + scored] = numbers
            token, slot = token + size, slot + scored
    return Batch(inputs, pairs, [row.length for row in rows], shape)


def _write(sequence: Sequence, row: Inputs[NDArray[Any]], token: int, slot: int) -> None:
    group, targets, scored, size = sequence
    prefix, ids = len(group.prefix), list(group.prefix)
    positions, marks, spans = [*range(prefix)], [], []
    for place, target in enumerate(targets):
        target_ids = group.targets[target]
        start = prefix if group.order_free else len(ids)
        ids += target_ids
        positions += range(start, start + len(target_ids))
        if place < scored:
            marks += group.marks[target]
            spans += [FIRST_TARGET + slot + place] * len(target_ids)
    tokens, slots, first = slice(token, token + size), slice(slot, slot + scored), token + prefix
    row.ids[tokens], row.positions[tokens] = ids, positions
    row.segments[first : token + size] = 1
    row.marks[first : first + len(marks)], row.spans[first : first + len(spans)] = marks, spans
    row.spans[token + 1 : token + 1 + group.anchor_length] = ANCHOR
    computed = clues.sequence_clues(group.clues, group.anchor_length, list(targets), group.isolated)
    row.details[tokens], row.links[tokens, tokens] = computed.details, computed.links
    row.overlaps[slots] = computed.overlaps[:scored]
    row.neighbourhoods[:, slots, slots] = computed.neighbourhoods[:, :scored, :scored]
