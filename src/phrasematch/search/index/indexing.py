"""Adds phrases or documents to an index: first all their rows, then their vectors in parts.

The rows fix the ids, and tell any later command which vectors are still to be made.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.config import Config
from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.search.index import migrations
from phrasematch.search.index.files import NO_ROWS, IndexRecord, StoredIndex
from phrasematch.search.index.gist import opening_text
from phrasematch.search.index.ids import new_rows, shown_rows
from phrasematch.search.index.passages import TextEncoder, Vectors
from phrasematch.search.index.postings import Postings, append_postings
from phrasematch.search.index.retriever import STOCK, TUNED
from phrasematch.search.index.retriever_files import checked_record, load_retriever, store_retriever
from phrasematch.search.index.shelf import DocumentsById
from phrasematch.search.reading.documents import Document
from phrasematch.search.reading.joining import join

log = logging.getLogger(__name__)

# The tuned retriever has learnt phrases alone, so longer texts than this get the stock one.
PHRASE_WORDS = 8
# What a kill can cost: about 20,000 phrases, or ten seconds of a core for documents.
PART_LETTERS = 400_000
PART_DOCUMENTS = 1000

Content = pd.DataFrame | list[Document]
"""Phrases, or documents."""
Progress = Callable[[int, int], None]
"""It is told how many of how many are embedded."""


@dataclass(frozen=True)
class Addition:
    """What one `index` command asks for."""

    content: Content
    origin: str
    """What to call the content in a message."""
    machine: Config
    retriever: str | None = None
    overwrite: bool = False
    progress: Progress | None = None

    @cached_property
    def request(self) -> str:
        if isinstance(self.content, pd.DataFrame):
            return digest(self.overwrite, self.retriever, *self.content.to_numpy().ravel())
        texts = (digest(document.to_json()) for document in self.content)
        return digest(self.overwrite, self.retriever, *texts)

    @property
    def has_documents(self) -> bool:
        return not isinstance(self.content, pd.DataFrame)


def add(index: StoredIndex, addition: Addition) -> None:
    place = index.place

    def has_same_retriever() -> bool:
        return addition.retriever in (None, index.record().retriever)

    with index.lock():
        is_kept = place.is_kept(has_same_retriever, addition.overwrite)
        if is_kept or _was_begun_by(index, addition):
            _extend(index, addition)
        elif not place.holds_work():
            content = _first_content(addition)
            with _undone_on_failure(index, place.delete):
                with place.staged() as folder:
                    _create(StoredIndex(folder), addition, content)
                _embed(index, addition)
        else:
            _replace(index, addition, _first_content(addition))
        log.info("%s holds %s.", index.folder.name, _size(index))


def _replace(
    index: StoredIndex, addition: Addition, content: Content, retriever_folder: Path | None = None
) -> None:
    """The old index stays in use until the new one is whole."""
    with index.place.replacing(addition.request) as folder:
        draft = StoredIndex(folder)
        is_resumed = _is_sound(draft)
        undo = draft.sweep if is_resumed else partial(atomic.discard, folder)
        with _undone_on_failure(draft, undo):
            if not is_resumed:
                _create(draft, addition, content, retriever_folder)
            draft.sweep()
            _embed(draft, addition)


def _extend(index: StoredIndex, addition: Addition) -> None:
    record = index.record()
    if record.has_documents != addition.has_documents:
        held = "documents" if record.has_documents else "phrases"
        raise PhraseMatchError(
            f"{index.folder.name} is an index of {held}, and {addition.origin} has none.",
            "Choose another --name, or replace it with --overwrite.",
        )
    content: Content
    if isinstance(addition.content, pd.DataFrame):
        migrations.check_index_addition(index.folder.name, asdict(record), addition.content)
        content, count = _new_rows(addition.content, index.rows(record), addition.origin), 0
    else:
        catalogue, stored = index.documents(record)
        content = _new_documents(addition.content, DocumentsById(catalogue["id"].tolist(), stored))
        count = len(stored)
        if record.has_old_documents:
            _upgrade(index, addition, [*stored, *content])
            return
        _mend_postings(index, stored)
    earlier_record = index.place.record.read_bytes()

    def restore() -> None:
        index.sweep()  # first, as the disk may be full
        atomic.write_bytes(index.place.record, earlier_record)
        index.sweep()

    with _undone_on_failure(index, restore):
        index.sweep()
        if len(content):
            _append(index, record, content, count, addition.request)
        _embed(index, addition)


def _upgrade(index: StoredIndex, addition: Addition, documents: list[Document]) -> None:
    """Documents of format 3 are stored anew. A user's retriever may exist only in the index."""
    record = index.record()
    log.info("%s has an older format, so its documents are indexed again.", index.folder.name)
    kept_retriever = None if record.retriever in (STOCK, TUNED) else index.retriever(record)
    _replace(index, replace(addition, retriever=record.retriever), documents, kept_retriever)


def _mend_postings(index: StoredIndex, documents: Sequence[Document]) -> None:
    try:
        Postings.open(index.folder, len(documents))
    except PhraseMatchError:
        log.warning("the words of %s are damaged, and are indexed again.", index.folder.name)
        append_postings(index.folder, documents, 0)


def _first_content(addition: Addition) -> Content:
    if isinstance(addition.content, pd.DataFrame):
        return _new_rows(addition.content, NO_ROWS, addition.origin)
    return _new_documents(addition.content, {})


