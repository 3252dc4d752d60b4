"""Ranks documents: all by their vector and BM25, and then the best few by every signal."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from phrasematch.search.index.collection import Collection
from phrasematch.search.index.postings import Numbers, stems
from phrasematch.search.index.signals import Candidate, Probe, Values, centred, signals
from phrasematch.search.reading.documents import Document

# From `benchmarks/documents.py fit citations`.
SHORT_WEIGHTS = {
    "meaning": 0.193,
    "meaning of the lead": 0.206,
    "same words": 0.066,
    "same pairs": 0.068,
    "like words": 0.467,
}
LONG_WEIGHTS = {
    "meaning": 0.076,
    "bm25": 0.065,
    "meaning of the best": 0.089,
    "words of the best": 0.138,
    "words of the other best": 0.254,
    "words of all": -0.242,
    "classes": 0.136,
}
# BM25's weight beside the cosine, in the first stage.
SHORT_BM25, LONG_BM25 = 0.15, 0.8
# A short text's signals take longer, and gain nothing from more candidates.
SHORT_POOL, LONG_POOL = 40, 60
# So many of the pool are the best by BM25 alone, whose words may stand deep in a description.
BY_BM25 = 10
# A text of up to this many stems is also looked for as a phrase.
PHRASE_STEMS = 4
# Vectors are widened to float32 this many at a time, which fits a processor's cache.
SCANNED = 512
# Sums of signals lie between 0 and about 0.7. A logistic curve makes scores of them.
SCORE_MIDDLE, SCORE_SLOPE = 0.3, 6


class Shortlist(NamedTuple):
    order: Numbers
    """All the allowed documents, the pool first."""
    signals: list[dict[str, Values]]
    """Of the pool, for each probe."""


def ranked(
    collection: Collection, probes: Sequence[Probe], allowed: Numbers, count: int, is_joint: bool
) -> dict[int, float]:
    """The best `count` documents with their scores, in order."""
    order, pool_signals = shortlist(collection, probes, allowed, is_joint)
    sums = []
    for probe, values in zip(probes, pool_signals, strict=True):
        weights = SHORT_WEIGHTS if probe.is_short else LONG_WEIGHTS
        sums.append(np.sum([weight * values[name] for name, weight in weights.items()], axis=0))
    scores = 1 / (1 + np.exp(SCORE_SLOPE * (SCORE_MIDDLE - np.mean(sums, axis=0))))
    best = np.argsort(-scores, kind="stable")
    # The rest keep the first stage's order, under the lowest score of the pool.
    rest = order[len(best) : count]
    rest_scores = scores.min() * len(best) / (len(best) + 1 + np.arange(len(rest)))
    numbers = [*order[best].tolist(), *rest.tolist()][:count]
    return dict(zip(numbers, [*scores[best].tolist(), *rest_scores.tolist()], strict=False))


def shortlist(
    collection: Collection, probes: Sequence[Probe], allowed: Numbers, is_joint: bool
) -> Shortlist:
    """The first stage. If the probes are joint, the worst met counts, and else their mean."""
    joined = np.min if is_joint else np.mean
    hits = [_bm25(collection, probe, allowed) for probe in probes]
    estimates = []
    for probe, (bm25, _) in zip(probes, hits, strict=True):
        weight = SHORT_BM25 if probe.is_short else LONG_BM25
        estimates.append(_cosines(collection, probe) + weight * bm25)
    order = allowed[np.argsort(-joined(estimates, axis=0)[allowed], kind="stable")]
    wording = joined([bm25 for bm25, _ in hits], axis=0)[order]
    is_pooled = np.zeros(len(order), bool)
    is_pooled[np.argsort(-wording, kind="stable")[:BY_BM25]] = True
    size = SHORT_POOL if all(probe.is_short for probe in probes) else LONG_POOL
    is_pooled[np.flatnonzero(~is_pooled)[: size - BY_BM25]] = True
    pool, pool_signals = order[is_pooled], []
    for probe, (bm25, paragraphs) in zip(probes, hits, strict=True):
        candidates = [
            Candidate.of(collection, probe, number, paragraphs[number], bm25[number])
            for number in pool.tolist()
        ]
        pool_signals.append(signals(collection, probe, candidates))
    return Shortlist(np.concatenate([pool, order[~is_pooled]]), pool_signals)


def best_documents(collection: Collection, text: str, allowed: Numbers, top: int) -> list[int]:
    """One of each family."""
    count = with_relatives(collection, allowed, top)
    scores = ranked(collection, [Probe.of_text(collection, text)], allowed, count, False)
    return first_of_families(collection, list(scores))[:top]


def with_relatives(collection: Collection, allowed: Numbers, count: int) -> int:
    """So many documents hold at least `count` families."""
    return int(np.sort(np.bincount(collection.families[allowed]))[-count:].sum())


def first_of_families(collection: Collection, numbers: Sequence[int]) -> list[int]:
    _, firsts = np.unique(collection.families[list(numbers)], return_index=True)
    return [numbers[position] for position in sorted(firsts)]


def best_paragraphs(collection: Collection, number: int, text: str, top: int) -> list[int]:
    return paragraphs_by_words(collection, collection.document(number), text)[:top]


def paragraphs_by_words(collection: Collection, document: Document, text: str) -> list[int]:
    """The positions of all, first those with most of the text's rare words and of its pairs."""
    wanted = stems(text)
    rarities = {stem: collection.postings.rarity(stem) for stem in wanted}
    pairs = set(pairwise(wanted))
    scores = []
    for paragraph in document.paragraphs:
        present = stems(paragraph.text)
        shared = [*rarities.keys() & set(present), *chain(*pairs.intersection(pairwise(present)))]
        scores.append(math.fsum(rarities[stem] for stem in shared))
    return sorted(range(len(scores)), key=lambda position: -scores[position])


def _cosines(collection: Collection, probe: Probe) -> Values:
    """Of every document. The scan is exact. A long text is compared as `centred` has it."""
    centre = np.zeros_like(probe.vector) if probe.is_short else collection.centre
    vector = probe.vector if probe.is_short else centred(collection, probe.vector)
    both, products = np.stack([vector, centre], axis=1), []
    for start in range(0, len(collection.vectors), SCANNED):
        products.append(collection.vectors[start : start + SCANNED].astype(np.float32) @ both)
    with_vector, with_centre = np.concatenate(products).T
    lengths = np.sqrt(1 - 2 * with_centre + centre @ centre)
    return np.where(with_vector == 0, 0, (with_vector - centre @ vector) / lengths)


def _bm25(collection: Collection, probe: Probe, allowed: Numbers) -> tuple[Values, Numbers]:
    """Each document's best paragraph, and its score as a share of one that has each word once."""
    counts, postings = Counter(probe.stems), collection.postings
    weights: dict[tuple[str, ...], float] = {(stem,): math.sqrt(counts[stem]) for stem in counts}
    whole = sum(weight * postings.rarity(stem) for (stem,), weight in weights.items())
    if 1 < len(probe.stems) <= PHRASE_STEMS:
        weights[tuple(probe.stems)] = 1.0
    # Where most documents are allowed, so are enough of the hits.
    is_narrow = len(allowed) < len(collection.table) / 2
    scores, paragraphs = postings.bm25(weights, allowed if is_narrow else None)
    return scores / (whole or 1), paragraphs
