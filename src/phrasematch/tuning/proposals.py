"""Chooses the next trial's settings. The choice depends on the seed and the trials so far alone."""

import copy
from itertools import count
from typing import Any

import optuna
from optuna.distributions import FloatDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from phrasematch.config import Config
from phrasematch.data.text import digest
from phrasematch.tuning.space import Space, contains, short, size

# Optuna's 10 would leave half of a search of 20 random.
RANDOM_TRIALS = 7
# In a space of few choices TPE keeps proposing its favourite; after this many, any other will do.
TPE_DRAWS = 10


def propose(base: Config, space: Space, trials: list[FrozenTrial]) -> dict[str, Any] | None:
    """Changes to `base` that no trial has had. None if the space has no more."""
    if not trials:
        recipe = base.recipe()
        # A value outside the space cannot be a parameter, but stays in force from `base`.
        return {name: recipe[name] for name in space if contains(space[name], recipe[name])}
    tried = [trial.params for trial in trials if trial.params.keys() == space.keys()]
    if len(tried) >= size(space):
        return None
    history = [_as_evidence(trial) for trial in trials]
    for draw in count():
        # One seed for the whole study would repeat its draws in each worker, and on resuming.
        seed = int(digest(base.seed, len(trials), draw), 16) % 2**32
        sampler = TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)
        scratch = optuna.create_study(
            direction="maximize", sampler=sampler if draw < TPE_DRAWS else RandomSampler(seed)
        )
        scratch.add_trials(history if draw < TPE_DRAWS else [])
        params = scratch.ask(space).params
        for name, distribution in space.items():
            if isinstance(distribution, FloatDistribution):
                exact = float(f"{params[name]:.12g}")
                rounded = exact if distribution.step or draw >= TPE_DRAWS else short(exact)
                params[name] = rounded if contains(distribution, rounded) else params[name]
        if params not in tried:
            break
    return params


def _as_evidence(trial: FrozenTrial) -> FrozenTrial:
    """TPE ignores a failed trial, and so would go on trying its like. It counts as the worst."""
    trial = copy.deepcopy(trial)
    if trial.state == TrialState.FAIL:
        trial.state, trial.intermediate_values = TrialState.PRUNED, {}
    return trial
