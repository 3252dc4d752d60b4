"""Keeps one search to a name. `--overwrite` searches aside, and then switches, as in places.py.

A study lives in its database, and its files are copies. So the switch is made there.
"""

import logging
import time
import uuid
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import optuna

from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.store.recipes import differences
from phrasematch.store.studies import STUDY_FORMAT, Definition, StudyFolder
from phrasematch.tuning import storage
from phrasematch.tuning.attempts import has_running_trials, running_trials
from phrasematch.tuning.export import export
from phrasematch.tuning.search import POLL_SECONDS, WAITING, Search
from phrasematch.tuning.storage import MARK, Database, identity_of

log = logging.getLogger(__name__)


# Attributes of an Optuna study. The first is set while `--overwrite` resumes it, and the second
# once it has begun to take the old study's place.
REPLACING, SWITCHING = "replacing", "switching"


def begin(request: Search, overwrite: bool) -> Search:
    """Create or join the study or, with `overwrite`, its replacement."""
    if request.folder.record_file.exists():
        request.folder.place.check()
    with request.storage.opened() as database:
        current, replacement = _entries(request, database)
        with request.storage.lock():
            if replacement.attrs().get(SWITCHING):  # a kill came halfway
                _switch(current, replacement)
        current.wait_for_heartbeats()
        if overwrite:
            replacement.wait_for_heartbeats()
        with request.storage.lock():
            if not overwrite and (conflict := current.conflict()):
                remedy = "Give this search another --name, or replace that one with --overwrite."
                raise PhraseMatchError(conflict, remedy)
            if not (overwrite and (current.is_outdated() or replacement.study())):
                return current.register(overwrite)
            current.refuse_running()
            if replacement.is_outdated():
                replacement.delete()
                atomic.discard(replacement.folder.path)
            log.info("%s stays as it is until its replacement is finished.", current.folder.name)
            return replacement.register(overwrite)


def switch(search: Search) -> None:
    """If this search is a replacement, put it in the old study's place, between two trials."""
    with search.storage.opened() as database:
        current, replacement = _entries(search, database)
        watched: set[int] = set()
        while True:
            with search.storage.lock():
                study, folder = search.locate(database)
                if folder == search.folder:
                    if not replacement.study():  # another machine has switched
                        atomic.discard(replacement.folder.path)
                    return
                if time.time() > search.deadline or not running_trials(study, database, watched):
                    _switch(current, replacement)
                    return
            time.sleep(POLL_SECONDS)


def settle(search: Search) -> None:
    """Until now the same command resumed this study. From now on `--overwrite` replaces it."""
    with search.storage.opened() as database, search.storage.lock():
        study, _ = search.locate(database)
        study.set_user_attr(REPLACING, False)


def _entries(request: Search, database: Database) -> tuple["_Entry", "_Entry"]:
    folder = request.folder
    return _Entry(request, folder, database), _Entry(request, folder.replacement, database)


def _switch(current: "_Entry", replacement: "_Entry") -> None:
    """Optuna cannot rename a study, so it is copied. The original goes last, in case of a kill."""
    database, name = current.database, current.folder.name
    for entry in (current, replacement):
        entry.refuse_running()
    original = optuna.load_study(study_name=replacement.folder.name, storage=database)
    original.set_user_attr(SWITCHING, True)
    current.delete()
    optuna.copy_study(
        from_study_name=original.study_name,
        from_storage=database,
        to_storage=database,
        to_study_name=name,
    )
    study = optuna.load_study(study_name=name, storage=database)
    current.folder.clear_conclusions()
    export(study, current.folder, Definition.stored(study.user_attrs[MARK], Path(name)))
    atomic.discard(replacement.folder.path)
    replacement.delete()


@dataclass(frozen=True)
class _Entry:
    """What the database and the disk hold under one name."""

    request: Search
    folder: StudyFolder
    database: Database

    def study(self) -> optuna.Study | None:
        return self.database.study(self.folder.name)

    def attrs(self) -> dict[str, Any]:
        study = self.study()
        if study and study.trials and not identity_of(study):
            raise PhraseMatchError(
                f"{self.request.storage} has another program's study {self.folder.name}.",
                "Choose another --name.",
            )
        return study.user_attrs if study else {}

    def register(self, overwrite: bool) -> Search:
        definition, name = self.request.definition, self.folder.name
        study = optuna.create_study(
            storage=self.database, study_name=name, direction="maximize", load_if_exists=True
        )
        if MARK not in study.user_attrs:
            study.set_user_attr(REPLACING, overwrite)
            mark = {"format": STUDY_FORMAT, "identity": uuid.uuid4().hex, **asdict(definition)}
            study.set_user_attr(MARK, mark)
        mark = study.user_attrs[MARK]
        definition = replace(definition, revisions=mark.get("revisions", {}))
        return replace(self.request, identity=mark["identity"], definition=definition)

    def conflict(self) -> str | None:
        folder, mark = self.folder, self.attrs().get(MARK)
        if mark:
            if mark["format"] > STUDY_FORMAT:
                raise PhraseMatchError(
                    f"the study {folder.name} has a newer format. Upgrade phrasematch."
                )
            stored = Definition.stored(mark, Path(folder.name))
            if lines := differences(stored, self.request.definition):
                return "\n  ".join([f"the study {folder.name} exists with other settings:", *lines])
            # A missing or damaged record is only a copy, and is about to be written again.
            if folder.identity() in (None, mark["identity"]):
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
        is_settled = MARK in attrs and not attrs.get(REPLACING)
        return bool(self.conflict()) or is_settled

    def wait_for_heartbeats(self) -> None:
        """Until each running trial has ended, gone stale, or shown that its worker is alive.

        A search that was killed then goes on in the order of an unbroken one.
        """
        watched: set[int] = set()
        end = min(time.time() + storage.GRACE_SECONDS + 2 * POLL_SECONDS, self.request.deadline)
        with self.request.storage.lock():
            running = self._running(watched)
        if running:
            log.info(WAITING)
        while running and time.time() < end:
            time.sleep(POLL_SECONDS)
            with self.request.storage.lock():
                running &= self._running(watched)

    def refuse_running(self) -> None:
        if (study := self.study()) and has_running_trials(study):
            name = self.request.folder.name
            raise PhraseMatchError(f"the study {name} has running workers.", "Stop them.")

    def _running(self, watched: set[int]) -> set[int]:
        study = self.study()
        if not study or MARK not in self.attrs():
            return set()
        return running_trials(study, self.database, watched)

    def delete(self) -> None:
        self.refuse_running()
        if self.study():
            optuna.delete_study(study_name=self.folder.name, storage=self.database)
