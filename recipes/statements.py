"""What people have stated of pairs of terms, each as the ratings that the pair may have."""

import csv
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from patents import PLAIN_TERM, Patent, abbreviations, as_term, listed_examples, other_names

from phrasematch.data.text import canonical, digest

# A source seldom tells all that a rating does, so a statement allows several.
SYNONYM, NARROWER, BROADER, OPPOSITE, PART, WHOLE = "3 4", "2a", "2b", "1a", "1b", "1c"
SIBLING = "2c 1a 1d"
DIFFERENT = "2c 1a 1b 1c 1d 0"
RELATED, UNRELATED = "2a 2b 2c 1a 1b 1c 1d", "0"
# A thesaurus's `use` and the CPC's `i.e.` may also lead to a broader term.
USE, USED_FOR = "3 4 2b", "3 4 2a"
TURNED = {NARROWER: BROADER, BROADER: NARROWER, PART: WHOLE, WHOLE: PART, USE: USED_FOR}

# WordNet's files of artifacts, parts of the body, phenomena, processes, shapes and substances.
TECHNICAL_FILES = {"06", "08", "19", "22", "25", "27"}
TECHNICAL_ROOTS = {
    "pathological_state", "disorder", "symptom", "medical_procedure", "medical_care",
    "computer_code", "physical_property", "microorganism", "unit_of_measurement",
}  # fmt: skip
SIBLINGS_OF_A_TERM = 3


class Statement(NamedTuple):
    anchor: str
    target: str
    ratings: str


class Synset(NamedTuple):
    file: str
    words: list[str]
    names: list[str]
    """The words of which this is the commonest sense, since a phrase comes with no sentence."""
    pointers: dict[str, list[str]]


def read_synsets(folder: Path, part_of_speech: str) -> dict[str, Synset]:
    def entries(name: str) -> list[list[str]]:
        lines = (folder / f"{name}.{part_of_speech}").read_text("utf-8").splitlines()
        return [line.split() for line in lines if not line.startswith(" ")]

    commonest = {cells[0]: cells[-int(cells[2])] for cells in entries("index")}
    synsets = {}
    for offset, file, _, count, *cells in entries("data"):
        end = 2 * int(count, 16)
        words = [word.partition("(")[0] for word in cells[:end:2]]
        unbranded = [word for word in words if not word.istitle()]
        names = [word for word in unbranded if commonest[word.lower()] == offset]
        pointers = defaultdict(list)
        for start in range(end + 1, end + 1 + 4 * int(cells[end]), 4):
            pointers[cells[start]].append(cells[start + 1])
        spaced = [canonical(name.replace("_", " ")) for name in names]
        synsets[offset] = Synset(file, words, spaced, pointers)
    return synsets


def siblings(terms: Iterable[str], others: list[str], rng: random.Random) -> Iterator[Statement]:
    """Those that share a word come first, as they are the ones that pass for synonyms."""
    for term in terms:
        words = set(term.split())
        drawn = rng.sample(others, min(len(others), 4 * SIBLINGS_OF_A_TERM))
        drawn.sort(key=lambda other: words.isdisjoint(other.split()))
        for other in drawn[:SIBLINGS_OF_A_TERM]:
            yield Statement(term, other, SIBLING)


def among(terms: list[str], rng: random.Random) -> Iterator[Statement]:
    """One sibling for each of a list's terms."""
    shuffled = rng.sample(terms, len(terms))
    for term, other in zip(shuffled, [*shuffled[1:], shuffled[0]], strict=True):
        yield Statement(term, other, SIBLING)


def wordnet(folder: Path, rng: random.Random) -> Iterator[Statement]:
    synsets = read_synsets(folder, "noun")

    def has_technical_root(synset: Synset) -> bool:
        parents = [synsets[offset] for offset in synset.pointers["@"]]
        return synset.words[0] in TECHNICAL_ROOTS or any(map(has_technical_root, parents))

    def names_at(synset: Synset, pointer: str) -> list[str]:
        return [name for offset in synset.pointers[pointer] for name in synsets[offset].names]

    for synset in synsets.values():
        if not synset.names or not (synset.file in TECHNICAL_FILES or has_technical_root(synset)):
            continue
        yield from (Statement(*pair, SYNONYM) for pair in combinations(synset.names, 2))
        for pointer, ratings in {"@": BROADER, "!": OPPOSITE, "%p": PART}.items():
            if others := names_at(synset, pointer):
                yield Statement(rng.choice(synset.names), rng.choice(others), ratings)
        for parent in synset.pointers["@"]:
            others = [name for name in names_at(synsets[parent], "~") if name not in synset.names]
            yield from siblings(synset.names[:2], others, rng)


def opposite_terms(folder: Path, terms: Set[str]) -> Iterator[Statement]:
    """Two terms of real patents that differ only by a word and its opposite."""
    opposites = defaultdict(set)
    for part_of_speech in ("adj", "noun"):
        synsets = read_synsets(folder, part_of_speech)
        for synset in synsets.values():
            for offset in synset.pointers["!"]:
                opposites[synset.words[0]].add(synsets[offset].words[0])
    numbers = {"single", "double", "triple", "first", "second", "third"}
    for term in sorted(terms):
        for word in re.finditer(r"[a-z]+", term):
            others = opposites[word[0]] | (numbers if word[0] in numbers else set())
            for other in sorted(others - {word[0]}):
                changed = term[: word.start()] + other + term[word.end() :]
                if changed in terms:
                    yield Statement(term, changed, SIBLING if other in numbers else OPPOSITE)


