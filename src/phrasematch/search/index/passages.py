"""From texts to the token sequences that a retriever embeds, and back to vectors. No torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from phrasematch.features.tokens import Specials

Vectors = NDArray[np.float32]

# One vector for a whole abstract hardly shows a phrase in it, so each passage gets one too.
PASSAGE_TOKENS = 64
# Windows overlap, so that a phrase on the edge of one lies whole in the next.
OVERLAP_TOKENS = 16


@dataclass
class Recipe:
    """How a backbone's states become a vector."""

    own_template: bool = False
    """Whether the tokenizer adds the special tokens, as it does in sentence-transformers."""
    max_seq_length: int = 256
    query_prompt: str = " "
    document_prompt: str = " "
    include_prompt: bool = True
    poolings: list[str] = field(default_factory=lambda: ["mean"])
    layers: list[str] = field(default_factory=list)
    """After the pooling: "Linear", whose weights are named for its place, or an activation."""
    truncate_dim: int | None = None


class TextEncoder(ABC):
    def __init__(self, tokenizer: Tokenizer, specials: Specials, recipe: Recipe, limit: int):
        """`limit` is the most tokens that the model reads."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = not recipe.own_template
        self.tokenizer, self.specials, self.recipe, self.limit = tokenizer, specials, recipe, limit

    @abstractmethod
    def _vectors(self, ids: list[list[int]], skipped: int) -> Vectors:
        """At unit length. The first `skipped` tokens of each are not pooled."""

    def query(self, text: str) -> Vectors:
        """One vector. For a text that is too long for the model, the mean of its windows'."""
        vectors, _ = self._embed([text], self.recipe.query_prompt, [self.limit])
        return np.asarray(vectors.mean(axis=0))

    def documents(self, texts: Sequence[str]) -> tuple[Vectors, list[int]]:
        """The texts' vectors, and how many each has: first those of the whole, then passages'."""
        return self._embed(texts, self.recipe.document_prompt, [self.limit, PASSAGE_TOKENS])

    def whole(self, texts: Sequence[str]) -> Vectors:
        """One for each text, with none for its passages."""
        vectors, counts = self._embed(texts, self.recipe.document_prompt, [self.limit])
        sums = np.add.reduceat(vectors, np.cumsum([0, *counts[:-1]]))
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)

    def is_long(self, text: str) -> bool:
        """Whether it is more than one passage."""
        return len(self._windows([text], self.recipe.document_prompt, [PASSAGE_TOKENS])[0]) > 1

    def _embed(
        self, texts: Sequence[str], prompt: str, sizes: list[int]
    ) -> tuple[Vectors, list[int]]:
        each = self._windows(texts, prompt, sizes)
        skipped = self._margins(prompt)[0] if prompt and not self.recipe.include_prompt else 0
        vectors = self._vectors([ids for windows in each for ids in windows], skipped)
        return vectors, list(map(len, each))

    def _windows(
        self, texts: Sequence[str], prompt: str, sizes: list[int]
    ) -> list[list[list[int]]]:
        """For each text, sequences of each size that cover it. All have the prompt."""
        before, after = self._margins(prompt)
        # A long prompt must leave a passage some room.
        rooms = [max(min(size, self.limit) - before - after, OVERLAP_TOKENS) for size in sizes]
        each = []
        for ids in self._ids([prompt + text for text in texts]):
            head, body, tail = ids[:before], ids[before : len(ids) - after], ids[len(ids) - after :]
            spans = dict.fromkeys(span for room in rooms for span in _spans(len(body), room))
            each.append([head + body[start:stop] + tail for start, stop in spans])
        return each

    def _margins(self, prompt: str) -> tuple[int, int]:
        """How many tokens stand before a text, and after it."""
        after = 1
        if self.recipe.own_template:
            after = self.tokenizer.encode("a").special_tokens_mask[::-1].index(0)
        return len(self._ids([prompt if prompt.strip() else ""])[0]) - after, after

    def _ids(self, texts: list[str]) -> list[list[int]]:
        own, specials = self.recipe.own_template, self.specials
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=own)
        return [e.ids if own else [specials.start, *e.ids, specials.separator] for e in encodings]


def _spans(length: int, room: int) -> list[tuple[int, int]]:
    """The fewest that cover `length` tokens and overlap, spread evenly."""
    if length <= room:
        return [(0, length)]
    steps = math.ceil((length - room) / (room - min(OVERLAP_TOKENS, room // 3)))
    starts = [(length - room) * step // steps for step in range(steps + 1)]
    return [(start, start + room) for start in starts]
