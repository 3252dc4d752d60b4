"""Technical concepts that have several names, from three public sources."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import pandas as pd

from phrasematch.data.text import canonical, digest
from phrasematch.documents.matches import plain
from phrasematch.documents.sentences import split_sentences
from phrasematch.documents.terms import definitions, singular

# WordNet's files of artifacts, parts of the body, phenomena, processes, shapes and substances.
TECHNICAL = {"06", "08", "19", "22", "25", "27"}
HELD_OUT = 10


def wordnet(folder: Path) -> Iterator[list[str]]:
    """A word counts only for its commonest sense, since a phrase comes with no sentence."""

    def entries(name: str) -> list[list[str]]:
        lines = (folder / name).read_text("utf-8").splitlines()
        return [line.split() for line in lines if not line.startswith(" ")]

    commonest = {cells[0]: cells[-int(cells[2])] for cells in entries("index.noun")}
    for offset, file, _, count, *cells in entries("data.noun"):
        words = [word for word in cells[: 2 * int(count, 16) : 2] if not word.istitle()]  # brands
        if file in TECHNICAL:
            yield [word.replace("_", " ") for word in words if commonest[word.lower()] == offset]


def nasa(file: Path) -> Iterator[list[str]]:
    """A term and the one that the thesaurus uses for it. One that takes several is no synonym."""
    with file.open(encoding="utf-8") as lines:
        rows = list(csv.reader(line for [line] in csv.reader(lines)))  # each line is one cell
    preferred = defaultdict(list)
    for _, term, _, relation, _, other, _ in rows:
        if relation == "Use":
            preferred[term].append(other)
    for term, others in preferred.items():
        names = [re.sub(r"\(.*?\)|~", "", name).split() for name in (term, *others)]
        if len(others) == 1 and all(names):
            yield [" ".join([*words[:-1], singular(words[-1])]) for words in names]


def abbreviations(patents: Path) -> Iterator[list[str]]:
    for abstract in pd.read_csv(patents)["patent_abstract"].dropna():
        for sentence in split_sentences(abstract):
            yield from ([term.wording, short] for short, term in definitions(sentence))


def synonym_pairs(wordnet_folder: Path, thesaurus: Path, patents: Path) -> pd.DataFrame:
    """Both ways round, with the columns source, anchor, target and held_out.

    A tenth of the concepts is held out, and no other pair has one of their names.
    """
    sources = {
        "WordNet": wordnet(wordnet_folder),
        "NASA Thesaurus": nasa(thesaurus),
        "Abbreviations": abbreviations(patents),
    }
    rows = []
    for source, concepts in sources.items():
        for concept in concepts:
            names = sorted({plain(name): canonical(name) for name in concept}.values())
            is_held_out = int(digest(*names), 16) % HELD_OUT == 0
            rows += [(source, *pair, is_held_out) for pair in permutations(names, 2)]
    pairs = pd.DataFrame(rows, columns=["source", "anchor", "target", "held_out"])
    hidden = set(pairs.loc[pairs["held_out"], "anchor"])
    shares_name = pairs["anchor"].isin(hidden) | pairs["target"].isin(hidden)
    return pairs[pairs["held_out"] | ~shares_name].drop_duplicates(["anchor", "target"])
