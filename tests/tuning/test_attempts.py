import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.pruners import SuccessiveHalvingPruner
from optuna.samplers import RandomSampler
from optuna.trial import TrialState

from phrasematch.tuning.attempts import HalvingPruner, latest_attempts, queue_retries

STEPS = (1, 3, 9, 18, 27)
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
def test_it_prunes_as_optuna_prunes_a_search_that_was_never_interrupted(curves, interrupted):
    theirs = SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    assert last_steps(HalvingPruner(), curves, interrupted) == last_steps(theirs, curves)
