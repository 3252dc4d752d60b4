"""What every retriever shares: a text becomes windows of tokens, and those become vectors."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from phrasematch.data.text import canonical

Vectors = NDArray[np.float32]
Window = list[int]

# One vector for a whole abstract hardly shows a phrase in it, so each passage gets one too.
PASSAGE_TOKENS = 64
# Windows overlap, so that a phrase on the edge of one lies whole in the next.
OVERLAP_TOKENS = 16


@dataclass(frozen=True)
class TextSettings:
    max_seq_length: int = 256
    """The most tokens that the model reads."""
    query_prompt: str = ""
    document_prompt: str = ""


class TextEncoder(ABC):
    batch_tokens = 2048

    def __init__(self, tokenizer: Tokenizer, settings: TextSettings) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer, self.settings = tokenizer, settings

    @abstractmethod
    def _pooled(self, ids: NDArray[np.int64], prompt_length: int) -> Vectors:
        """A vector for each row. Each begins with `prompt_length` tokens that are not the text."""

    def query(self, text: str) -> Vectors:
        """One vector. For a text that is too long for the model, the mean of its windows'."""
        vectors, _ = self._embed([text], self.settings.query_prompt, with_passages=False)
        return np.asarray(vectors.mean(axis=0))

    def documents(self, texts: Sequence[str]) -> tuple[Vectors, list[int]]:
        """The texts' vectors, and how many each has: first those of the whole, then passages'."""
        return self._embed(texts, self.settings.document_prompt, with_passages=True)

    def whole(self, texts: Sequence[str]) -> Vectors:
        """One for each text, with none for its passages."""
        vectors, counts = self._embed(texts, self.settings.document_prompt, with_passages=False)
        starts = np.cumsum([0, *counts[:-1]])
        return at_unit_length(np.add.reduceat(vectors, starts))

    def openings(self, texts: Sequence[str]) -> Vectors:
        """One for the opening of each document."""
        return self.whole(list(map(canonical, texts)))

    def question(self, text: str) -> Vectors:
        """To be compared with those of `openings`."""
        return at_unit_length(self.query(canonical(text)))

    def terms(self, texts: Sequence[str]) -> Vectors:
        """To be compared with each other."""
        return self.whole(texts)

    def is_long(self, text: str) -> bool:
        """Whether it is more than one passage."""
        [windows] = self._windows([text], self.settings.document_prompt, [PASSAGE_TOKENS])
        return len(windows) > 1

    def _embed(
        self, texts: Sequence[str], prompt: str, with_passages: bool
    ) -> tuple[Vectors, list[int]]:
        sizes = [self.settings.max_seq_length]
        if with_passages:
            sizes.append(PASSAGE_TOKENS)
        windows_of_texts = self._windows(texts, prompt, sizes)
        windows = list(chain.from_iterable(windows_of_texts))
        prompt_length = self._margins(prompt)[0] if prompt else 0
        return self._vectors(windows, prompt_length), list(map(len, windows_of_texts))

    def _vectors(self, windows: list[Window], prompt_length: int) -> Vectors:
        """Windows of one length go together, so there is no padding."""
        rows_by_length = defaultdict(list)
        for row, window in enumerate(windows):
            rows_by_length[len(window)].append(row)
        order, batches = [], []
        for length, rows in rows_by_length.items():
            size = max(self.batch_tokens // length, 1)
            for start in range(0, len(rows), size):
                ids = np.array([windows[row] for row in rows[start : start + size]], np.int64)
                batches.append(self._pooled(ids, prompt_length))
            order += rows
        return at_unit_length(np.concatenate(batches)[np.argsort(order)])

    def _windows(self, texts: Sequence[str], prompt: str, sizes: list[int]) -> list[list[Window]]:
        """For each text, windows of each size that cover it. All have the prompt."""
        before, after = self._margins(prompt)
        sizes = [min(size, self.settings.max_seq_length) for size in sizes]
        # A long prompt must leave a passage some room.
        rooms = [max(size - before - after, OVERLAP_TOKENS) for size in sizes]
        windows_of_texts = []
        for encoding in self.tokenizer.encode_batch([prompt + text for text in texts]):
            ids = encoding.ids
            end = len(ids) - after
            head, body, tail = ids[:before], ids[before:end], ids[end:]
            spans = dict.fromkeys(span for room in rooms for span in _spans(len(body), room))
            windows_of_texts.append([head + body[start:stop] + tail for start, stop in spans])
        return windows_of_texts

    def _margins(self, prompt: str) -> tuple[int, int]:
        """How many tokens stand before a text, and after it."""
        is_special = self.tokenizer.encode("a").special_tokens_mask
        after = is_special[::-1].index(0)
        without_text = self.tokenizer.encode(prompt if prompt.strip() else "")
        return len(without_text.ids) - after, after


def _spans(length: int, room: int) -> list[tuple[int, int]]:
    """The fewest that cover `length` tokens and overlap, spread evenly."""
    if length <= room:
        return [(0, length)]
    longest_step = room - min(OVERLAP_TOKENS, room // 3)
    steps = math.ceil((length - room) / longest_step)
    starts = [(length - room) * step // steps for step in range(steps + 1)]
    return [(start, start + room) for start in starts]


def at_unit_length(vectors: Vectors) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return np.asarray(vectors / lengths, np.float32)