def nasa(file: Path, rng: random.Random) -> Iterator[Statement]:
    with file.open(encoding="utf-8") as lines:
        rows = list(csv.reader(line for [line] in csv.reader(lines)))  # each line is one cell
    related: dict[tuple[str, str], list[str]] = defaultdict(list)
    for _, term, _, relation, _, other, _ in rows:
        if not re.search("[(~]", term + other):  # such a term means little without its gloss
            related[as_term(term), relation].append(as_term(other))
    for (term, relation), others in related.items():
        if relation == "Use" and len(others) == 1:  # a term that takes several is no synonym
            yield Statement(term, others[0], USE)
        elif relation == "NT" and len(others) <= 20:
            yield Statement(term, rng.choice(others), NARROWER)
            yield from among(others, rng)
        elif relation == "RT" and rng.random() < 0.4:
            yield Statement(term, rng.choice(others), RELATED)


def cpc(file: Path, terms: Set[str], rng: random.Random) -> Iterator[Statement]:
    """Most titles go on from their parent's, so only those that are a term by themselves count."""

    def term_of(text: str) -> str | None:
        words = as_term(text).split()
        is_clause = {"of", "for", "with", "by", "in", "or", "and", "other"}.intersection(words)
        return " ".join(words) if 0 < len(words) <= 4 and not is_clause else None

    groups, children = pd.read_csv(file, keep_default_na=False), defaultdict(list)
    for parent, title in zip(groups["parent"], groups["title"], strict=True):
        head, _, examples = title.partition(", e.g. ")
        name, _, explanation = head.partition(", i.e. ")
        term = term_of(name) if title[:1].isupper() else None
        listed = [term_of(item) for item in re.split(", | or ", examples)]
        known = [item for item in listed if item and item in terms]
        if len(known) > 1:
            yield from among(known, rng)
        if term and (synonym := term_of(explanation)):
            yield Statement(term, synonym, USE)
        if term and known:
            yield Statement(term, known[0], NARROWER)
        if term and term in terms:
            children[parent].append(term)
    for names in children.values():
        yield from among(names, rng)


def defined(patents: list[Patent], rng: random.Random) -> Iterator[Statement]:
    """An abbreviation is its long form's synonym, and not that of a long form much like it."""
    sentences = (sentence for patent in patents for sentence in patent.sentences)
    pairs = sorted({pair for sentence in sentences for pair in abbreviations(sentence)})
    by_last_word = defaultdict(list)
    for short, long in pairs:
        by_last_word[long.split()[-1]].append((short, long))
    for short, long in pairs:
        yield Statement(long, short, SYNONYM)
        other_short, other_long = rng.choice(by_last_word[long.split()[-1]])
        is_variant = long in other_long or other_long in long
        if short not in other_short and other_short not in short and not is_variant:
            yield Statement(short, other_long, DIFFERENT)
            yield Statement(short, other_short, DIFFERENT)


def drafted(patents: list[Patent], terms: Set[str], rng: random.Random) -> Iterator[Statement]:
    for patent in patents:
        for sentence in patent.sentences:
            yield from (Statement(*pair, SYNONYM) for pair in other_names(sentence, terms))
            for examples in listed_examples(sentence, terms):
                yield from among(examples, rng)


def unrelated(terms: list[str], count: int, rng: random.Random) -> Iterator[Statement]:
    """By rule, and stated by nobody: two random terms that share no word."""
    for _ in range(count):
        term, other = rng.sample(terms, 2)
        if set(term.split()).isdisjoint(other.split()):
            yield Statement(term, other, UNRELATED)


def stated_pairs(sources: Mapping[str, Iterable[Statement]]) -> pd.DataFrame:
    """Both ways round: source, anchor, target, ratings and part.

    Where sources disagree, a synonym stands. A twentieth of the terms is in the part `test`, and
    another in `dev`. A pair with such a term is in that part, so no statement of it is learnt.
    """
    rows = []
    for source, statements in sources.items():
        for anchor, target, ratings in statements:
            if anchor != target and PLAIN_TERM.fullmatch(anchor) and PLAIN_TERM.fullmatch(target):
                rows.append((source, anchor, target, ratings))
                rows.append((source, target, anchor, TURNED.get(ratings, ratings)))
    pairs = pd.DataFrame(rows, columns=["source", "anchor", "target", "ratings"])
    pairs = pairs.sort_values("ratings", key=lambda ratings: ratings != SYNONYM, kind="stable")
    pairs = pairs.drop_duplicates(["anchor", "target"])
    draws = pairs[["anchor", "target"]].map(lambda term: int(digest(term), 16) % 20)
    parts = draws.min(axis=1).map({0: "test", 1: "dev"}).fillna("train")
    return pairs.assign(part=parts).sort_values(["anchor", "target"], ignore_index=True)
