"""An index's files: its retriever, and its phrases and vectors in parts that never change."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from numpy.typing import NDArray

from phrasematch.errors import PhraseMatchError, quoted, some, suggestion
from phrasematch.runtime import atomic
from phrasematch.store.names import check_name
from phrasematch.store.records import check_files, file_checksum, read_record, typed, write_record

INDEXES = Path("indexes")
INDEX_FORMAT = 1
RECORD, RETRIEVER_RECORD = "index.json", "retriever.json"
# `phrase` numbers the distinct phrases, and so the vectors, through all parts.
NO_ROWS = pd.DataFrame(columns=["id", "target", "phrase"]).astype(
    {"id": "str", "target": "str", "phrase": int}
)


@dataclass(frozen=True)
class IndexRecord:
    retriever: str
    parts: int
    files: dict[str, str]
    """Each part's checksums. A part counts only once it is listed here."""
    unfinished: str = ""
    """The digest of a request whose rows are not all stored yet."""


@dataclass(frozen=True)
class IndexFolder:
    folder: Path

    @classmethod
    def named(cls, name: str) -> "IndexFolder":
        return cls(INDEXES.absolute() / check_name(name, "search index"))

    @classmethod
    def find(cls, name: object) -> "IndexFolder":
        """By its name in indexes/, or by the path of its folder."""
        if not isinstance(name, str | Path):
            raise PhraseMatchError(f"expected an index's name, and got {type(name).__name__}.")
        for folder in (INDEXES / name, Path(name).expanduser()):
            if (folder / RECORD).is_file():
                return cls(folder.resolve())
        known = [record.parent.name for record in sorted(INDEXES.glob(f"[!.]*/{RECORD}"))]
        advice = f"Those here: {some(known)}." if known else "`phrasematch index` makes one."
        raise PhraseMatchError(
            f"there is no index {quoted(str(name))} in {INDEXES}/, and no such folder."
            f"{suggestion(str(name), known)} {advice}"
        )

    @property
    def retriever(self) -> Path:
        return self.folder / "retriever"

    def lock(self) -> FileLock:
        """Outside the folder, which may be replaced while it is held."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder.with_name(f".{self.folder.name}.lock"))

    def record(self) -> IndexRecord:
        file = self.folder / RECORD
        return typed(IndexRecord, read_record(file, INDEX_FORMAT), file)

    def write_record(self, record: IndexRecord) -> None:
        write_record(self.folder / RECORD, INDEX_FORMAT, asdict(record))

    def rows(self, record: IndexRecord) -> pd.DataFrame:
        check_files(self.folder, asdict(record))
        parts = [pd.read_parquet(self._files(part)[0]) for part in range(record.parts)]
        return pd.concat([NO_ROWS, *parts], ignore_index=True)

    def vectors(self, record: IndexRecord) -> list[NDArray[np.float16]]:
        return [np.load(self._files(part)[1], allow_pickle=False) for part in range(record.parts)]

    def append(self, rows: pd.DataFrame, vectors: NDArray[np.float32], unfinished: str) -> None:
        """The caller holds the lock."""
        record = self.record()
        files = table, array = self._files(record.parts)
        for file in (*files, self.folder / RECORD):
            atomic.sweep(file)
        with atomic.staged(table) as draft:
            rows[NO_ROWS.columns].to_parquet(draft, index=False)
        with atomic.staged(array) as draft:
            np.save(draft, vectors.astype(np.float16))
        added = {file.name: file_checksum(file) for file in files}
        self.write_record(
            IndexRecord(record.retriever, record.parts + 1, record.files | added, unfinished)
        )

    def _files(self, part: int) -> tuple[Path, Path]:
        return self.folder / f"part{part}.parquet", self.folder / f"part{part}.npy"
