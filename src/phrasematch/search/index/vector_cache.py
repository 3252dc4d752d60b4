"""Keeps the vectors of terms and paragraphs, which are made only when a query needs them."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from phrasematch.data.text import canonical, digest
from phrasematch.search.index.passages import Vectors

FILE = "vectors.db"
WAIT_SECONDS = 1


class VectorCache:
    """A new vector is rounded as a kept one is, so no result depends on what is kept.

    `name` tells this embedder's vectors from another's. A file that cannot be used is done without.
    """

    def __init__(
        self, embed: Callable[[Sequence[str]], Vectors], name: str, file: Path | None
    ) -> None:
        self._embed, self._name, self._file = embed, name, file

    def __call__(self, texts: Sequence[str]) -> Vectors:
        texts = list(map(canonical, texts))
        keys = {text: digest(self._name, text) for text in texts}
        packed = self._read(list(keys.values()))
        if missing := [text for text, key in keys.items() if key not in packed]:
            vectors = zip(missing, self._embed(missing).astype(np.float16), strict=True)
            made = {keys[text]: vector.tobytes() for text, vector in vectors}
            self._write(made)
            packed |= made
        rows = [np.frombuffer(packed[keys[text]], np.float16) for text in texts]
        return np.array(rows, np.float32)

    def _read(self, keys: list[str]) -> dict[str, bytes]:
        packed: dict[str, bytes] = {}
        if self._file and self._file.exists():
            with suppress(sqlite3.Error), self._connection(self._file) as database:
                for key in keys:
                    packed.update(database.execute("SELECT * FROM vectors WHERE key = ?", [key]))
        return packed

    def _write(self, packed: dict[str, bytes]) -> None:
        if self._file:
            with suppress(sqlite3.Error), self._connection(self._file) as database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector)"
                )
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", packed.items())
                database.commit()

    @staticmethod
    def _connection(file: Path) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(file, WAIT_SECONDS))
