"""Copies a study from its database to its folder: trials.csv, best.toml and study.json."""

import warnings
from dataclasses import asdict
from pathlib import Path

import optuna
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances
from optuna.trial import FrozenTrial, TrialState, create_trial

from phrasematch.config import validated
from phrasematch.data.outputs import as_plain_text
from phrasematch.runtime import atomic, receipts
from phrasematch.store.studies import (
    STUDY_FORMAT,
    Definition,
    StudyFolder,
    StudyRecord,
    TrialRecord,
    as_toml,
)
from phrasematch.tuning.attempts import latest_attempts
from phrasematch.tuning.storage import MARK

# With fewer, the best quarter is a single trial.
TRIALS_FOR_IMPORTANCE = 8
COLUMNS = ("number", "value", "datetime_start", "datetime_complete", "duration", "params")


def export(study: optuna.Study, folder: StudyFolder, definition: Definition) -> StudyRecord:
    """The caller holds the storage's lock."""
    trials, identity = latest_attempts(study), study.user_attrs[MARK]["identity"]
    record = StudyRecord(identity, definition, list(map(_record, trials)), importance(trials))
    if folder.identity() not in (None, identity):  # another machine has replaced the study
        folder.clear_conclusions()
    atomic.sweep(folder.record_file)
    atomic.write_json(folder.record_file, {"format": STUDY_FORMAT, **asdict(record)})
    _write_result(folder, folder.trials_file, _table(study, trials))
    if best := folder.recommended():
        heading = f"# Trial {best.number} of the study {folder.name}.\n"
        # Every setting, so that no preset fills one in.
        settings = validated({**definition.settings, **best.params}).recipe()
        _write_result(folder, folder.best_file, heading + as_toml(settings))
    return record


def _write_result(folder: StudyFolder, file: Path, text: str) -> None:
    """People annotate these files, and the search must go on all the same."""
    folder.place.spare(file.name)
    atomic.sweep(file)
    with receipts.staged(file, "tune") as draft:
        draft.write_bytes(text.encode("utf-8"))


def _table(study: optuna.Study, trials: list[FrozenTrial]) -> str:
    if not trials:
        return "number,state\n"
    table = study.trials_dataframe(attrs=(*COLUMNS, "user_attrs", "state"))
    table = table[table["number"].isin([trial.number for trial in trials])]
    return str(table.map(as_plain_text).to_csv(index=False, lineterminator="\n"))


def importance(trials: list[FrozenTrial]) -> dict[str, float]:
    """PED-ANOVA: how far each setting's values among the best quarter differ from those of all.

    Optuna would use only complete trials, which pruning makes few and alike. Here all finished
    ones are ranked, by how far they came and then by their score there.
    """

    def merit(trial: FrozenTrial) -> tuple[int, float]:
        failed = trial.state == TrialState.FAIL
        return (0, 0.0) if failed else (trial.last_step or 0, trial.value or 0.0)

    finished = [trial for trial in trials if trial.state.is_finished()]
    merits = sorted(set(map(merit, finished)))
    if len(merits) < TRIALS_FOR_IMPORTANCE:
        return {}
    ranked = optuna.create_study(direction="maximize")
    for trial in finished:
        rank = merits.index(merit(trial))
        ranked.add_trial(
            create_trial(params=trial.params, distributions=trial.distributions, value=rank)
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a first trial that lies outside the space
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25)
        shares = get_param_importances(ranked, evaluator=evaluator)
    return {name: float(share) for name, share in shares.items()}


def _record(trial: FrozenTrial) -> TrialRecord:
    notes = trial.user_attrs
    failed = trial.state == TrialState.FAIL
    return TrialRecord(
        trial.number,
        notes.get("failure", "failed") if failed else trial.state.name.lower(),
        trial.params,
        trial.value,
        trial.intermediate_values,
        notes.get("share", 0.0),
        notes.get("seconds", 0.0),
    )
