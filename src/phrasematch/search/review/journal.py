"""Keeps a searcher's work in SQLite, so that a kill or a second writer loses none of it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from phrasematch.errors import PhraseMatchError, first_line

REVIEW_FORMAT = 1
# Outside the patterns of an index's own files, so that --overwrite and `remove` keep it.
FILE = Path("review", "review.db")
WAIT_SECONDS = 30
NOTE_LETTERS = 10_000
# Documents go by their ids, and elements and passages by their text. These outlast an index.
TABLES = [
    """marks (
        position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL, relevant INTEGER,
        note TEXT NOT NULL DEFAULT '', time TEXT NOT NULL)""",
    """searches (
        entry INTEGER PRIMARY KEY, time TEXT NOT NULL, options TEXT NOT NULL,
        documents INTEGER NOT NULL, results INTEGER NOT NULL, ids TEXT NOT NULL)""",
    "scope (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """wordings (
        concept TEXT NOT NULL, wording TEXT NOT NULL, is_match INTEGER NOT NULL,
        is_ticked INTEGER NOT NULL, UNIQUE (concept, wording))""",
    """claims (
        entry INTEGER PRIMARY KEY, text TEXT UNIQUE NOT NULL, source TEXT NOT NULL,
        number INTEGER NOT NULL, elements TEXT NOT NULL)""",
    """decisions (
        element TEXT NOT NULL, id TEXT NOT NULL, text TEXT NOT NULL, decision TEXT NOT NULL,
        passage TEXT NOT NULL, UNIQUE (element, id, text))""",
    """comments (
        element TEXT NOT NULL, id TEXT NOT NULL, comment TEXT NOT NULL, UNIQUE (element, id))""",
]


@dataclass(frozen=True)
class Journal:
    """It is opened for each step, since the index's folder may be replaced between two."""

    index_folder: Path

    @property
    def path(self) -> Path:
        return self.index_folder / FILE

    def rows(self, query: str, *values: object) -> list[dict[str, Any]]:
        """Reading makes no file, so an index on a read-only disk works."""
        if not self.path.is_file():
            return []
        with self._opened() as database:
            if not self._has_tables(database):
                return []
            return list(map(dict, database.execute(query, values)))

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which other writers wait for. It is on the disk when the block ends."""
        self.path.parent.mkdir(exist_ok=True)
        with self._opened() as database:
            database.execute("BEGIN IMMEDIATE")
            if not self._has_tables(database):
                for table in TABLES:
                    database.execute(f"CREATE TABLE {table}")
                database.execute(f"PRAGMA user_version = {REVIEW_FORMAT}")
            yield database
            database.execute("COMMIT")

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, WAIT_SECONDS, isolation_level=None)) as opened:
                opened.row_factory = sqlite3.Row
                yield opened
        except sqlite3.Error as error:
            raise PhraseMatchError(
                f"cannot use {self.path} ({first_line(error)}).",
                "Check that the disk has room and may be written, or restore the file.",
            ) from None

    def _has_tables(self, database: sqlite3.Connection) -> bool:
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > REVIEW_FORMAT:
            raise PhraseMatchError(
                f"{self.path} has format {version}, which a later phrasematch wrote.",
                "Upgrade phrasematch.",
            )
        return bool(version)


def now() -> str:
    return datetime.now().astimezone().isoformat(sep=" ", timespec="seconds")


def check_note(text: object) -> None:
    if not isinstance(text, str) or len(text) > NOTE_LETTERS:
        raise PhraseMatchError(f"a note or comment is a text of up to {NOTE_LETTERS:,} characters.")


def edited(stored: str, text: str | None, seen: str | None) -> str:
    """A note after an edit by someone who had `seen` it so. What others wrote since then stays."""
    if text is None or text.strip() == seen:
        return stored
    text = text.strip()
    if seen is None or stored == seen or stored in text:
        return text
    return f"{stored}\n{text}".strip()
