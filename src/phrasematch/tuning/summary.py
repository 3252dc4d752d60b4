"""A study's results in words, for the console and the report alike."""

import math
from collections import Counter

from phrasematch.metrics import span
from phrasematch.store.studies import Confirmation, StudyRecord


def counts(record: StudyRecord) -> str:
    outcomes = Counter(trial.outcome for trial in record.trials)
    text = f"{len(record.trials)} trials: " + ", ".join(f"{n} {o}" for o, n in outcomes.items())
    if outcomes["pruned"]:
        text += f". Pruning saved about {record.saved_by_pruning:.0%} of the training time"
    return f"{text}."


def winner(record: StudyRecord) -> str:
    best, first = record.best, record.trials[0]
    assert best
    where = _folds(record.definition.folds) + " of the SAMPLE" * record.definition.sample
    text = f"Best: trial {best.number}, Pearson {best.pearson:.4f} on {where}."
    if best is first:
        text += " Those are the settings as given: no trial beat them."
    elif first.outcome == "complete":
        text += f" The settings as given, trial 0, score {first.pearson:.4f}."
    return f"{text}\nThe best score is flattered: it was selected on these same rows."


def confirmed(found: Confirmation) -> str:
    lines = [f"On {_folds(found.folds)}, which the search never scored, seed by seed:"]
    for number, scores in {0: found.base, found.trial: found.winner}.items():
        lines.append(f"  trial {number}: " + ", ".join(f"{score:.4f}" for score in scores))
    if found.noise is not None:
        lines.append(f"Noise between seeds: a standard deviation of {found.noise:.4f}.")
    if found.trial:
        ends = span(found.interval, "+.4f")
        spread = f" (95% interval over anchors {ends})" if ends else ""
        lines.append(f"The winner differs by {found.difference:+.4f}{spread}. {_verdict(found)}")
    return "\n".join(lines)


def _verdict(found: Confirmation) -> str:
    if found.noise is None:
        return "One seed cannot tell that from noise: add --seeds 3."
    error = found.noise * math.sqrt(2 / len(found.base))
    clear = found.interval and found.interval[0] * found.interval[1] > 0
    if not clear or abs(found.difference) <= 2 * error:
        return "That is within the noise."
    return "It is better." if found.difference > 0 else "It is worse: keep the settings as given."


def _folds(folds: list[int]) -> str:
    return f"fold{'s' * (len(folds) > 1)} {', '.join(map(str, folds))}"
