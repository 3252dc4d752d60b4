"""The stored documents: a small table of all of them, and their texts, which are read singly.

A document's number is its row, through all parts. A corrected one is stored again, and the last
row of an id counts.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from phrasematch.data.text import digest, tidy
from phrasematch.search.index.gist import opening_text
from phrasematch.search.reading.documents import Document

# To read one document, about this much is unpacked.
GROUP_BYTES = 200_000


def catalogue_of(documents: Sequence[Document]) -> pd.DataFrame:
    """What filters and results need. Documents with the same `opening` have the same vector."""
    rows = [
        {
            "id": document.id,
            "title": tidy(document.title),
            "date": document.publication_date,
            "filing_date": document.filing_date,
            "priority_date": document.priority_date,
            "applicant": document.applicant,
            "classes": " ".join(document.classes),
            "family": document.family_key,
            "link": document.link,
            "opening": digest(opening_text(document)) if document.is_english else "",
        }
        for document in documents
    ]
    return pd.DataFrame(rows)


def packed_texts(documents: Sequence[Document]) -> bytes:
    """A Parquet file, with a row of JSON for each."""
    texts = pa.table({"json": pa.array(map(Document.to_json, documents), pa.large_string())})
    sizes = pc.binary_length(texts["json"]).to_numpy()
    _, starts = np.unique(sizes.cumsum() // GROUP_BYTES, return_index=True)
    file = pa.BufferOutputStream()
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(file, texts.schema, **options) as writer:
        for start, stop in zip(starts, [*starts[1:], len(texts)], strict=True):
            writer.write_table(texts[start:stop])
    return bytes(file.getvalue())


class Shelf(Sequence[Document]):
    """The files stay open, so that it outlives an --overwrite."""

    def __init__(self, files: Sequence[Path]) -> None:
        parts = map(pq.ParquetFile, files)
        self._groups = [(part, group) for part in parts for group in range(part.num_row_groups)]
        sizes = [part.metadata.row_group(group).num_rows for part, group in self._groups]
        self._starts, self._lock = np.cumsum([0, *sizes]), threading.Lock()
        self._unpacked: tuple[int, pa.ChunkedArray | None] = (-1, None)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int) -> Document:  # type: ignore[override]
        position = int(self._starts.searchsorted(number, side="right")) - 1
        part, group = self._groups[position]
        with self._lock:
            last_position, texts = self._unpacked
            if texts is None or position != last_position:
                texts = part.read_row_group(group, use_threads=False)["json"]
                self._unpacked = position, texts
        return Document.from_json(texts[number - self._starts[position]].as_py())


class DocumentsById(Mapping[str, Document]):
    """The last of each id."""

    def __init__(self, ids: Sequence[str], documents: Sequence[Document]) -> None:
        self._numbers = {name: number for number, name in enumerate(ids)}
        self._documents = documents

    def __getitem__(self, name: str) -> Document:
        return self._documents[self._numbers[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)
