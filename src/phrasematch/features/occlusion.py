"""Makes the variants of a pair that each lack one word, to see what that word did."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from phrasematch.data.contexts import describe, section_of
from phrasematch.runtime.console import muted

# No phrase can be empty, so this stands where its only word was.
BLANK = "-"


@dataclass(frozen=True)
class Variants:
    anchor: str
    target: str
    context: str
    titles: Mapping[str, str]

    def table(self) -> pd.DataFrame:
        """The whole pair first. `part` and `word` say what each of the other rows lacks."""
        whole = {"anchor": self.anchor, "context": self.context, "target": self.target}
        rows = [{"part": "", "word": "", **whole}]
        for part, text in {**whole, "context": self._words(self.titles)}.items():
            words = text.split()
            for position, word in enumerate(words):
                rest = " ".join(words[:position] + words[position + 1 :]) or BLANK
                changed = {part: self._code(position) if part == "context" else rest}
                rows.append({"part": part, "word": word, **whole, **changed})
        return pd.DataFrame(rows)

    def retitled(self, titles: Mapping[str, str]) -> dict[str, str]:
        """A member's own titles, and one for each context that lacks a word."""
        extended, words = dict(titles), self._words(titles).split()
        shown = self._words(self.titles).split()
        for position, word in enumerate(shown):
            if words == shown:
                rest = words[:position] + words[position + 1 :]
            else:
                rest = [other for other in words if other != word]
            extended[self._code(position)] = " ".join(rest)
        return extended

    def _words(self, titles: Mapping[str, str]) -> str:
        with muted():
            return describe([self.context], titles)[self.context]

    def _code(self, position: int) -> str:
        """A code that no title list has. It keeps the section, which a model may read."""
        return f"{section_of(self.context) or 'Z'}00Z{position}"
