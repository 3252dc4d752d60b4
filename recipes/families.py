"""Plain synonyms among their neighbours, from the model-labelled families.txt.

Raters often call a true synonym narrower or broader, and many of WordNet's cannot be known from
their words. From those alone, a model learns to doubt every synonym.
"""

import random
import re
from collections.abc import Set
from itertools import permutations
from pathlib import Path

import pandas as pd
from statements import SIBLING, SYNONYM

FAMILIES = Path(__file__).with_name("families.txt")
# Every so many families are in the part `dev`, on which the last lesson's settings were chosen.
DEV_EVERY = 8
NEIGHBOURS_OF_A_NAME, WITH_CONTEXT = 2, 0.6


def spelling(phrase: str) -> str:
    """What stays of a phrase when spaces, marks and a plural do not count."""
    return re.sub(r"\W+", "", phrase.lower()).removesuffix("s")


def family_pairs(tested: Set[str]) -> pd.DataFrame:
    """A concept is left out if it has one of the `tested` phrases as a name."""
    lines = [line for line in FAMILIES.read_text("utf-8").splitlines() if line[0] != "#"]
    barred, rng, rows = set(map(spelling, tested)), random.Random(0), []
    for number, line in enumerate(lines):
        code, _, family = line.partition(" ")
        concepts = [concept.split("=") for concept in family.split("; ")]
        concepts = [names for names in concepts if barred.isdisjoint(map(spelling, names))]
        part = "dev" if number % DEV_EVERY == 0 else "train"
        for names in concepts:
            context = code if rng.random() < WITH_CONTEXT else ""
            others = [name for concept in concepts if concept is not names for name in concept]
            rows += [(*pair, context, SYNONYM, part) for pair in permutations(names, 2)]
            for name in names:
                drawn = rng.sample(others, min(len(others), NEIGHBOURS_OF_A_NAME))
                rows += [(name, other, context, SIBLING, part) for other in drawn]
    pairs = pd.DataFrame(rows, columns=["anchor", "target", "context", "ratings", "part"])
    return pairs.sort_values("anchor", kind="stable", ignore_index=True)
