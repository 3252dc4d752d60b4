"""Gathers sequences of like length into batches, and turns a batch into tensors."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from phrasematch.model.layouts import Sequence
from phrasematch.model.tokens import UNMARKED

# A token's span: none, the anchor, or FIRST_TARGET plus the place of its target.
NO_SPAN, ANCHOR, FIRST_TARGET = range(3)


@dataclass(frozen=True)
class Batch:
    ids: torch.Tensor
    mask: torch.Tensor
    segments: torch.Tensor
    marks: torch.Tensor
    spans: torch.Tensor
    width: int
    """The most scores in one sequence."""
    slots: torch.Tensor
    """Where the real scores lie in the flattened grid of sequences by `width`."""
    pairs: NDArray[np.int64]
    """The number of the pair that each score belongs to."""


def by_token_budget(sequences: Iterable[Sequence], budget: int) -> list[list[Sequence]]:
    """The longest come first. Sequences of equal length keep their order."""
    batches: list[list[Sequence]] = []
    for sequence in sorted(sequences, key=lambda sequence: -sequence.length):
        if batches and batches[-1][0].length * (len(batches[-1]) + 1) <= budget:
            batches[-1].append(sequence)
        else:
            batches.append([sequence])
    return batches


def collate(sequences: list[Sequence], padding: int, device: torch.device) -> Batch:
    length = max(sequence.length for sequence in sequences)
    width = max(sequence.scored for sequence in sequences)
    grid = np.zeros((5, len(sequences), length), dtype=np.int64)
    ids, mask, segments, marks, spans = grid
    ids[:], marks[:], spans[:] = padding, UNMARKED, NO_SPAN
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
    moved = torch.from_numpy(grid).to(device)
    return Batch(
        ids=moved[0],
        mask=moved[1],
        segments=moved[2],
        marks=moved[3],
        spans=moved[4],
        width=width,
        slots=torch.tensor(slots, device=device),
        pairs=np.array(pairs, dtype=np.int64),
    )
