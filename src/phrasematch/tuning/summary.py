"""A study's results in words, for the console and the report alike."""

import math
from collections import Counter

from phrasematch.metrics import margin, span
from phrasematch.store.studies import Confirmation, StudyRecord


def counts(record: StudyRecord) -> str:
    outcomes = Counter(trial.outcome for trial in record.trials)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    text = f"{len(record.trials)} trials: {tally}"
    if outcomes["pruned"]:
        text += f". Pruning saved about {record.saved_by_pruning:.0%} of the training time"
    return f"{text}."


def winner(record: StudyRecord) -> str:
    best, first = record.best, record.first
    assert best
    where = _folds(record.definition.folds)
    if record.definition.sample:
        where += " of the SAMPLE"
    text = f"Best: trial {best.number}, Pearson {best.pearson:.4f} on {where}."
    if best is first:
        text += " Those are the settings as given: no trial beat them."
    elif first.outcome == "complete":
        text += f" The settings as given, trial {first.number}, score {first.pearson:.4f}."
    return f"{text}\nThe best score is optimistic: it was selected on these same rows."


def confirmed(result: Confirmation) -> str:
    lines = [f"On {_folds(result.folds)}, which the search never scored, seed by seed:"]
    for number, scores in {result.base_trial: result.base, result.trial: result.winner}.items():
        lines.append(f"  trial {number}: " + ", ".join(f"{score:.4f}" for score in scores))
    if result.noise is not None:
        lines.append(f"Noise between seeds: a standard deviation of {result.noise:.4f}.")
    if result.trial != result.base_trial:
        ends = span(result.interval, "+.4f")
        spread = f" (95% interval over anchors {ends})" if ends else ""
        lines.append(f"The winner differs by {result.difference:+.4f}{spread}. {_verdict(result)}")
    return "\n".join(lines)


def _verdict(result: Confirmation) -> str:
    if result.noise is None:
        return "One seed cannot tell that from noise: add --seeds 3."
    seeds = len(result.base)
    error, degrees = result.noise * math.sqrt(2 / seeds), 2 * (seeds - 1) * len(result.folds)
    if not result.interval or abs(result.difference) <= margin(result.interval, error, degrees):
        return "That is within the noise."
    return "It is better." if result.difference > 0 else "It is worse: keep the settings as given."


def _folds(folds: list[int]) -> str:
    return f"{'folds' if len(folds) > 1 else 'fold'} {', '.join(map(str, folds))}"
