"""Optuna fails an interrupted trial, and runs it again under a new number.

Only the latest attempt counts: for the budget, the sampler, the pruner and the files.
"""

from optuna import Study
from optuna.pruners import BasePruner
from optuna.storages import RDBStorage, RetryHeartbeatStaleTrialCallback, fail_stale_trials
from optuna.trial import FrozenTrial, TrialState

from phrasematch.store.studies import FOLD_STEPS

# A trial goes on past these steps if it is in the better half of those that got there. Until the
# first, a warm-up may last, and scores say little of the end: see benchmarks/tuning.py.
RUNGS = (2, *(FOLD_STEPS * folds for folds in (1, 2, 4, 8)))


def latest_attempts(study: Study) -> list[FrozenTrial]:
    """In the order of their first attempts. No two trials have the same parameters."""
    by_parameters = {frozenset(trial.params.items()): trial for trial in study.trials}
    return list(by_parameters.values())


def queue_retries(study: Study) -> None:
    """The caller holds the storage's lock. A trial that failed by its own fault says why."""
    for trial in latest_attempts(study):
        if trial.state == TrialState.FAIL and "failure" not in trial.user_attrs:
            keeps_folds = "folds" in trial.user_attrs
            RetryHeartbeatStaleTrialCallback(inherit_intermediate_values=keeps_folds)(study, trial)


def has_running_trials(study: Study) -> bool:
    fail_stale_trials(study)
    return bool(study.get_trials(states=[TrialState.RUNNING]))


def running_trials(study: Study, database: RDBStorage, watched: set[int]) -> set[int]:
    """The numbers of those whose heartbeat is not stale. They are added to `watched`."""
    fail_stale_trials(study)
    running = {trial.number for trial in study.get_trials(states=[TrialState.RUNNING])}
    study_id = database.get_study_id_from_name(study.study_name)
    for number in running - watched:  # one that was killed before its first would never go stale
        trial_id = database.get_trial_id_from_study_id_trial_number(study_id, number)
        database.record_heartbeat(trial_id)
    watched |= running
    return running


class HalvingPruner(BasePruner):
    """Successive halving. Optuna's own would let a retry compete with its interrupted self."""

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        if step is None or step not in RUNGS:
            return False
        curves = [rival.intermediate_values for rival in latest_attempts(study)]
        scores = sorted((curve[step] for curve in curves if step in curve), reverse=True)
        promoted = scores[: max(len(scores) // 2, 1)]
        return trial.intermediate_values[step] < promoted[-1]
