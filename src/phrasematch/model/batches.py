"""Gathers sequences of like length into batches, and turns a batch into arrays. No torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from phrasematch.model import clues
from phrasematch.model.layouts import Sequence
from phrasematch.model.tokens import UNMARKED

# A token's span: none, the anchor, or FIRST_TARGET plus the place of its target.
NO_SPAN, ANCHOR, FIRST_TARGET = range(3)

Array = TypeVar("Array")


class Inputs(NamedTuple, Generic[Array]):
    """All that a network reads. Each has a row for each sequence; see `clues` for the last four."""

    ids: Array
    mask: Array
    segments: Array
    marks: Array
    spans: Array
    details: Array
    links: Array
    overlaps: Array
    circles: Array


@dataclass(frozen=True)
class Batch(Generic[Array]):
    inputs: Inputs[Array]
    slots: Array
    """Where the real scores lie in the flattened grid of sequences by targets."""
    pairs: NDArray[np.int64]
    """The number of the pair that each score belongs to."""


class HasLength(Protocol):
    @property
    def length(self) -> int: ...


Row = TypeVar("Row", bound=HasLength)


def by_token_budget(sequences: Iterable[Row], budget: int) -> list[list[Row]]:
    """The longest come first. Sequences of equal length keep their order."""
    batches: list[list[Row]] = []
    for sequence in sorted(sequences, key=lambda sequence: -sequence.length):
        if batches and batches[-1][0].length * (len(batches[-1]) + 1) <= budget:
            batches[-1].append(sequence)
        else:
            batches.append([sequence])
    return batches


def arrays(sequences: list[Sequence], padding: int) -> Batch[NDArray[Any]]:
    count, length = len(sequences), max(sequence.length for sequence in sequences)
    width = max(sequence.scored for sequence in sequences)
    ids, mask, segments, marks, spans = np.zeros((5, count, length), dtype=np.int64)
    ids[:], marks[:], spans[:] = padding, UNMARKED, NO_SPAN
    details = np.zeros((count, length, 3), dtype=np.int64)
    links = np.full((count, length, length), clues.PADDING, dtype=np.uint8)
    overlaps = np.zeros((count, width, clues.OVERLAP_COUNT), dtype=np.float32)
    circles = np.zeros((count, clues.CIRCLE_COUNT, width, width), dtype=np.float32)
    slots, pairs = [], []
    for row, (group, targets, scored, _) in enumerate(sequences):
        end = len(group.prefix)
        ids[row, :end] = group.prefix
        spans[row, 1 : 1 + group.anchor_length] = ANCHOR
        for place, target in enumerate(targets):
            start, end = end, end + len(group.targets[target])
            ids[row, start:end] = group.targets[target]
            if place < scored:
                marks[row, start:end] = group.marks[target]
                spans[row, start:end] = FIRST_TARGET + place
                slots.append(row * width + place)
                pairs.append(group.text.first + target)
        mask[row, :end] = 1
        segments[row, len(group.prefix) : end] = 1
        found = clues.sequence_clues(group.clues, group.anchor_length, list(targets))
        details[row, :end], links[row, :end, :end] = found.details, found.links
        overlaps[row, :scored] = found.overlaps[:scored]
        circles[row, :, :scored, :scored] = found.circles[:, :scored, :scored]
    inputs = Inputs[NDArray[Any]](
        ids, mask, segments, marks, spans, details, links, overlaps, circles
    )
    return Batch(inputs, np.array(slots, dtype=np.int64), np.array(pairs, dtype=np.int64))
