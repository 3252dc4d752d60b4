"""What plain comparison of words says about a group. Stored models rely on these definitions.

A backbone learns little of this from a few hundred anchors. No clue reads a label, or a target
outside the sequence that it describes.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phrasematch.features.wording import STEM_LETTERS, Overlap, Phrase, overlap, stem

# Overlap marks. A target's closing separator gets COVERAGE plus 0 (no word of the anchor is in
# the target), 1 (under half), 2 (half or more) or 3 (all).
UNMARKED, NEW_WORD, SHARED_WORD, COVERAGE = range(4)
MARK_COUNT = COVERAGE + 4

# A token has three details, each a row of one table in which 0 is none: how its word meets the
# anchor, where it stands in its phrase, and in how many other targets it is.
NEW, SIMILAR, SHARED = 1, 2, 3
TARGET_PLACE, ANCHOR_PLACE, REPEATS, DETAIL_COUNT = 11, 15, 19, 27
REPEAT_STEPS = (1, 2, 5)

# What a key token is to a query token. Between two targets, KIN has 1 added if they keep the same
# words of the anchor, and 2 if they share a new word.
UNSEEN, OTHER, OWN_PHRASE, IN_ANCHOR, IN_CONTEXT = range(5)
FROM_PREFIX, AS_IN_PREFIX, SAME_WORD, KIN = range(5, 9)
LINK_COUNT = KIN + 4

# Another target may be: any, one that keeps the same words of the anchor, one that also has as
# many words, one with the same last word, or one that shares a new word.
NEIGHBOURHOOD_COUNT = 5

OVERLAP_COUNT = len(Overlap._fields)
_COUNTS = ("anchor_words", "target_words", "extra_words", "stems_added", "stems_lost")
_SCALES = np.array(
    [0.1 if name == "target_letters" else 1 if name in _COUNTS else 2 for name in Overlap._fields]
)

Numbers = NDArray[np.int32]


class GroupClues(NamedTuple):
    tokens: Numbers
    """For the prefix and then each target, a row a token: its stem's number, and two details."""
    starts: Numbers
    """Where each target's rows start, and where the last one's end."""
    overlaps: NDArray[np.float32]
    keys: Numbers
    """For each target, three numbers, which are equal within neighbourhoods two to four."""


class SequenceClues(NamedTuple):
    details: Numbers
    links: NDArray[np.uint8]
    overlaps: NDArray[np.float32]
    neighbourhoods: NDArray[np.bool_]


def marks(anchor: list[str], target: list[str]) -> list[int]:
    """From each token's word. Unlike `stem`, this keeps a plural's s, as stored models expect."""
    in_anchor = {word[:STEM_LETTERS] for word in anchor if word}
    stems = [word[:STEM_LETTERS] for word in target]
    covered = len(in_anchor.intersection(stems)) / max(len(in_anchor), 1)
    level = (covered > 0) + (covered >= 0.5) + (covered == 1)
    return [SHARED_WORD if root in in_anchor else NEW_WORD for root in stems] + [COVERAGE + level]


