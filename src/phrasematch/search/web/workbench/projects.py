"""The workbench's projects, which are the indexes of the working folder, and their uploads."""

import logging
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from phrasematch.errors import PhraseMatchError, first_line, quoted
from phrasematch.search.api import Index
from phrasematch.search.index.files import StoredIndex
from phrasematch.search.review.journal import Journal
from phrasematch.store.indexes import INDEXES, RECORD

log = logging.getLogger(__name__)
package_log = logging.getLogger("phrasematch")

SAMPLE = "sample"
NAME_LETTERS = 40


@dataclass
class Upload:
    """Files on their way into an index, and what has been said about them."""

    names: list[str]
    folder: Path | None = None
    """Where the files wait. None stands for the sample."""
    messages: list[tuple[str, bool]] = field(default_factory=list)
    """Each with whether it is a warning."""
    embedded: int = 0
    total: int = 0
    error: str = ""
    is_finished: bool = False

    @classmethod
    def of(cls, files: Iterable[tuple[str, BinaryIO]]) -> "Upload":
        """A file keeps its name, which may be its publication number, but none of its path."""
        folder = Path(tempfile.mkdtemp(prefix="phrasematch-"))
        upload = cls([], folder)
        try:
            for position, (name, content) in enumerate(files):
                upload.names.append(file_name(name))
                path = folder / str(position) / upload.names[-1]
                path.parent.mkdir()
                with path.open("wb") as saved:
                    shutil.copyfileobj(content, saved)
        except OSError:
            upload.discard()
            raise
        return upload

    @property
    def paths(self) -> list[Path]:
        folder = self.folder or Path()
        return [folder / str(position) / name for position, name in enumerate(self.names)]

    def shown(self, message: str) -> str:
        """Without the temporary folder, which means nothing to the user."""
        for path in self.paths if self.folder else []:
            message = message.replace(f"{path.parent}{os.sep}", "")
        return message

    def progress(self, embedded: int, total: int) -> None:
        self.embedded, self.total = embedded, total

    def discard(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)


class Listener(logging.Handler):
    """Inside its block, it collects what the package logs in this thread."""

    def __init__(self, messages: list[tuple[str, bool]] | None = None) -> None:
        super().__init__(logging.INFO)
        self.messages = [] if messages is None else messages
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        message = (record.getMessage(), record.levelno >= logging.WARNING)
        if record.thread == self._thread and message not in self.messages:
            self.messages.append(message)

    def __enter__(self) -> "Listener":
        package_log.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        package_log.removeHandler(self)

    @property
    def warnings(self) -> list[str]:
        return [message for message, is_warning in self.messages if is_warning]


class Projects:
    """`options` are those of `Index.load`."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._lock = threading.RLock()
        self._open: tuple[str, int, Index] | None = None
        self.uploads: dict[str, Upload] = {}
        """The latest of each project."""

    def listed(self) -> list[dict[str, Any]]:
        """The latest worked on first. None is loaded, so a damaged one hides no other."""
        projects = []
        for record in INDEXES.glob(f"[!.]*/{RECORD}"):
            files = [record, Journal(record.parent).path]
            changed = max(file.stat().st_mtime for file in files if file.exists())
            projects.append({"name": record.parent.name, "time": datetime.fromtimestamp(changed)})
        return sorted(projects, key=lambda project: project["time"], reverse=True)

    def exists(self, name: str) -> bool:
        return (StoredIndex.named(name).folder / RECORD).is_file()

    def index(self, name: str) -> Index:
        """One stays loaded, until it changes on the disk or another is asked for."""
        folder = StoredIndex.find(StoredIndex.named(name).folder).folder
        with self._lock:
            changed = (folder / RECORD).stat().st_mtime_ns
            if self._open is None or self._open[:2] != (name, changed):
                self._open = (name, changed, Index.load(folder, **self._options))
            return self._open[2]

    def create(self, name: str, upload: Upload) -> str:
        """Without a name, the project gets a free one after its first file."""
        with self._lock:
            stem = _project_name(name or Path(upload.names[0]).stem)
            numbered = (f"{stem}-{number}" for number in count(2))
            free = next(filter(self._is_free, numbered)) if not self._is_free(stem) else stem
            self.add(free, upload)
            return free

    def open_sample(self) -> str:
        with self._lock:
            if self._is_free(SAMPLE):
                self.add(SAMPLE, Upload(["the sample"]))
        return SAMPLE

    def add(self, name: str, upload: Upload) -> None:
        """Start to index the files. `uploads` tells how far that is."""
        with self._lock:
            if self._is_busy(name):
                upload.discard()
                raise PhraseMatchError(
                    f"{quoted(name)} is still reading other files.", "Add these when it has done."
                )
            self.uploads[name] = upload
        threading.Thread(target=self._read, args=(name, upload), daemon=True).start()

    def close(self) -> None:
        for upload in self.uploads.values():
            upload.discard()

    def _is_busy(self, name: str) -> bool:
        return name in self.uploads and not self.uploads[name].is_finished

    def _is_free(self, name: str) -> bool:
        """The folder of a removed index may still hold its marks, which are no new project's."""
        folder = StoredIndex.named(name).folder
        is_used = self.exists(name) or (name != SAMPLE and Journal(folder).path.exists())
        return not is_used and not self._is_busy(name)

    def _read(self, name: str, upload: Upload) -> None:
        try:
            with Listener(upload.messages):
                content = upload.paths if upload.folder else SAMPLE
                Index.build(content, name, progress=upload.progress)
        except (PhraseMatchError, OSError) as error:
            upload.error = str(error)
        except Exception as error:  # the page must stop waiting, whatever went wrong
            log.exception("Indexing failed.")
            upload.error = f"indexing failed ({first_line(error)}). The terminal has the details."
        finally:
            upload.discard()
            upload.is_finished = True


def file_name(sent: str) -> str:
    """The last part of the name, without what some file system forbids."""
    name = re.split(r"[/\\]", sent)[-1]
    name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", name).strip(". ")
    return name.encode(errors="replace")[-200:].decode(errors="ignore") or "file"


def _project_name(text: str) -> str:
    return "-".join(re.findall(r"\w+", text))[:NAME_LETTERS].strip("-") or "project"
