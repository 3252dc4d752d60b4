"""Tokenizes groups once. Layouts then only arrange the pieces."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokenizers import Tokenizer

from phrasematch.data.contexts import SECTIONS
from phrasematch.data.groups import Group
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.features.clues import GroupClues, group_clues, marks
from phrasematch.features.templates import MASK, PLAIN, SEPARATOR
from phrasematch.parts import find

log = logging.getLogger(__name__)

# Up to this many take less time than waking the tokenizer's threads.
FEW_WORDS = 64
MASK_TOKENS = ("[MASK]", "<mask>", "<mask_2>", "<extra_id_0>")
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
        template: str = PLAIN,
    ) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "</s>" in a phrase is text
        self.backend, self.specials, self.max_length = tokenizer, specials, max_length
        self.sections, self.arrangement = sections, arrangement
        self.template_name, self.template = template, find("template", template)()
        # A Unigram vocabulary finds them in text all the same. A decoder's separator is plain text.
        self._barred = {token for token in specials if len(tokenizer.id_to_token(token) or "") > 1}

    @property
    def mask_id(self) -> int | None:
        found = (self.backend.token_to_id(token) for token in MASK_TOKENS)
        return next((token for token in found if token is not None), None)

    def __call__(self, groups: list[Group]) -> list[TokenizedGroup]:
        shown = [self.shown(group) for group in groups]
        words = self._words(word for texts in shown for text in texts for word in text.split())
        cut: set[str] = set()

        def encode(text: str, phrase: str, limit: int) -> Tokens:
            ids: list[int] = []
            owners: list[str] = []
            for word in text.split():
                ids += words[word][0]
                owners += words[word][1]
            if text != phrase:  # a template's words say nothing about the pair's wording
                of_phrase = set(_WORD.findall(phrase))
                owners = [word if word in of_phrase else "" for word in owners]
            if len(ids) > limit:
                cut.add(phrase)
                if MASK in text and self.mask_id in ids[limit:]:  # a pooling may read it
                    ids[limit - 1], owners[limit - 1] = words[MASK][0][0], ""
            return ids[:limit], owners[:limit]

        tokenized = [
            self._tokenized(group, texts, encode)
            for group, texts in zip(groups, shown, strict=True)
        ]
        if cut:
            log.warning(
                "%d text(s) were cut to fit sequences of %d tokens, such as %s.",
                len(cut),
                self.max_length,
                quoted(min(cut)),
            )
        return tokenized

    def template_sizes(self, context: str) -> tuple[int, int]:
        """The tokens that the template adds to an anchor, and to a target."""
        anchor, _, target = self.shown(Group("-", context, ["-"], 0))
        words = self._words([*anchor.split(), *target.split(), "-"])

        def added(text: str) -> int:
            return sum(len(words[word][0]) for word in text.split()) - len(words["-"][0])

        return added(anchor), added(target)

    def shown(self, group: Group) -> list[str]:
        """The template's texts for the anchor, the context and then each target."""
        texts = [
            self.template.anchor(group.anchor, group.context),
            self.template.context(group.anchor, group.context),
            *map(self.template.target, group.targets),
        ]
        return [
            text.replace(MASK, f" {MASK} ").replace(SEPARATOR, f" {SEPARATOR} ") for text in texts
        ]

    def _tokenized(
        self, group: Group, texts: list[str], encode: Callable[[str, str, int], Tokens]
    ) -> TokenizedGroup:
        anchor_text, context_text, *target_texts = texts
        start, separator = self.specials.start, self.specials.separator
        # No limit depends on other rows, so a pair is cut the same way in any company.
        context, context_words = encode(context_text, group.context, self.max_length // 4)
        if self.sections and group.section:
            context = [-1 - SECTIONS.index(group.section), *context]
            context_words = ["", *context_words]
        anchor_limit = (self.max_length - len(context) - 4) // 2
        anchor, anchor_words = encode(anchor_text, group.anchor, anchor_limit)
        prefix = [start, *anchor, separator, *context, *([separator] if context else [])]
        prefix_words = ["", *anchor_words, "", *context_words, ""][: len(prefix)]

        end = None if self.arrangement.separators else -1
        targets, target_words, target_marks = [], [], []
        for text, target in zip(target_texts, group.targets, strict=True):
            ids, owners = encode(text, target, self.max_length - len(prefix) - 1)
            targets.append([*ids, separator][:end])
            target_words.append([*owners, ""][:end])
            target_marks.append(marks(anchor_words, owners)[:end])
        return TokenizedGroup(
            group,
            prefix,
            len(anchor),
            targets,
            target_marks,
            group_clues(group.anchor, group.targets, prefix_words, len(anchor), target_words),
            self.arrangement.order_free,
            self.arrangement.isolated == 1,
            self.arrangement.isolated,
        )

    def _words(self, words: Iterable[str]) -> dict[str, Tokens]:
        """Every family splits at spaces first, so each distinct word is tokenized only once."""
        # Byte-level vocabularies know a word in running text by the space before it.
        spaced = [f" {word}" for word in set(words)]
        if len(spaced) > FEW_WORDS:
            encodings = self.backend.encode_batch(spaced, add_special_tokens=False)
        else:
            encodings = [self.backend.encode(text, add_special_tokens=False) for text in spaced]
        tokens, unknown = {}, self.specials.unknown
        for text, encoding in zip(spaced, encodings, strict=True):
            word_at: dict[int, str] = {}
            for match in _WORD.finditer(text):  # one copy of the word, however long it is
                word_at |= dict.fromkeys(range(*match.span()), match[0])
            owners = [word_at.get(end - 1, "") for _, end in encoding.offsets]
            ids = [unknown if token in self._barred else token for token in encoding.ids]
            tokens[text[1:]] = (ids, owners) if owners else ([unknown], [""])
        tokens[SEPARATOR] = [self.specials.separator], [""]
        if MASK in tokens:
            if self.mask_id is None:
                raise PhraseMatchError(
                    f"the template has {MASK}, and this backbone has no such token.",
                    "Leave it out, or choose a backbone such as BERT or DeBERTa.",
                )
            tokens[MASK] = [self.mask_id], [""]
        return tokens
