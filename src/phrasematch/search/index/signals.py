"""What the ranking knows of a few candidates. benchmarks/documents.py fits the weights."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from phrasematch.search.index.collection import Collection
from phrasematch.search.index.gist import gist, opening_text
from phrasematch.search.index.passages import Vectors, at_unit_length
from phrasematch.search.index.postings import stems

Values = NDArray[np.floating]

# A text of up to this many words, such as a term or a title, has the signals of a short one.
SHORT_WORDS = 20
# Synonyms have about this cosine. Were the same word worth more, one that happens to be shared
# would outweigh several that are reworded.
LIKE_WORD = 0.65
# A text's first words name its subject, as a short probe does.
LEAD_WORDS = 40
# About this many of the best candidates speak for the text.
FEEDBACK_DOCUMENTS = 3
# By this power of its cosine a candidate lends its classes, so only a very near one does.
LENDING_POWER = 6


@dataclass(frozen=True)
class Probe:
    """What documents are compared with: an anchor, or a document that they should be like."""

    text: str
    stems: list[str]
    vector: Vectors
    is_short: bool
    classes: tuple[str, ...] = ()

    @classmethod
    def of_text(cls, collection: Collection, text: str) -> "Probe":
        is_short = len(text.split()) <= SHORT_WORDS
        return cls(text, stems(text), collection.retriever.question(text), is_short)

    @classmethod
    def of_document(cls, collection: Collection, number: int) -> "Probe":
        document, vector = collection.document(number), collection.vectors[number]
        text = opening_text(document)
        return cls(text, stems(text), vector.astype(np.float32), False, document.classes)


@dataclass(frozen=True)
class Candidate:
    """A document by its opening, and by its best paragraph if that stands elsewhere."""

    texts: list[str]
    stems: list[list[str]]
    nearer_text: str
    """Whichever is nearer to the probe."""
    vector: Vectors
    """Of that text."""
    classes: tuple[str, ...]
    bm25: float

    @classmethod
    def of(
        cls, collection: Collection, probe: Probe, number: int, paragraph: int, bm25: float
    ) -> "Candidate":
        document, vector = (
            collection.document(number),
            collection.vectors[number].astype(np.float32),
        )
        nearer_text = opening_text(document)
        texts = [nearer_text]
        if paragraph >= 0:
            texts.append(document.paragraphs[paragraph].text)
            if vector.any():  # else it is in another language
                [other] = collection.embed_gists(texts[1:])
                if other @ probe.vector > vector @ probe.vector:
                    nearer_text, vector = texts[1], other
        return cls(texts, list(map(stems, texts)), nearer_text, vector, document.classes, bm25)


def signals(
    collection: Collection, probe: Probe, candidates: Sequence[Candidate]
) -> dict[str, Values]:
    """The candidates come in the order of the first stage."""
    if probe.is_short:
        return _short_signals(collection, probe, candidates)
    return _long_signals(collection, probe, candidates)


def _short_signals(
    collection: Collection, probe: Probe, candidates: Sequence[Candidate]
) -> dict[str, Values]:
    rarities = {stem: collection.postings.rarity(stem) for stem in probe.stems}
    pairs, total = set(pairwise(probe.stems)), math.fsum(rarities.values())

    def word_share(text: list[str]) -> float:
        return math.fsum(rarities[stem] for stem in rarities.keys() & text) / (total or 1)

    def pair_share(text: list[str]) -> float:
        return len(pairs.intersection(pairwise(text))) / (len(pairs) or 1)

    same_words = np.array([max(map(word_share, candidate.stems)) for candidate in candidates])
    return {
        "meaning": np.array([candidate.vector @ probe.vector for candidate in candidates]),
        "meaning of the lead": _lead_cosines(collection, probe, candidates),
        # Cubed, since a shared word says little unless most are shared.
        "same words": same_words**3,
        "same pairs": np.array([max(map(pair_share, candidate.stems)) for candidate in candidates]),
        "like words": _like_words(collection, probe, candidates, has_all=same_words == 1),
    }


def _lead_cosines(collection: Collection, probe: Probe, candidates: Sequence[Candidate]) -> Values:
    """Of the texts as they are written. A gist has lost how its words belong together."""
    leads = [" ".join(candidate.nearer_text.split()[:LEAD_WORDS]) for candidate in candidates]
    vectors = collection.embed([probe.text, *leads])
    is_english = [candidate.vector.any() for candidate in candidates]
    return np.where(is_english, vectors[1:] @ vectors[0], 0)


def _like_words(
    collection: Collection,
    probe: Probe,
    candidates: Sequence[Candidate],
    has_all: NDArray[np.bool_],
) -> Values:
    """The mean, over the probe's words, of the cosine of the candidate's nearest."""
    likeness = np.where(has_all, LIKE_WORD, 0.0)
    rows = [row for row in np.flatnonzero(~has_all).tolist() if candidates[row].vector.any()]
    words = {row: gist(" ".join(candidates[row].texts)).split() for row in rows}
    columns = {word: column for column, word in enumerate(dict.fromkeys(chain(*words.values())))}
    if columns:
        cosines = collection.embed(gist(probe.text).split()) @ collection.embed(list(columns)).T
        for row, row_words in words.items():
            nearest = cosines[:, [columns[word] for word in row_words]].max(axis=1, initial=0)
            likeness[row] = nearest.clip(max=LIKE_WORD).mean()
    return likeness


def _long_signals(
    collection: Collection, probe: Probe, candidates: Sequence[Candidate]
) -> dict[str, Values]:
    """Documents on one subject resemble each other, so the best few speak for the text."""
    vectors = centred(collection, np.array([candidate.vector for candidate in candidates]))
    meaning = vectors @ centred(collection, probe.vector)
    votes = np.exp(-np.arange(len(candidates)) / FEEDBACK_DOCUMENTS)
    votes /= votes.sum()
    words = _cosines([_word_weights(collection, candidate) for candidate in candidates])
    others_words = words - np.diag(words.diagonal())
    return {
        "meaning": meaning,
        "bm25": np.array([candidate.bm25 for candidate in candidates]),
        "meaning of the best": vectors @ (votes @ vectors),
        "words of the best": words @ votes,
        "words of the other best": others_words @ votes / (1 - votes).clip(1e-6),
        "words of all": others_words.mean(axis=1),
        "classes": _shared_classes(probe, candidates, meaning),
    }


def centred(collection: Collection, vectors: Vectors) -> Vectors:
    """Without what all documents of the index have in common. Zeros stay zeros."""
    return at_unit_length(vectors - collection.centre * vectors.any(axis=-1, keepdims=True))


def _word_weights(collection: Collection, candidate: Candidate) -> dict[str, float]:
    counts, rarity = Counter(chain(*candidate.stems)), collection.postings.rarity
    return {stem: (1 + math.log(count)) * rarity(stem) for stem, count in counts.items()}


def _shared_classes(probe: Probe, candidates: Sequence[Candidate], meaning: Values) -> Values:
    """With the probe's, and with those of the candidates that are very near to it."""
    levels = []
    for classes in (probe.classes, *(candidate.classes for candidate in candidates)):
        codes = (part for code in classes for part in (code, code.partition("/")[0], code[:4]))
        levels.append(dict.fromkeys(codes))
    counts = Counter(chain(*levels))
    rarities = {code: math.log(1 + len(candidates) / count) for code, count in counts.items()}
    cosines = _cosines([{code: rarities[code] for code in codes} for codes in levels])
    np.fill_diagonal(cosines, 0)
    votes = np.array([bool(probe.classes), *meaning.clip(0) ** LENDING_POWER])
    return np.asarray(cosines[1:] @ votes / max(votes.sum(), 1))


def _cosines(rows: Sequence[Mapping[str, float]]) -> Values:
    """Of each with each."""
    columns = {name: column for column, name in enumerate(dict.fromkeys(chain(*rows)))}
    matrix = np.zeros((len(rows), len(columns)), np.float32)
    for position, weights in enumerate(rows):
        matrix[position, [columns[name] for name in weights]] = list(weights.values())
    matrix = at_unit_length(matrix)
    return matrix @ matrix.T
