"""Splits a pair that is too long for one sequence into windows that overlap."""

from dataclasses import replace
from itertools import accumulate, product
from textwrap import wrap

import numpy as np
from tokenizers import Tokenizer

from phrasematch.data.groups import Group
from phrasematch.features.tokens import GroupTokenizer
from phrasematch.runtime.console import muted

# The share of a window that the next one repeats, so that a phrase on the edge is whole in one.
OVERLAP = 0.25


def windows(text: str, tokenizer: Tokenizer, room: int) -> list[str]:
    """Distinct runs of words that each have at most `room` tokens, and together cover the text."""

    def sizes(words: list[str]) -> list[int]:
        encodings = tokenizer.encode_batch([f" {word}" for word in words], add_special_tokens=False)
        return [max(len(encoding), 1) for encoding in encodings]

    words: list[str] = []
    for word, size in zip(text.split(), sizes(text.split()), strict=True):
        # Such as Chinese, which has no spaces. A letter is at most four tokens.
        words += [word] if size <= room else wrap(word, max((room - 1) // 4, 1))
    edges = np.array([0, *accumulate(sizes(words))])
    parts, start = [], 0
    while True:
        end = max(int(edges.searchsorted(edges[start] + room, "right")) - 1, start + 1)
        parts.append(" ".join(words[start:end]))
        if end >= len(words):
            return list(dict.fromkeys(parts))
        start = max(int(edges.searchsorted(edges[end] - OVERLAP * room)), start + 1)


def later_windows(groups: list[Group], tokenizer: GroupTokenizer) -> tuple[list[Group], list[int]]:
    """A group of one for each window after a pair's first, and the number of its pair."""
    later: list[Group] = []
    owners: list[int] = []
    for group in groups:
        # A token is at least a byte, which spares nearly all groups the count.
        texts = tokenizer.shown(replace(group, targets=[max(group.targets, key=_bytes)]))
        if _bytes(" ".join(texts)) <= tokenizer.max_length / 2 - 8:
            continue
        with muted():
            [bare] = tokenizer([Group(group.anchor, group.context, ["-"], 0, group.section)])
        around_anchor, around_target = tokenizer.template_sizes(group.context)
        anchor_room = max(bare.anchor_length - around_anchor, 1)
        anchors = windows(group.anchor, tokenizer.backend, anchor_room)
        room = max(tokenizer.max_length - len(bare.prefix) - 1 - around_target, 1)
        for pair, text in enumerate(group.targets, group.first):
            _, *others = product(anchors, windows(text, tokenizer.backend, room))
            for anchor, target in others:
                later.append(Group(anchor, group.context, [target], len(later), group.section))
                owners.append(pair)
    return later, owners


def _bytes(text: str) -> int:
    return len(text.encode())
