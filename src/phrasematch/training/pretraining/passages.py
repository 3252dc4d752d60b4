"""From the user's file to sequences of tokens, and from those to masks."""

import random
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from phrasematch.data.contexts import read_titles
from phrasematch.data.formats import read_lines
from phrasematch.data.groups import group_pairs
from phrasematch.data.pairs import pairs_of
from phrasematch.data.tables import Source, read_table
from phrasematch.data.text import canonical
from phrasematch.errors import MissingColumnError, PhraseMatchError
from phrasematch.features.tokens import Specials
from phrasematch.features.wording import SMALL_WORDS

LONGEST_PHRASE = 4
# With these, what is left between breaks in a patent is mostly a noun phrase.
BREAKS = SMALL_WORDS | {"is", "are", "be", "that", "which", "said", "wherein", "comprising"}
NO_UNIT = -1
_PIECE = re.compile(r"\w+(?:-\w+)*|\S")


class Passage(NamedTuple):
    ids: NDArray[np.int32]
    units: NDArray[np.int32]
    """Tokens with the same number are masked together. Special tokens have NO_UNIT."""

    @property
    def length(self) -> int:
        return len(self.ids)


def read_texts(source: Source) -> list[str]:
    """Of pairs, each group is one passage. Their scores are not read."""
    path = source.path
    if path and not source.reading.names and path.is_file() and path.suffix.lower() in (".txt", ""):
        texts = read_lines(path, source.reading)
    else:
        try:
            texts = read_table(source, ("text",), ("id",)).columns["text"]
        except MissingColumnError as error:
            with suppress(MissingColumnError):
                groups = group_pairs(pairs_of(source), read_titles()).groups
                return ["; ".join(filter(None, [g.anchor, g.context, *g.targets])) for g in groups]
            raise PhraseMatchError(f"{error} Or give pairs, or a .txt file.") from None
    return sorted(set(map(canonical, texts)) - {""})


def passages(
    texts: list[str], tokenizer: Tokenizer, specials: Specials, length: int, masking: str
) -> Iterator[Passage]:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    for text in (f" {text}" for text in texts):
        found = tokenizer.encode(text, add_special_tokens=False)
        ids, units = found.ids, np.arange(len(found.ids))
        if masking != "token":
            starts = list(_unit_starts(text, LONGEST_PHRASE if masking == "phrase" else 1))
            # A lone space, as some vocabularies have it, belongs to the word after it.
            ends = [end + (text[end - 1] == " ") for _, end in found.offsets]
            units = np.searchsorted(starts, ends)
        for at in range(0, len(ids), length - 2):
            part = slice(at, at + length - 2)
            yield Passage(
                np.array([specials.start, *ids[part], specials.separator], np.int32),
                np.array([NO_UNIT, *units[part], NO_UNIT], np.int32),
            )


def drawn_mask(passage: Passage, share: float, chance: random.Random) -> NDArray[np.bool_]:
    """Whole units, at least one, until about that share of the tokens is reached."""
    units, sizes = np.unique(passage.units[passage.units != NO_UNIT], return_counts=True)
    order = chance.sample(range(len(units)), len(units))
    middles = sizes[order].cumsum() - sizes[order] / 2
    count = max(int((middles <= share * sizes.sum()).sum()), 1)
    return np.isin(passage.units, units[order[:count]])


def _unit_starts(text: str, most_words: int) -> Iterator[int]:
    words = 0
    for piece in _PIECE.finditer(text):
        breaks = piece[0] in BREAKS or not piece[0][0].isalnum()
        if breaks or words % most_words == 0:
            yield piece.start()
        words = 0 if breaks else words + 1
