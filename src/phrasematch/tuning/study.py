"""A study that workers share: it hands out each trial once, and takes back those of the dead."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import optuna
from optuna.pruners import NopPruner, SuccessiveHalvingPruner
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, Trial, TrialState, create_trial

from phrasematch.config import validated
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.store.records import typed
from phrasematch.store.studies import STUDY_FORMAT, Definition, StudyFolder
from phrasematch.tuning.proposals import propose
from phrasematch.tuning.space import Space
from phrasematch.tuning.storage import Storage

log = logging.getLogger(__name__)

# A trial goes on past step 1, 3, 9 and 27 if it is in the best third of those that came so far.
REDUCTION = 3
# The system kills a process that takes too much memory, so such a trial must not return for ever.
MOST_KILLS = 3
UNFINISHED = (TrialState.RUNNING, TrialState.WAITING)


@dataclass
class Study:
    folder: StudyFolder
    definition: Definition
    space: Space
    storage: Storage
    database: RDBStorage
    replaces: str = ""
    """For a replacement, the name of the study whose place it will take."""

    @cached_property
    def optuna(self) -> optuna.Study:
        halving = SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION)
        return optuna.create_study(
            storage=self.database,
            study_name=self.folder.name,
            direction="maximize",
            pruner=halving if self.definition.pruning else NopPruner(),
            load_if_exists=True,
        )

    @property
    def identity(self) -> str:
        return str(self.optuna.user_attrs["phrasematch"]["identity"])

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A study and its replacement share it."""
        with self.storage.lock(f"study {self.replaces or self.folder.name}"):
            yield

    def exists(self) -> bool:
        return self.folder.name in optuna.get_all_study_names(self.database)

    def needs_replacement(self) -> bool:
        """Whether `--overwrite` would cost work here, or began before. The caller has the turn."""
        if not (self._is_outdated(self._mark()) or self.replacement().exists()):
            return False
        self._refuse_running()
        return True

    def replacement(self) -> "Study":
        return replace(self, folder=self.folder.replacement, replaces=self.folder.name)

    def register(self, overwrite: bool) -> dict[str, str]:
        """Create the study, or check that it is the one asked for. Returns its revisions.

        The caller has the turn.
        """
        mark = self._mark()
        if not overwrite and (problem := self._conflict(mark)):
            raise PhraseMatchError(
                f"{problem}\nGive this search another --name, or replace that one with --overwrite."
            )
        if overwrite and self._is_outdated(mark):
            self._discard()
            mark = None
        if not mark:
            self.optuna.set_user_attr("replacing", overwrite)
            mark = {"format": STUDY_FORMAT, "identity": uuid.uuid4().hex, **asdict(self.definition)}
            self.optuna.set_user_attr("phrasematch", mark)
        return dict(mark.get("revisions", {}))

    @contextmanager
    def attended(self) -> Iterator[None]:
        """Meanwhile no other command moves this replacement in. Enter it with the turn."""
        seat = f"command {uuid.uuid4().hex}"
        with self.storage.lock(seat):
            self.optuna.set_user_attr("seats", [*self.optuna.user_attrs.get("seats", []), seat])
            yield

    def take_replacement(self) -> bool:
        """False while another command works on it. It goes last, so a kill here loses nothing."""
        new = self.replacement()
        with self.turn():
            if new.exists():
                for seat in new.optuna.user_attrs.get("seats", []):
                    with self.storage.lock(seat, wait=False) as free:
                        if not free:
                            return False
                self._delete()
                optuna.copy_study(
                    from_study_name=new.folder.name,
                    from_storage=self.database,
                    to_storage=self.database,
                    to_study_name=self.folder.name,
                )
            if new.folder.path.exists():  # each machine has its own
                atomic.discard(self.folder.confirmation_file)
                atomic.discard(self.folder.confirmation_runs)
                old = self.folder
                for file in (old.trials_file, old.best_file, old.record_file):
                    atomic.write_bytes(file, (new.folder.path / file.name).read_bytes())
            new._delete()
            atomic.discard(new.folder.path)
        return True

    def settle(self) -> None:
        """From now on, `--overwrite` replaces this study too."""
        self.optuna.set_user_attr("replacing", False)

    @contextmanager
    def next_trial(self, total: int) -> Iterator[Trial | None]:
        """One that no worker has, or None. If it is left unfinished, it waits for another turn."""
        with ExitStack() as held:
            with self.turn():
                number = self._free_number(total)
                if number is not None:
                    held.enter_context(self._trial_lock(number))
                    self._set_state(number, TrialState.RUNNING)
            try:
                yield None if number is None else Trial(self.optuna, self._id(number))
            finally:
                if number is not None and not self._trial(number).state.is_finished():
                    self._set_state(number, TrialState.WAITING)

    def unfinished(self, total: int) -> list[FrozenTrial]:
        return [
            trial for trial in self.optuna.get_trials(states=UNFINISHED) if trial.number < total
        ]

    def take_back(self) -> None:
        """From workers that were killed. The caller has the turn."""
        for number in [trial.number for trial in self._running()]:
            with self._trial_lock(number, wait=False) as free:
                trial = self._trial(number)  # read again, as it may just have ended
                if not free or trial.state != TrialState.RUNNING:
                    continue
                kills = trial.user_attrs.get("kills", 0) + 1
                self.database.set_trial_user_attr(self._id(number), "kills", kills)
                if kills < MOST_KILLS:
                    log.info("trial %d lost its worker, and will be run again.", number)
                    self._set_state(number, TrialState.WAITING)
                else:
                    log.info("trial %d failed: killed %d times, perhaps for memory.", number, kills)
                    self.database.set_trial_user_attr(self._id(number), "failure", "killed")
                    self._set_state(number, TrialState.FAIL)

    def _free_number(self, total: int) -> int | None:
        self.take_back()
        trials = self.optuna.trials
        for trial in trials[:total]:
            if trial.state == TrialState.WAITING:
                return trial.number
        if len(trials) >= total:
            return None
        params = propose(validated(self.definition.settings), self.space, trials)
        if params is None:
            return None
        # With its parameters in one transaction, so that a kill cannot leave half a trial.
        distributions = {name: self.space[name] for name in params}
        self.optuna.add_trial(
            create_trial(state=TrialState.WAITING, params=params, distributions=distributions)
        )
        return len(trials)

    def _mark(self) -> dict[str, Any] | None:
        """What this package noted in the study, if there is one."""
        if not self.exists():
            return None
        mark: dict[str, Any] | None = self.optuna.user_attrs.get("phrasematch")
        if not mark and self.optuna.trials:
            raise PhraseMatchError(
                f"{self.storage} has another program's study {self.folder.name}. "
                "Choose another --name."
            )
        return mark

    def _is_outdated(self, mark: dict[str, Any] | None) -> bool:
        """For `--overwrite`. Until its search is finished, the same command resumes or joins it."""
        return bool(self._conflict(mark) or (mark and not self.optuna.user_attrs.get("replacing")))

    def _conflict(self, mark: dict[str, Any] | None) -> str | None:
        folder = self.folder
        if mark:
            if mark.get("format") != STUDY_FORMAT:
                raise PhraseMatchError(
                    f"the study {folder.name} is from a later release. Upgrade phrasematch."
                )
            stored = typed(Definition, mark, Path(folder.name))
            if found := stored.differences(self.definition):
                return "\n  ".join([f"the study {folder.name} exists with other settings:", *found])
        if folder.record_file.exists():
            try:
                identity = folder.record().identity
            except PhraseMatchError:
                if mark:
                    return None  # the file is only a copy, and is about to be written again
                raise
            if not mark or identity != mark["identity"]:
                return (
                    f"{folder.path} holds the results of a study that is not in {self.storage}. "
                    "To go on with it, give the --storage that it had."
                )
        elif not mark and (folder.trials_file.exists() or folder.best_file.exists()):
            return f"{folder.path} holds the results of another search."
        return None

    def _refuse_running(self) -> None:
        if self.exists():
            self.take_back()
            if self._running():
                raise PhraseMatchError(
                    f"the study {self.folder.name} has running workers. Stop them."
                )

    def _delete(self) -> None:
        self._refuse_running()
        if self.exists():
            optuna.delete_study(study_name=self.folder.name, storage=self.database)
            del self.optuna

    def _discard(self) -> None:
        folder = self.folder
        self._delete()
        for path in (
            *(folder.confirmation_runs, folder.confirmation_file),
            *(folder.trials_file, folder.best_file, folder.record_file),
        ):
            atomic.discard(path)

    def _running(self) -> list[FrozenTrial]:
        return self.optuna.get_trials(states=[TrialState.RUNNING])

    def _trial_lock(self, number: int, wait: bool = True) -> AbstractContextManager[bool]:
        return self.storage.lock(f"trial {self.folder.name} {number}", wait)

    def _trial(self, number: int) -> FrozenTrial:
        return self.database.get_trial(self._id(number))

    def _id(self, number: int) -> int:
        study = self.database.get_study_id_from_name(self.folder.name)
        return self.database.get_trial_id_from_study_id_trial_number(study, number)

    def _set_state(self, number: int, state: TrialState) -> None:
        self.database.set_trial_state_values(self._id(number), state)
