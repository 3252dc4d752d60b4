import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.samplers import RandomSampler
from optuna.trial import TrialState

from phrasematch.tuning.attempts import HalvingPruner, latest_attempts, queue_retries

STEPS = (2, 9, 18, 27, 36)
CURVES = st.lists(st.tuples(*[st.integers(0, 5)] * len(STEPS)), max_size=10)


def last_steps(pruner, curves, interrupted=()):
    study = optuna.create_study(direction="maximize", pruner=pruner, sampler=RandomSampler(0))
    for position, curve in enumerate(curves):
        study.enqueue_trial({"position": position})
        if position in interrupted:
            trial = study.ask({"position": optuna.distributions.IntDistribution(0, 99)})
            trial.report(curve[0], STEPS[0])
            study.tell(trial, state=TrialState.FAIL)
            queue_retries(study)
        trial = study.ask({"position": optuna.distributions.IntDistribution(0, 99)})
        for step, score in zip(STEPS, curve, strict=True):
            trial.report(score, step)
            if trial.should_prune():
                break
        study.tell(trial, 0)
    return [trial.last_step for trial in latest_attempts(study)]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@given(CURVES, st.sets(st.integers(0, 9)))
def test_it_prunes_as_in_a_search_that_was_never_interrupted(curves, interrupted):
    assert last_steps(HalvingPruner(), curves, interrupted) == last_steps(HalvingPruner(), curves)


def test_the_better_half_goes_on_at_each_rung():
    curves = [(5, 5, 5, 5, 5), (1, 9, 9, 9, 9), (2, 9, 9, 9, 9), (3, 4, 9, 9, 9), (4, 6, 6, 0, 6)]
    assert last_steps(HalvingPruner(), curves) == [36, 2, 2, 9, 36]