def group_clues(
    anchor: str, targets: list[str], prefix: list[str], anchor_length: int, words: list[list[str]]
) -> GroupClues:
    """`prefix` and `words` give each token's word, or "" for punctuation and special tokens."""
    numbers: dict[Hashable, int] = {"": 0}

    def number(key: Hashable) -> int:
        return numbers.setdefault(key, len(numbers))

    def place(word: str, phrase: Phrase) -> int:
        return (word == phrase.words[0]) + 2 * (word == phrase.words[-1])

    first = Phrase.of(anchor)
    beginnings = {word[:3] for word in first.words}

    def meeting(word: str) -> int:
        if (root := stem(word)) not in first.stems:
            return SIMILAR if word[:3] in beginnings else NEW
        where = (root == first.stems[0]) + 2 * (root == first.stems[-1])
        return SHARED + (word in first.words) + 2 * where

    def prefix_token(word: str, in_anchor: bool) -> tuple[int, int, int]:
        if not word:
            return 0, 0, 0
        return number(stem(word)), 0, ANCHOR_PLACE + place(word, first) if in_anchor else 0

    def target_token(word: str, target: Phrase) -> tuple[int, int, int]:
        if not word:
            return 0, 0, 0
        return number(stem(word)), meeting(word), TARGET_PLACE + place(word, target)

    tokens = [prefix_token(word, index <= anchor_length) for index, word in enumerate(prefix)]
    starts, overlaps, keys = [len(tokens)], [], []
    for phrase, target_words in zip(map(Phrase.of, targets), words, strict=True):
        tokens += [target_token(word, phrase) for word in target_words]
        starts.append(len(tokens))
        overlaps.append(overlap(first, phrase))
        kept = tuple(root in phrase.stems for root in first.stems)
        keys.append((number(kept), number((kept, len(phrase.words))), number(phrase.stems[-1])))
    scaled = (np.array(overlaps) * _SCALES - 0.7).clip(-4, 4).astype(np.float32)
    return GroupClues(
        np.array(tokens, np.int32), np.array(starts, np.int32), scaled, np.array(keys, np.int32)
    )


def sequence_clues(
    group: GroupClues, anchor_length: int, targets: list[int], isolated: bool = False
) -> SequenceClues:
    """For the prefix followed by these targets."""
    starts, prefix, count = group.starts, group.starts[0], len(targets)
    parts = [group.tokens[starts[target] : starts[target + 1]] for target in targets]
    rows = np.concatenate([group.tokens[:prefix], *parts])
    stems, meeting = rows[:, 0], rows[prefix:, 1]
    owner = np.repeat(np.arange(count), [len(part) for part in parts])

    seen = np.ones((len(rows), len(rows)), dtype=bool)
    if isolated:
        seen[:prefix, prefix:], seen[prefix:, prefix:] = False, owner[:, None] == owner
    same_word = (stems[:, None] == stems) & (stems > 0) & seen
    member = (owner[:, None] == np.arange(count)).astype(np.float32)
    holders = (same_word[prefix:, prefix:] @ member > 0).astype(np.float32)
    repeats = np.digitize(holders.sum(axis=1) - 1, REPEAT_STEPS) + 4 * (meeting >= SHARED)
    details = np.zeros_like(rows)
    details[:, :2] = rows[:, 1:]
    details[prefix:, 2] = (REPEATS + repeats) * (meeting > 0)

    keys = group.keys[targets].T
    neighbourhoods = np.ones((NEIGHBOURHOOD_COUNT, count, count), dtype=bool)
    neighbourhoods[1:4] = keys[:, :, None] == keys[:, None, :]
    neighbourhoods[4] = member.T @ (holders * (meeting < SHARED)[:, None]) > 0
    neighbourhoods &= ~np.eye(count, dtype=bool) & (not isolated)

    # Phrases are numbered: the start token, the anchor, the context, then the targets.
    between = np.full((3 + count, 3 + count), FROM_PREFIX, dtype=np.uint8)
    between[:, :3] = OTHER, IN_ANCHOR, IN_CONTEXT
    between[3:, 3:] = KIN + neighbourhoods[1] + 2 * neighbourhoods[4]
    np.fill_diagonal(between, OWN_PHRASE)
    phrase = np.append(
        np.repeat([0, 1, 2], [1, anchor_length + 1, prefix - anchor_length - 2]), 3 + owner
    )
    links = between[phrase][:, phrase]
    same_word &= links != OWN_PHRASE
    links[same_word] = AS_IN_PREFIX
    links[prefix:, prefix:][same_word[prefix:, prefix:]] = SAME_WORD
    links[~seen] = UNSEEN
    return SequenceClues(details, links, group.overlaps[targets], neighbourhoods)
