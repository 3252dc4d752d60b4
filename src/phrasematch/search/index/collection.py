"""The documents of an index, as a search sees them: their catalogue, texts, words and vectors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow

from phrasematch.errors import PhraseMatchError, quoted, suggestion
from phrasematch.search.index import migrations, vector_cache
from phrasematch.search.index.files import IndexRecord, StoredIndex
from phrasematch.search.index.filters import Filters, Sieve
from phrasematch.search.index.passages import TextEncoder, Vectors
from phrasematch.search.index.postings import Numbers, Postings, stems
from phrasematch.search.index.retriever_files import RECORD
from phrasematch.search.index.vector_cache import VectorCache
from phrasematch.search.reading.documents import Document
from phrasematch.search.reading.numbers import Finder
from phrasematch.store.records import file_checksum

# What a result or a cell says about its document.
ABOUT = ["title", "date", "classes", "link", "applicant", "family"]
CENTRE_SAMPLE, CENTRE_PRIOR = 5000, 20


class Collection:
    """A document goes by its number: its row in `table`, `vectors` and `is_indexed`."""

    def __init__(self, stored: StoredIndex, record: IndexRecord, retriever: TextEncoder) -> None:
        self.table, self._documents = stored.documents(record)
        self.retriever, count = retriever, len(self.table)
        parts = stored.vectors(record) or [np.zeros((0, len(retriever.question("a"))), np.float16)]
        if record.has_old_documents:
            passages = stored.table(record, "passages")
            self.vectors, is_embedded = migrations.old_document_vectors(passages, np.vstack(parts))
            self.postings, cache_file = Postings.in_memory(self._documents), None
        else:
            # While an index is unfinished, its last documents lack their vectors.
            embedded = sum(map(len, parts))
            lacking = np.zeros((count - embedded, parts[0].shape[1]), np.float16)
            self.vectors, is_embedded = np.vstack([*parts, lacking]), np.arange(count) < embedded
            self.postings = Postings.open(stored.folder, count)
            cache_file = stored.folder / vector_cache.FILE
        pyarrow.default_memory_pool().release_unused()  # what unpacking the table took
        self.is_indexed = is_embedded
        """False also for a document that a later row corrects."""
        self.is_indexed[is_embedded] = ~self.table["id"][is_embedded].duplicated(keep="last")
        self.sieve = Sieve(self.table, self._documents, self.postings)
        identity = file_checksum(stored.retriever(record) / RECORD)
        self.embed = VectorCache(retriever.whole, f"texts {identity}", cache_file)
        self.embed_gists = VectorCache(retriever.openings, f"gists {identity}", cache_file)
        self.embed_terms = VectorCache(retriever.terms, f"terms {identity}", cache_file)

    def document(self, number: int) -> Document:
        return self._documents[number]

    def documents(self) -> Iterator[Document]:
        return map(self.document, range(len(self.table)))

    def allowed(self, filters: Filters) -> Numbers:
        return np.flatnonzero(self.sieve.passing(filters, self.is_indexed))

    def matching(self, where: str) -> Numbers:
        return self.allowed(Filters(where))

    def count(self, where: str) -> int:
        return len(self.matching(where))

    def rarity(self, word: str) -> float:
        """Its stem's inverse frequency. A stop word has none."""
        return sum(map(self.postings.rarity, stems(word)))

    def find(self, name: str) -> int | None:
        """The document of that id, however its number is spelled."""
        if name in self._numbers:
            return self._numbers[name]
        return self._numbers.get(self._finder.find(name) or "")

    def named(self, names: Iterable[str]) -> list[int]:
        chosen = []
        for name in map(str, names):
            if (number := self.find(name)) is None:
                raise PhraseMatchError(
                    f"the index has no document {quoted(name)}.{suggestion(name, self._numbers)}",
                    "`search` shows the ids.",
                )
            chosen.append(number)
        if not chosen:
            raise PhraseMatchError("the list of documents is empty. Name some, or leave it out.")
        return list(dict.fromkeys(chosen))

    def about(self, number: int) -> dict[str, Any]:
        return {name: self.table[name].iat[number] for name in ("id", *ABOUT)}

    def context(self, numbers: Iterable[int]) -> str:
        """The commonest of their main classes."""
        classes = (self.table["classes"].iat[number] for number in numbers)
        counts = Counter(codes[:3] for codes in classes if codes)
        return max(counts, key=counts.__getitem__, default="")

    def without_families(self, numbers: Numbers, left_out: Sequence[int]) -> Numbers:
        return numbers[~np.isin(self.families[numbers], self.families[list(left_out)])]

    def relatives(self, number: int) -> list[str]:
        """The ids of its family's other documents."""
        members = self._members.get(self.families[number], [])
        return [str(self.table["id"].iat[member]) for member in members if member != number]

    @cached_property
    def centre(self) -> Vectors:
        """The mean of a sample of the vectors. That of a few says little, and is shrunk."""
        numbers = np.flatnonzero(self.is_indexed)
        sample = self.vectors[numbers[:: len(numbers) // CENTRE_SAMPLE + 1]].astype(np.float32)
        return np.asarray(sample.sum(axis=0) / (len(sample) + CENTRE_PRIOR))

    @cached_property
    def _members(self) -> dict[int, list[int]]:
        """Of each family that has several."""
        sizes = np.bincount(self.families, self.is_indexed)
        members = defaultdict(list)
        for number in np.flatnonzero(self.is_indexed & (sizes[self.families] > 1)).tolist():
            members[self.families[number]].append(number)
        return members

    @cached_property
    def families(self) -> Numbers:
        """A number for each document, which is the same within a family."""
        return np.asarray(self.table["family"].factorize()[0])

    @cached_property
    def _numbers(self) -> dict[str, int]:
        numbers = np.flatnonzero(self.is_indexed).tolist()
        return dict(zip(self.table["id"][self.is_indexed].tolist(), numbers, strict=True))

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._numbers)
