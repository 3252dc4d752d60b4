"""How well the synonyms that recipes/pretrained.py held out are found and scored.

It uses public names alone, so that it also runs with an earlier commit on the PYTHONPATH.
"""

import argparse
import os
import random
import re
from collections import defaultdict
from pathlib import Path

import pandas as pd
from tables import record

from phrasematch import Index, Matcher, read_pairs

# Of each source.
MOST_PAIRS = 100


def words(phrase):
    """By their first letters, so that `valves` is no other word than `valve`."""
    return {word[:5] for word in re.findall(r"\w+", phrase)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("label", help="The version's name in the table.")
parser.add_argument("--synonyms", type=Path, required=True, help="The recipe's synonyms.csv.")
parser.add_argument("--models", nargs="+", default=["pretrained-fast", "pretrained"])
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
given = parser.parse_args()

every = pd.read_csv(given.synonyms, keep_default_na=False).query("held_out")
targets = {
    text
    for name in ("train", "validation")
    for text in read_pairs(given.data / f"{name}.csv").target
}
given.work.mkdir(parents=True, exist_ok=True)
os.chdir(given.work)

shuffled = every.sample(frac=1, random_state=0)
apart = shuffled[
    [not words(a) & words(b) for a, b in zip(shuffled.anchor, shuffled.target, strict=True)]
]
searched = apart.groupby("source").head(MOST_PAIRS)
phrases = sorted({*targets, *every.target})
Index.build(phrases, "synonyms", precision="fp32")

# A look-alike is a competition target that shares a word with the anchor, and has one of its own.
holders, rng, triples = defaultdict(list), random.Random(0), []
for text in sorted(targets - set(every.target)):
    for word in words(text):
        holders[word].append(text)
for source, anchor, synonym in shuffled[["source", "anchor", "target"]].to_numpy():
    own = words(anchor)
    near = [text for word in sorted(own) for text in holders[word] if len(word) > 3]
    if near := [text for text in near if own - words(text) and words(text) - own]:
        triples.append((source, anchor, synonym, rng.choice(near)))
triples = pd.DataFrame(triples, columns=["source", "anchor", "target", "other"])
triples = triples.groupby("source").head(2 * MOST_PAIRS)

for model in given.models:
    matcher = Matcher.load(model)
    index = Index.load("synonyms", model=matcher)
    found = pd.Series(
        [
            synonym in [text for text in index.search(anchor, top=11).target if text != anchor][:10]
            for anchor, synonym in zip(searched.anchor, searched.target, strict=True)
        ],
        searched.index,
    )
    synonym, other = (
        matcher.score(triples.anchor, triples[name], independent=True)
        for name in ("target", "other")
    )
    row = {
        "Model": f"{given.label}`{model}`",
        "In the top ten": f"{found.mean():.0%} of {len(found)}",
    }
    row |= {
        source: f"{share:.0%}" for source, share in found.groupby(searched.source).mean().items()
    }
    record(
        "synonyms",
        [{**row, "Above a look-alike": f"{(synonym > other).mean():.0%} of {len(triples)}"}],
    )