def _new_rows(rows: pd.DataFrame, known: pd.DataFrame, origin: str) -> pd.DataFrame:
    new = new_rows(rows, known, origin)
    if repeated := len(rows) - len(new):
        log.info("%s rows are in the index already.", f"{repeated:,}")
    return new


def _new_documents(documents: list[Document], stored: Mapping[str, Document]) -> list[Document]:
    joined = join(stored, documents)
    if stored:
        log.info("%s", joined.summary)
    for change in joined.changes:
        log.info("%s", change)
    return [*joined.updated, *joined.added]


def _create(
    index: StoredIndex, addition: Addition, content: Content, retriever_folder: Path | None = None
) -> None:
    record = IndexRecord(addition.retriever or _suited_retriever(content), {})
    if retriever_folder:
        atomic.discard(index.retriever(record))
        atomic.copy(retriever_folder, index.retriever(record))
    else:
        store_retriever(record.retriever, index.retriever(record), addition.has_documents)
    _append(index, record, content, 0, addition.request)


def _append(
    index: StoredIndex, record: IndexRecord, content: Content, first: int, request: str
) -> None:
    if isinstance(content, pd.DataFrame):
        index.append_rows(record, content, request)
    else:
        index.append_documents(record, content, first, request)


def _suited_retriever(content: Content) -> str:
    if not isinstance(content, pd.DataFrame):
        return STOCK
    spaces = content["target"].str.count(" ")
    return TUNED if spaces.median() < PHRASE_WORDS else STOCK


def _embed(index: StoredIndex, addition: Addition) -> None:
    """Make the vectors that the index lacks, whichever command stored their rows."""
    record = index.record()
    retriever = load_retriever(index.retriever(record), addition.machine)
    kind = "documents" if record.has_documents else "phrases"
    parts = _document_parts if record.has_documents else _phrase_parts
    for vectors, phrases, done, total in parts(index, retriever):
        index.append_vectors(vectors, phrases, addition.request if done < total else "")
        log.info("Indexed %s of %s new %s.", f"{done:,}", f"{total:,}", kind)
        if addition.progress:
            addition.progress(done, total)
    if (record := index.record()).unfinished:
        index.write_record(replace(record, unfinished=""))


class _Part(NamedTuple):
    vectors: Vectors
    phrases: NDArray[np.int64] | None
    done: int
    total: int


def _phrase_parts(index: StoredIndex, retriever: TextEncoder) -> Iterator[_Part]:
    record = index.record()
    rows = index.rows(record)
    embedded = np.setdiff1d(index.owners(record), index.truncated(record, rows, retriever.is_long))
    wanted = rows[~rows["phrase"].isin(embedded)].drop_duplicates("phrase")
    part_numbers = wanted["target"].str.len().cumsum() // PART_LETTERS
    done = 0
    for _, part in wanted.groupby(part_numbers):
        vectors, counts = retriever.documents(list(map(canonical, part["target"])))
        done += len(part)
        yield _Part(vectors, np.repeat(part["phrase"].to_numpy(), counts), done, len(wanted))


def _document_parts(index: StoredIndex, retriever: TextEncoder) -> Iterator[_Part]:
    """An opening is embedded once, so a corrected date or a family's copy costs nothing."""
    record = index.record()
    catalogue, documents = index.documents(record)
    openings, stored = catalogue["opening"].tolist(), list(chain(*index.vectors(record)))
    known: dict[str, NDArray[Any]] = dict(zip(openings, stored, strict=False))
    known[""] = np.zeros_like(retriever.question("a"))  # for another language
    first, count = len(stored), len(openings)
    for start in range(first, count, PART_DOCUMENTS):
        numbers = range(start, min(start + PART_DOCUMENTS, count))
        new = {openings[number]: number for number in numbers if openings[number] not in known}
        if new:
            texts = [opening_text(documents[number]) for number in new.values()]
            known.update(zip(new, retriever.openings(texts).astype(np.float16), strict=True))
        vectors = np.stack([known[openings[number]] for number in numbers])
        yield _Part(vectors, None, numbers.stop - first, count - first)


@contextmanager
def _undone_on_failure(index: StoredIndex, undo: Callable[[], None]) -> Iterator[None]:
    """A command that fails before its first vectors changes nothing. A later one keeps them."""
    parts_before = _vector_parts(index)
    try:
        yield
    except Exception:
        with suppress(OSError, PhraseMatchError):  # the first error is the one to report
            if _vector_parts(index) > parts_before:
                index.sweep()
            else:
                undo()
        raise


def _vector_parts(index: StoredIndex) -> int:
    try:
        return len(index.record().parts(".npy"))
    except PhraseMatchError:  # there is no record yet
        return 0


def _was_begun_by(index: StoredIndex, addition: Addition) -> bool:
    """Then --overwrite has nothing to replace, and resumes."""
    try:
        return index.record().unfinished == addition.request and _is_sound(index)
    except PhraseMatchError:  # there is no index, or its record is damaged
        return False


def _is_sound(index: StoredIndex) -> bool:
    try:
        record = index.record()
        index.check(record)
        checked_record(index.retriever(record))
    except PhraseMatchError:
        return False
    return True


def _size(index: StoredIndex) -> str:
    record = index.record()
    if record.has_documents:
        return f"{index.table(record, 'catalogue')['id'].nunique():,} documents"
    return f"{len(shown_rows(index.rows(record))):,} rows"
