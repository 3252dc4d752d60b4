"""An index's files: its retriever, and its phrases, vectors and documents in fixed parts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from phrasematch.runtime import atomic
from phrasematch.search.index import migrations
from phrasematch.search.index.postings import append_postings
from phrasematch.search.index.shelf import Shelf, catalogue_of, packed_texts
from phrasematch.search.reading.documents import Document
from phrasematch.store.indexes import INDEX_FORMAT, RECORD, IndexFolder
from phrasematch.store.records import check_files, file_checksum, read_record, typed, write_record

_PART = re.compile(r"\.?part\d+\.(\w+\.)?(parquet|npy)(\..*\.partial)?")
# The two files of each part of documents: see shelf.py.
CATALOGUE, TEXTS = ".catalogue.parquet", ".texts.parquet"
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
        return bool(self.parts(CATALOGUE)) or self.has_old_documents

    @property
    def has_old_documents(self) -> bool:
        """Format 3 stored them as tables of sentences and terms."""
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
        self.check(record)
        parts = [pd.read_parquet(file) for file in self._parts(record, ".parquet")]
        return migrations.index_rows(pd.concat([NO_ROWS, *parts], ignore_index=True))

    def check(self, record: IndexRecord) -> None:
        check_files(self.folder / record.folder, asdict(record))

    def documents(self, record: IndexRecord) -> tuple[pd.DataFrame, Sequence[Document]]:
        """Their catalogue, and themselves. Also checks every part's files."""
        self.check(record)
        if record.has_old_documents:
            tables = self.table(record, "documents"), self.table(record, "sentences")
            documents = migrations.old_documents(*tables)
            return catalogue_of(documents), documents
        return self.table(record, "catalogue"), Shelf(self._parts(record, TEXTS))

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

    def append_rows(self, record: IndexRecord, rows: pd.DataFrame, unfinished: str) -> None:
        """The caller holds the lock, as for every change."""
        file = self.folder / record.folder / f"part{len(record.parts('.parquet'))}.parquet"
        atomic.write_bytes(file, rows[NO_ROWS.columns].to_parquet(index=False))
        self._commit(record, [file], unfinished)

    def append_documents(
        self, record: IndexRecord, documents: Sequence[Document], first: int, unfinished: str
    ) -> None:
        """`first` is the count of those that are stored."""
        part = self.folder / f"part{len(record.parts(CATALOGUE))}"
        catalogue, texts = part.with_suffix(CATALOGUE), part.with_suffix(TEXTS)
        atomic.write_bytes(catalogue, catalogue_of(documents).to_parquet(index=False))
        atomic.write_bytes(texts, packed_texts(documents))
        append_postings(self.folder, documents, first)
        self._commit(record, [catalogue, texts], unfinished)

    def append_vectors(
        self, vectors: NDArray[np.float32], phrases: NDArray[np.int64] | None, unfinished: str
    ) -> None:
        """Documents have one each, in their order, and so need no list of `phrases`."""
        record = self.record()
        file = self.folder / record.folder / f"part{len(record.parts('.npy'))}.npy"
        arrays: dict[Path, NDArray[Any]] = {file: vectors.astype(np.float16)}
        if phrases is not None:
            arrays[file.with_suffix(".phrases.npy")] = phrases
        for path, array in arrays.items():
            atomic.write_array(path, array)
        self._commit(record, list(arrays), unfinished)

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
