"""Has the models read a cell's candidates, and says how each answers the element.

The limits were chosen on the tuning halves of benchmarks/charts.py.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from phrasematch.search.charts.candidates import CandidateSentence
from phrasematch.search.charts.guesses import contradicted_terms, with_guesses
from phrasematch.search.charts.judges import LIKELY, SURE, Inference, Judges
from phrasematch.search.charts.wording import WordOverlap
from phrasematch.search.language.conflicts import differences
from phrasematch.search.language.matches import stems

SAME, OTHER, PARTLY, CONFLICT, NONE = "same words", "other words", "partly", "conflict", "none"
STATUSES = (SAME, OTHER, PARTLY, CONFLICT, NONE)
ANSWERED = (SAME, OTHER)

PASSAGES = 3
ANSWERED_SCORE = 0.85
# With less, a sentence mostly shares one common word with the element.
LEAST_COVERAGE = 0.2
READ_COVERAGE = 0.4
# With less, a sentence is about something else, and its details do not matter.
CONFLICT_COVERAGE = 0.6
# Where the model's word is the only evidence.
CERTAIN = 0.98
# It also needs so much of an element that has several terms, since it overlooks a part.
INFERRED_COVERAGE = 0.65
# Beside a candidate's promise, for the log odds of entailment against contradiction.
INFERENCE_WEIGHT = 0.033
LEAST_PROBABILITY = 1e-4
NEUTRAL = Inference(0, 0)
UNCONNECTED = "the connection between these words"


class Passage(NamedTuple):
    candidate: CandidateSentence
    status: str
    missing: list[str]
    conflict: str
    inference: Inference

    @property
    def score(self) -> float:
        """The share of the element that it answers. Any answer scores above any other passage."""
        coverage = min(self.candidate.comparison.coverage, 1)
        if self.status in ANSWERED:
            return max(coverage, ANSWERED_SCORE)
        return coverage * ANSWERED_SCORE / (2 if self.status == CONFLICT else 1)


def read_passages(
    candidates: Sequence[CandidateSentence], judges: Judges, context: str
) -> list[Passage]:
    """Up to three, the best first."""
    candidates = with_guesses(candidates, judges, context)
    chosen = sorted(candidates, key=lambda candidate: -candidate.promise)[:PASSAGES]
    pairs = [_pair(candidate) for candidate in chosen if _is_worth_reading(candidate.comparison)]
    inferences = dict(zip(pairs, judges.infer(pairs), strict=True))
    passages = []
    for candidate in chosen:
        inference = inferences.get(_pair(candidate), NEUTRAL)
        passages.append(_judged(candidate, inference, judges))
    return sorted((passage for passage in passages if passage.status != NONE), key=_rank)


def _pair(candidate: CandidateSentence) -> tuple[str, str]:
    return candidate.comparison.sentence.text, candidate.comparison.limitation.text


def _is_worth_reading(comparison: WordOverlap) -> bool:
    """Reading takes most of a chart's time, and could not make an answer of the others."""
    return comparison.coverage >= READ_COVERAGE or len(comparison.lacking_terms) <= 1


def _rank(passage: Passage) -> tuple[bool, bool, float]:
    contradiction, entailment = (1, 0) if passage.status == CONFLICT else passage.inference
    odds = (entailment + LEAST_PROBABILITY) / (contradiction + LEAST_PROBABILITY)
    merit = passage.candidate.promise + INFERENCE_WEIGHT * math.log(odds)
    return passage.status != SAME, passage.status != OTHER, -merit


def _judged(candidate: CandidateSentence, inference: Inference, judges: Judges) -> Passage:
    comparison, limitation = candidate.comparison, candidate.comparison.limitation
    details = differences(limitation.text, comparison.sentence.text)
    if not details and (status := _answer(comparison, inference)):
        return Passage(candidate, status, [], "", inference)

    missing = list(dict.fromkeys([*comparison.missing(), *(detail.wanted for detail in details)]))
    conflicts = [detail for detail in details if detail.found]
    if inference.contradiction >= SURE and not conflicts:
        conflicts = contradicted_terms(comparison, judges)
    disputed = [conflict.wanted for conflict in conflicts]
    if conflicts and comparison.coverage_with(disputed) >= CONFLICT_COVERAGE:
        reason = "; ".join(f"{found}, not {wanted}" for wanted, found in conflicts)
        return Passage(candidate, CONFLICT, missing, reason, inference)

    # `the captured speech` has nothing of `capturing an image`.
    shared = {key for key, credit in comparison.credits.items() if credit}
    has_substance = len(shared) > 1 or any(shared & set(stems(term)) for term in limitation.terms)
    is_near = has_substance and comparison.coverage >= LEAST_COVERAGE
    is_near |= inference.entailment >= LIKELY
    return Passage(candidate, PARTLY if is_near else NONE, missing or [UNCONNECTED], "", inference)


def _answer(comparison: WordOverlap, inference: Inference) -> str | None:
    """The status of a passage that discloses all of the element."""
    missing = comparison.missing()
    if not missing:
        # The model is often neutral on an element that stands there word for word.
        is_verbatim = comparison.order == 1 and not comparison.guesses
        is_plain = is_verbatim or comparison.limitation.is_one_term
        if inference.entailment >= LIKELY or (is_plain and inference.contradiction < LIKELY):
            return OTHER if comparison.guesses else SAME
    # It overlooks a part of a long element, and takes one formula or gene for another.
    is_little = len(comparison.lacking_terms) + len(comparison.guesses) <= 1 and len(missing) <= 2
    is_covered = comparison.coverage >= INFERRED_COVERAGE or len(comparison.limitation.terms) == 1
    is_checkable = is_little and is_covered and all(map(str.islower, missing))
    return OTHER if inference.entailment >= CERTAIN and is_checkable else None
