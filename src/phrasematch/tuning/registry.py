"""Keeps one search to a name. `--overwrite` searches beside the old study, and then replaces it."""

import logging
import time
import uuid
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.storages import fail_stale_trials
from optuna.trial import TrialState

from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.store.recipes import differences
from phrasematch.store.records import typed
from phrasematch.store.studies import STUDY_FORMAT, Definition, StudyFolder
from phrasematch.tuning import storage
from phrasematch.tuning.export import export
from phrasematch.tuning.search import POLL_SECONDS, Search, running_trials

log = logging.getLogger(__name__)


def begin(request: Search, overwrite: bool) -> Search:
    """Create or join the study. With `overwrite`, the search's folder may be the replacement's."""
    with request.storage.opened() as database:
        own = _Entry(request, request.folder, database)
        replacement = _Entry(request, request.folder.replacement, database)
        own.wait_for_heartbeats()
        if overwrite:
            replacement.wait_for_heartbeats()
        with request.storage.lock():
            if not overwrite and (problem := own.conflict()):
                raise PhraseMatchError(
                    f"{problem}\nGive this search another --name, or replace that one with "
                    "--overwrite."
                )
            if not (overwrite and (own.is_outdated() or replacement.study())):
                return own.register(overwrite)
            own.refuse_running()
            if replacement.is_outdated():
                replacement.delete()
                atomic.discard(replacement.folder.path)
            log.info("%s stays as it is until its replacement is finished.", own.folder.name)
            return replacement.register(overwrite)


def replace_study(folder: StudyFolder, search: Search) -> Search:
    """The replacement is renamed last, so the same command can finish this after a kill.

    It keeps its id, so other commands that work on it go on undisturbed.
    """
    with search.opened() as study, search.storage.lock():
        own = _Entry(search, folder, study.database)
        if study.database.get_study_name_from_id(search.study_id) != folder.name:
            own.delete()
        # Each machine has a folder of its own.
        if own.identity_in_folder() != study.user_attrs["phrasematch"]["identity"]:
            atomic.discard(folder.confirmation_file)
            atomic.discard(folder.confirmation_runs)
        export(study, folder, search.definition)
        atomic.discard(search.folder.path)
        with study.database.engine.begin() as connection:
            rename = sqlalchemy.text("UPDATE studies SET study_name = :name WHERE study_id = :id")
            connection.execute(rename, {"name": folder.name, "id": search.study_id})
    return replace(search, folder=folder)


def settle(search: Search) -> None:
    """Until now the same command resumed this study. From now on `--overwrite` replaces it."""
    with search.opened() as study:
        study.set_user_attr("replacing", False)


@dataclass(frozen=True)
class _Entry:
    """What the database and the disk hold under one name."""

    request: Search
    folder: StudyFolder
    database: storage.Database

    def study(self) -> optuna.Study | None:
        try:
            return optuna.Study(self.folder.name, self.database)
        except KeyError:
            return None

    def attrs(self) -> dict[str, Any]:
        study = self.study()
        if study and study.trials and "phrasematch" not in study.user_attrs:
            raise PhraseMatchError(
                f"{self.request.storage} has another program's study {self.folder.name}. "
                "Choose another --name."
            )
        return study.user_attrs if study else {}

    def identity_in_folder(self) -> str | None:
        try:
            return self.folder.record().identity
        except PhraseMatchError:  # it has no record, or a damaged one
            return None

    def register(self, overwrite: bool) -> Search:
        definition, name = self.request.definition, self.folder.name
        study = optuna.create_study(
            storage=self.database, study_name=name, direction="maximize", load_if_exists=True
        )
        if "phrasematch" not in study.user_attrs:
            study.set_user_attr("replacing", overwrite)
            mark = {"format": STUDY_FORMAT, "identity": uuid.uuid4().hex, **asdict(definition)}
            study.set_user_attr("phrasematch", mark)
        revisions = study.user_attrs["phrasematch"].get("revisions", {})
        return replace(
            self.request,
            study_id=self.database.get_study_id_from_name(name),
            folder=self.folder,
            definition=replace(definition, revisions=revisions),
        )

    def conflict(self) -> str | None:
        folder, mark = self.folder, self.attrs().get("phrasematch")
        if mark:
            if mark.get("format") != STUDY_FORMAT:
                raise PhraseMatchError(
                    f"the study {folder.name} has a newer format. Upgrade phrasematch."
                )
            stored = typed(Definition, mark, Path(folder.name))
            if lines := differences(stored, self.request.definition):
                return "\n  ".join([f"the study {folder.name} exists with other settings:", *lines])
            # A missing or damaged record is only a copy, and is about to be written again.
            if self.identity_in_folder() in (None, mark["identity"]):
                return None
        if folder.record_file.exists():
            folder.record()  # refuses a damaged one, and a newer format
            return (
                f"{folder.path} holds the results of a study that is not in "
                f"{self.request.storage}. To go on with it, give the --storage that it had."
            )
        if folder.trials_file.exists() or folder.best_file.exists():
            return f"{folder.path} holds the results of another search."
        return None

    def is_outdated(self) -> bool:
        """Whether `--overwrite` starts afresh, and does not resume its own unfinished search."""
        attrs = self.attrs()
        return bool(self.conflict() or ("phrasematch" in attrs and not attrs.get("replacing")))

    def wait_for_heartbeats(self) -> None:
        """Until each running trial has ended, gone stale, or shown that its worker is alive.

        A search that was killed then goes on in the order of an unbroken one.
        """
        study = self.study()
        if not study or "phrasematch" not in self.attrs():
            return
        watched: set[int] = set()
        running = running_trials(study, self.database, watched)
        end = min(time.time() + storage.GRACE_SECONDS + 2 * POLL_SECONDS, self.request.deadline)
        while running and time.time() < end:
            time.sleep(POLL_SECONDS)
            running &= running_trials(study, self.database, watched)

    def refuse_running(self) -> None:
        if study := self.study():
            fail_stale_trials(study)
            if study.get_trials(states=[TrialState.RUNNING]):
                raise PhraseMatchError(
                    f"the study {self.folder.name} has running workers. Stop them."
                )

    def delete(self) -> None:
        self.refuse_running()
        if self.study():
            optuna.delete_study(study_name=self.folder.name, storage=self.database)
