"""An index's files: its retriever, and its phrases, vectors and documents in fixed parts."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from phrasematch.runtime import atomic
from phrasematch.search.index import migrations
from phrasematch.store.indexes import INDEX_FORMAT, RECORD, IndexFolder
from phrasematch.store.records import check_files, file_checksum, read_record, typed, write_record

_PART = re.compile(r"\.?part\d+\.(\w+\.)?(parquet|npy)(\..*\.partial)?")
# What an index of documents keeps beside each part of its phrases: see places.py.
TABLES = ("documents", "sentences", "places", "words", "passages")
# `phrase` numbers the distinct phrases through all parts. `automatic` tells ids that were counted
# out from those that the user gave, and is missing where an id may be either.
NO_ROWS = pd.DataFrame(columns=["id", "target", "phrase", "automatic"]).astype(
    {"id": "str", "target": "str", "phrase": int, "automatic": "boolean"}
)


@dataclass(frozen=True)
class IndexRecord:
    retriever: str
    files: dict[str, str]
    """Each part's checksums. A part counts only once it is listed here."""
    unfinished: str = ""
    """The digest of the last request, while phrases lack their vectors."""
    folder: Annotated[str, Field(pattern=r"^\w*$")] = ""
    """Where the files stand, if --overwrite made an index of format 2 or 3."""
    format: int = INDEX_FORMAT

    @property
    def has_documents(self) -> bool:
        return bool(self.parts(".documents.parquet"))

    def parts(self, suffix: str) -> list[str]:
        names = (f"part{number}{suffix}" for number in count())
        return list(takewhile(lambda name: name in self.files, names))


class StoredIndex(IndexFolder):
    def retriever(self, record: IndexRecord) -> Path:
        return self.folder / record.folder / "retriever"

    def record(self) -> IndexRecord:
        file = self.folder / RECORD
        return typed(IndexRecord, read_record(file, INDEX_FORMAT), file)

    def write_record(self, record: IndexRecord) -> None:
        write_record(self.folder / RECORD, INDEX_FORMAT, asdict(record))

    def rows(self, record: IndexRecord) -> pd.DataFrame:
        """Also checks every part's files."""
        check_files(self.folder / record.folder, asdict(record))
        parts = [pd.read_parquet(file) for file in self._parts(record, ".parquet")]
        return migrations.index_rows(pd.concat([NO_ROWS, *parts], ignore_index=True))

    def tables(self, record: IndexRecord) -> dict[str, pd.DataFrame]:
        """Of an index of documents, and else none. `rows` has checked their files."""
        return {name: self.table(record, name) for name in TABLES if record.has_documents}

    def table(self, record: IndexRecord, name: str) -> pd.DataFrame:
        parts = map(pd.read_parquet, self._parts(record, f".{name}.parquet"))
        return pd.concat(parts, ignore_index=True)

    def vectors(self, record: IndexRecord) -> list[NDArray[np.float16]]:
        return [np.load(file) for file in self._parts(record, ".npy")]

    def owners(self, record: IndexRecord) -> NDArray[np.int64]:
        """For each vector, its phrase's number."""
        vector_files = self._parts(record, ".npy")
        files = [file.with_suffix(".phrases.npy") for file in vector_files]
        listed = [np.load(file) for file in files if file.name in record.files]
        return np.concatenate([migrations.index_owners(vector_files), *listed])

    def truncated(
        self, record: IndexRecord, rows: pd.DataFrame, is_long: Callable[[str], bool]
    ) -> list[int]:
        """The phrases whose vectors do not cover all of their text."""
        files = self._parts(record, ".npy")
        return migrations.truncated_phrases(files, rows, self.owners(record), is_long)

    def _parts(self, record: IndexRecord, suffix: str) -> list[Path]:
        return [self.folder / record.folder / name for name in record.parts(suffix)]

    def append_rows(
        self,
        record: IndexRecord,
        rows: pd.DataFrame,
        tables: Mapping[str, pd.DataFrame],
        unfinished: str,
    ) -> None:
        """The caller holds the lock, as for every change."""
        file = self.folder / record.folder / f"part{len(record.parts('.parquet'))}.parquet"
        files = {file.with_suffix(f".{name}.parquet"): table for name, table in tables.items()}
        files[file] = rows[NO_ROWS.columns]
        for path, table in files.items():
            atomic.write_bytes(path, table.to_parquet(index=False))
        self._commit(record, list(files), unfinished)

    def append_vectors(
        self, vectors: NDArray[np.float32], phrases: NDArray[np.int64], unfinished: str
    ) -> None:
        record = self.record()
        file = self.folder / record.folder / f"part{len(record.parts('.npy'))}.npy"
        owners = file.with_suffix(".phrases.npy")
        atomic.write_array(file, vectors.astype(np.float16))
        atomic.write_array(owners, phrases)
        self._commit(record, [file, owners], unfinished)

    def _commit(self, record: IndexRecord, files: list[Path], unfinished: str) -> None:
        added = {file.name: file_checksum(file) for file in files}
        self.write_record(replace(record, files=record.files | added, unfinished=unfinished))

    def sweep(self) -> None:
        """Delete what a failed or killed write left."""
        record = self.record()
        folder = self.folder / record.folder
        atomic.sweep(self.folder / RECORD)
        for path in list(folder.iterdir()):
            if _PART.fullmatch(path.name) and path.name not in record.files:
                atomic.discard(path)
