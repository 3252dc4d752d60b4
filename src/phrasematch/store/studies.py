"""A study's folder, which can be read without its database or Optuna."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from phrasematch.config import CONFIG_FORMAT
from phrasematch.errors import PhraseMatchError
from phrasematch.store import migrations
from phrasematch.store.kinds import STUDY
from phrasematch.store.names import check_name
from phrasematch.store.places import Place
from phrasematch.store.records import read_record, typed

STUDIES = Path("studies")
STUDY_FORMAT = 2
# The pruner's steps are ninths of a fold, and go on rising through the folds. So they mean the
# same in every trial, whatever its epochs and batches.
FOLD_STEPS = 9


@dataclass(frozen=True)
class Definition:
    """What all trials of a study have in common."""

    settings: dict[str, Any]
    space: dict[str, Any]
    folds: list[int]
    """Those that the trials are scored on."""
    pruning: bool
    source: str
    sample: bool
    data: str
    """A digest of the rows, their folds and the CPC titles."""
    # Where one of these is empty, the study is not held to it.
    revisions: dict[str, str] = field(default_factory=dict)
    """For each backbone from the hub, the commit that the study began with."""
    ratings_digest: str = ""
    request: str = ""
    """As in a run's record."""
    part_probes: dict[str, list[float]] = field(default_factory=dict)
    """As in a run's record."""
    choice_probes: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """Those of the user's own parts among the space's choices, by setting and name."""

    @classmethod
    def stored(cls, content: Mapping[str, Any], file: Path) -> Self:
        """From a record or a database, of any format."""
        definition = typed(cls, migrations.with_parts(content), file)
        return replace(definition, settings=migrations.settings(definition.settings))


@dataclass(frozen=True)
class TrialRecord:
    number: int
    """Optuna's, which is new for each retry."""
    outcome: str
    """complete, pruned, running, waiting, or the cause of a failure."""
    params: dict[str, Any]
    pearson: float | None
    """The mean over the folds. For a pruned trial, its last score."""
    curve: dict[int, float]
    """Pearson at each step of the pruner."""
    share: float
    """Of its training steps, those that it ran."""
    seconds: float
    """Spent in them."""

    @property
    def finished(self) -> bool:
        return self.outcome not in ("running", "waiting")

    @property
    def failed(self) -> bool:
        return self.finished and self.outcome not in ("complete", "pruned")


@dataclass(frozen=True)
class StudyRecord:
    identity: str
    definition: Definition
    trials: list[TrialRecord]
    """The latest attempt at each, in the order in which they were proposed."""
    importance: dict[str, float]

    @property
    def first(self) -> TrialRecord:
        """It has the settings as given."""
        return self.trials[0]

    @property
    def finished(self) -> int:
        return sum(trial.finished for trial in self.trials)

    @property
    def best(self) -> TrialRecord | None:
        complete = [trial for trial in self.trials if trial.outcome == "complete"]
        return max(complete, key=lambda trial: trial.pearson or 0.0, default=None)

    @property
    def saved_by_pruning(self) -> float:
        """Of the training time, supposing that each pruned trial had kept its own pace."""
        ran = [trial for trial in self.trials if trial.outcome in ("complete", "pruned")]
        whole = sum(trial.seconds / trial.share for trial in ran)
        return 1 - sum(trial.seconds for trial in ran) / whole if whole else 0.0


@dataclass(frozen=True)
class Confirmation:
    """The winner against the first trial's settings, on folds that the search never scored."""

    trial: int
    folds: list[int]
    base: list[float]
    """For each seed, the Pearson on the folds."""
    winner: list[float]
    difference: float
    interval: tuple[float, float] | None
    """Of the difference, over other draws of the anchors."""
    noise: float | None
    """The standard deviation between seeds."""
    base_trial: int = 0


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(STUDIES.absolute() / check_name(name, "study"))

    @classmethod
    def all(cls) -> list[Self]:
        return [cls(file.parent) for file in sorted(STUDIES.absolute().glob("[!.]*/study.json"))]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def place(self) -> Place:
        return Place(self.path, STUDY)

    @property
    def replacement(self) -> Self:
        """Where `--overwrite` searches, while this study stays as it is."""
        return type(self)(self.place.aside)

    @property
    def database(self) -> Path:
        return self.path / "study.db"

    @property
    def record_file(self) -> Path:
        return self.path / "study.json"

    @property
    def trials_file(self) -> Path:
        return self.path / "trials.csv"

    @property
    def best_file(self) -> Path:
        return self.path / "best.toml"

    @property
    def confirmation_file(self) -> Path:
        return self.path / "confirmation.json"

    @property
    def confirmation_runs(self) -> Path:
        return self.path / "confirmation"

    def record(self) -> StudyRecord:
        content = read_record(self.record_file, STUDY_FORMAT)
        record = typed(StudyRecord, content, self.record_file)
        definition = Definition.stored(content["definition"], self.record_file)
        return replace(record, definition=definition)

    def identity(self) -> str | None:
        """None without a sound record, which is only a copy of the database."""
        try:
            return self.record().identity
        except PhraseMatchError:
            return None

    def confirmation(self) -> Confirmation | None:
        """None unless the present winner has been confirmed."""
        file, record = self.confirmation_file, self.record()
        if not (record.best and file.exists()):
            return None
        stored = read_record(file, STUDY_FORMAT)
        confirmation = typed(Confirmation, stored, file)
        if stored["format"] == 1 and confirmation.trial < len(record.trials):
            # It numbered the trials by their places, whatever their retries.
            winner = record.trials[confirmation.trial]
            confirmation = replace(
                confirmation, trial=winner.number, base_trial=record.first.number
            )
        return confirmation if confirmation.trial == record.best.number else None

    def clear_conclusions(self) -> None:
        """When the study has been replaced. Its other files are simply written again."""
        for path in (self.best_file, self.confirmation_file, self.confirmation_runs):
            self.place.clear(path.name)

    def recommended(self) -> TrialRecord | None:
        """The winner, or the settings as given if it lost its confirmation to them."""
        record, confirmation = self.record(), self.confirmation()
        return record.first if confirmation and confirmation.difference < 0 else record.best


def as_toml(settings: Mapping[str, Any]) -> str:
    """For the plain values of a config, JSON's notation is also TOML's."""
    entries = {"format": CONFIG_FORMAT, **settings}.items()
    return "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in entries)
