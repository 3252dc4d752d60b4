"""Tokenizes groups once. Layouts then only arrange the pieces."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokenizers import Tokenizer

from phrasematch.data.contexts import SECTIONS
from phrasematch.data.groups import Group
from phrasematch.errors import quoted
from phrasematch.features.clues import GroupClues, group_clues, marks

log = logging.getLogger(__name__)

# Up to this many take less time than waking the tokenizer's threads.
FEW_WORDS = 64
_WORD = re.compile(r"\w+")

Tokens = tuple[list[int], list[str]]
"""Token ids, and for each its word."""


class Specials(NamedTuple):
    start: int
    separator: int
    padding: int
    unknown: int


class Arrangement(NamedTuple):
    """How targets are told apart. With neither separators nor order, the links alone do it."""

    separators: bool = True
    order_free: bool = False
    isolated: float = 0.0
    """The share of the groups that were isolated in training."""


RUNNING = Arrangement()


@dataclass(frozen=True, eq=False)
class TokenizedGroup:
    text: Group
    prefix: list[int]
    """[CLS] anchor [SEP] context [SEP]"""
    anchor_length: int
    targets: list[list[int]]
    """Each with its closing separator, if it has one."""
    marks: list[list[int]]
    clues: GroupClues
    order_free: bool = False
    """Every target starts where the prefix ends."""
    isolated: bool = False
    """A target sees only itself and the prefix, and the prefix only itself."""
    isolated_share: float = 0.0
    """Above 0, the model has learnt to read it `in_isolation`."""

    def in_isolation(self) -> "TokenizedGroup":
        return self if self.isolated else replace(self, order_free=True, isolated=True)


class GroupTokenizer:
    """Places the special tokens itself, because some releases of transformers drop them."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        specials: Specials,
        max_length: int,
        sections: bool = False,
        arrangement: Arrangement = RUNNING,
    ) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "</s>" in a phrase is text
        self.backend, self.specials, self.max_length = tokenizer, specials, max_length
        self.sections, self.arrangement = sections, arrangement
        # A Unigram vocabulary finds them in text all the same. A decoder's separator is plain text.
        self._barred = {at for at in specials if len(tokenizer.id_to_token(at) or "") > 1}

    def __call__(self, groups: list[Group]) -> list[TokenizedGroup]:
        words = self._words(
            word
            for group in groups
            for phrase in (group.anchor, group.context, *group.targets)
            for word in phrase.split()
        )
        cut: set[str] = set()

        def encode(phrase: str, limit: int) -> Tokens:
            ids: list[int] = []
            owners: list[str] = []
            for word in phrase.split():
                ids += words[word][0]
                owners += words[word][1]
            if len(ids) > limit:
                cut.add(phrase)
            return ids[:limit], owners[:limit]

        start, separator = self.specials.start, self.specials.separator
        end, tokenized = None if self.arrangement.separators else -1, []
        for group in groups:
            # No limit depends on other rows, so a pair is cut the same way in any company.
            context, context_words = encode(group.context, self.max_length // 4)
            if self.sections and group.section:
                context = [-1 - SECTIONS.index(group.section), *context]
                context_words = ["", *context_words]
            anchor, anchor_words = encode(group.anchor, (self.max_length - len(context) - 4) // 2)
            prefix = [start, *anchor, separator, *context, *([separator] if context else [])]
            targets = [encode(text, self.max_length - len(prefix) - 1) for text in group.targets]
            prefix_words = ["", *anchor_words, "", *context_words, ""][: len(prefix)]
            owners = [[*own, ""][:end] for _, own in targets]
            tokenized.append(
                TokenizedGroup(
                    group,
                    prefix,
                    len(anchor),
                    [[*ids, separator][:end] for ids, _ in targets],
                    [marks(anchor_words, own)[:end] for _, own in targets],
                    group_clues(group.anchor, group.targets, prefix_words, len(anchor), owners),
                    self.arrangement.order_free,
                    self.arrangement.isolated == 1,
                    self.arrangement.isolated,
                )
            )
        if cut:
            log.warning(
                "%d text(s) were cut to fit sequences of %d tokens, such as %s.",
                len(cut),
                self.max_length,
                quoted(min(cut)),
            )
        return tokenized

    def _words(self, words: Iterable[str]) -> dict[str, Tokens]:
        """Every family splits at spaces first, so each distinct word is tokenized only once."""
        # Byte-level vocabularies know a word in running text by the space before it.
        spaced = [f" {word}" for word in set(words)]
        if len(spaced) > FEW_WORDS:
            encodings = self.backend.encode_batch(spaced, add_special_tokens=False)
        else:
            encodings = [self.backend.encode(text, add_special_tokens=False) for text in spaced]
        tokens = {}
        for text, encoding in zip(spaced, encodings, strict=True):
            word_at: dict[int, str] = {}
            for match in _WORD.finditer(text):  # one copy of the word, however long it is
                word_at |= dict.fromkeys(range(*match.span()), match[0])
            owners = [word_at.get(end - 1, "") for _, end in encoding.offsets]
            ids = [self.specials.unknown if at in self._barred else at for at in encoding.ids]
            tokens[text[1:]] = (ids, owners) if owners else ([self.specials.unknown], [""])
        return tokens
