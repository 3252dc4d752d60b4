"""For the terms that a sentence lacks: which of its wordings mean the same, or the contrary."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from phrasematch.search.charts.candidates import CandidateSentence
from phrasematch.search.charts.judges import LIKELY, SURE, Judges
from phrasematch.search.charts.wording import WordOverlap
from phrasematch.search.language.conflicts import Mismatch, differences
from phrasematch.search.language.matches import stems
from phrasematch.search.language.terms import Term

# The pairs of terms that the phrase model judges for each cell.
TERM_PAIRS = 6
# A pair's cosine, times its term's share of the element.
LEAST_GAIN = 0.06
GUESS_COSINE = 0.3
CONFLICT_COSINE = 0.5
# The phrase model's false matches mostly get next to none.
LEAST_ENTAILMENT = 0.1

Pair = tuple[str, str]


class Rival(NamedTuple):
    """The wording of a sentence that is nearest to a term which it lacks."""

    cosine: float
    term: str
    wording: Term

    @property
    def pair(self) -> Pair:
        return self.term, self.wording.wording


def with_guesses(
    candidates: Sequence[CandidateSentence], judges: Judges, context: str
) -> list[CandidateSentence]:
    """The pairs that would answer most of the element are judged."""
    rivals = [_rivals(candidate.comparison, judges, GUESS_COSINE) for candidate in candidates]
    gains: dict[Pair, float] = {}
    for candidate, near in zip(candidates, rivals, strict=True):
        limitation = candidate.comparison.limitation
        for rival in near:
            gains.setdefault(rival.pair, rival.cosine * limitation.share(rival.term))
    worthwhile = [pair for pair, gain in gains.items() if gain >= LEAST_GAIN]
    pairs = sorted(worthwhile, key=gains.__getitem__, reverse=True)[:TERM_PAIRS]
    matching = _matching(pairs, judges, context)

    guessed = []
    for candidate, near in zip(candidates, rivals, strict=True):
        # A wording stands in for one term at most: the nearest.
        terms = {rival.wording: rival.term for rival in sorted(near) if rival.pair in matching}
        guesses = {term: wording for wording, term in terms.items()}
        comparison = replace(candidate.comparison, guesses=guesses)
        promise = candidate.promise + comparison.coverage - candidate.comparison.coverage
        guessed.append(CandidateSentence(comparison, candidate.paragraph, promise))
    return guessed


def contradicted_terms(comparison: WordOverlap, judges: Judges) -> list[Mismatch]:
    """Of a whole sentence, the model also says `contradiction` when it is about something else."""
    near = _rivals(comparison, judges, CONFLICT_COSINE)
    # A leaf spring stands in the place of a coil spring. An inlet does not in that of a pump.
    rivals = [rival for rival in near if set(stems(rival.term)) & set(stems(rival.wording.wording))]
    inferences = judges.infer([_as_sentences(rival.pair) for rival in rivals])
    contradicted = []
    for (_, term, wording), inference in zip(rivals, inferences, strict=True):
        if inference.contradiction >= SURE:
            found = comparison.sentence.text[wording.start : wording.end]
            contradicted.append(Mismatch(term, found))
    return contradicted


def _rivals(comparison: WordOverlap, judges: Judges, least_cosine: float) -> list[Rival]:
    """A wording that the element has too stands for itself."""
    terms, known = comparison.lacking_terms, comparison.limitation.weights.keys()
    wordings = [term for term in comparison.sentence.terms if set(stems(term.wording)) - known]
    if not (terms and wordings):
        return []
    cosines = judges.embed(terms) @ judges.embed([term.wording for term in wordings]).T
    rivals = []
    for term, row in zip(terms, cosines, strict=True):
        if row.max() >= least_cosine:
            rivals.append(Rival(float(row.max()), term, wordings[row.argmax()]))
    return rivals


def _matching(pairs: list[Pair], judges: Judges, context: str) -> set[Pair]:
    """The phrase model proposes. The rules and the inference model may refuse."""
    pairs = [pair for pair in pairs if not differences(*pair)]
    proposed = list(compress(pairs, judges.match(pairs, context)))
    inferences = judges.infer([_as_sentences(pair) for pair in proposed])
    return {
        pair
        for pair, (contradiction, entailment) in zip(proposed, inferences, strict=True)
        if contradiction < LIKELY and entailment >= LEAST_ENTAILMENT
    }


def _as_sentences(pair: Pair) -> tuple[str, str]:
    term, wording = pair
    return f"It uses a {wording}.", f"It uses a {term}."
