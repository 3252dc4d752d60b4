"""How much a word says, by its rarity among patents of all fields.

An export cannot tell: the words that it was searched by are in every one of its documents.
"""

import math
from functools import cache
from pathlib import Path

# recipes/word_counts.py writes it: for each stem, how many of TOTAL abstracts have it.
COUNTS = Path(__file__).with_name("word_counts.txt")
TOTAL = 20_000
# Any rarer word weighs as much as one with this share.
RAREST = 0.001


def weight(stem: str) -> float:
    return -math.log(_shares().get(stem, RAREST))


@cache
def _shares() -> dict[str, float]:
    entries = map(str.split, COUNTS.read_text("utf-8").splitlines())
    return {stem: int(count) / (TOTAL + 1) for stem, count in entries}
