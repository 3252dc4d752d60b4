"""Adds phrases or documents to an index: first all their rows, then their vectors in parts.

The rows fix the ids, and tell any later command which vectors are still to be made.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from phrasematch.config import Config
from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.search.index import migrations
from phrasematch.search.index.files import NO_ROWS, IndexRecord, StoredIndex
from phrasematch.search.index.ids import new_rows, shown_rows
from phrasematch.search.index.places import new_documents
from phrasematch.search.index.retriever import STOCK, TUNED
from phrasematch.search.index.retriever_files import checked_record, load_retriever, store_retriever

log = logging.getLogger(__name__)

# The tuned retriever has learnt phrases alone, so longer texts than this get the stock one.
PHRASE_WORDS = 8
# What a kill can cost: about 20,000 phrases, or 500 abstracts.
PART_LETTERS = 400_000

Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Addition:
    """What one `index` command asks for."""

    rows: pd.DataFrame
    origin: str
    """What to call the rows in a message."""
    machine: Config
    retriever: str | None = None
    overwrite: bool = False

    @cached_property
    def request(self) -> str:
        return digest(self.overwrite, self.retriever, *self.rows.to_numpy().ravel())

    @property
    def has_documents(self) -> bool:
        return "target" not in self.rows


def add(index: StoredIndex, addition: Addition) -> None:
    place = index.place

    def has_same_retriever() -> bool:
        return addition.retriever in (None, index.record().retriever)

    with index.lock():
        is_kept = place.is_kept(has_same_retriever, addition.overwrite)
        if is_kept or _was_begun_by(index, addition):
            _extend(index, addition)
        elif not place.holds_work():
            rows, tables = _new_content(addition, NO_ROWS, {})
            with _undone_on_failure(index, place.delete):
                with place.staged() as folder:
                    _create(StoredIndex(folder), addition, rows, tables)
                _embed(index, addition)
        else:
            _replace(index, addition)
        log.info("%s holds %s.", index.folder.name, _size(index))


def _replace(index: StoredIndex, addition: Addition) -> None:
    """The old index stays in use until the new one is whole."""
    rows, tables = _new_content(addition, NO_ROWS, {})
    with index.place.replacing(addition.request) as folder:
        draft = StoredIndex(folder)
        is_resumed = _is_sound(draft)
        undo = draft.sweep if is_resumed else partial(atomic.discard, folder)
        with _undone_on_failure(draft, undo):
            if not is_resumed:
                _create(draft, addition, rows, tables)
            draft.sweep()
            _embed(draft, addition)


def _extend(index: StoredIndex, addition: Addition) -> None:
    record = index.record()
    migrations.check_index_addition(index.folder.name, asdict(record), addition.rows)
    known = index.rows(record)
    if record.has_documents != addition.has_documents:
        held = "documents" if record.has_documents else "phrases"
        raise PhraseMatchError(
            f"{index.folder.name} is an index of {held}, and {addition.origin} has none.",
            "Choose another --name, or replace it with --overwrite.",
        )
    rows, tables = _new_content(addition, known, index.tables(record))
    earlier_record = index.place.record.read_bytes()

    def restore() -> None:
        index.sweep()  # first, as the disk may be full
        atomic.write_bytes(index.place.record, earlier_record)
        index.sweep()

    with _undone_on_failure(index, restore):
        index.sweep()
        if len(tables["documents"] if addition.has_documents else rows):
            index.append_rows(record, rows, tables, addition.request)
        _embed(index, addition)


def _new_content(
    addition: Addition, known: pd.DataFrame, known_tables: Tables
) -> tuple[pd.DataFrame, Tables]:
    if addition.has_documents:
        return new_documents(addition.rows, known, known_tables, addition.origin)
    rows = new_rows(addition.rows, known, addition.origin)
    if repeated := len(addition.rows) - len(rows):
        log.info("%s rows are in the index already.", f"{repeated:,}")
    return rows, {}


def _create(index: StoredIndex, addition: Addition, rows: pd.DataFrame, tables: Tables) -> None:
    record = IndexRecord(addition.retriever or _suited_retriever(addition), {})
    store_retriever(record.retriever, index.retriever(record))
    index.append_rows(record, rows, tables, addition.request)


def _suited_retriever(addition: Addition) -> str:
    if addition.has_documents:
        return STOCK
    spaces = addition.rows["target"].str.count(" ")
    return TUNED if spaces.median() < PHRASE_WORDS else STOCK


def _embed(index: StoredIndex, addition: Addition) -> None:
    """Make the vectors that the index lacks, whichever command stored their rows."""
    record = index.record()
    rows, retriever = index.rows(record), load_retriever(index.retriever(record), addition.machine)
    embedded = np.setdiff1d(index.owners(record), index.truncated(record, rows, retriever.is_long))
    wanted = rows[~rows["phrase"].isin(embedded)].drop_duplicates("phrase")
    part_numbers = wanted["target"].str.len().cumsum() // PART_LETTERS
    done = 0
    for _, part in wanted.groupby(part_numbers):
        texts = list(map(canonical, part["target"]))
        if record.has_documents:  # a passage needs none for its parts, as its terms have their own
            vectors, counts = retriever.whole(texts), [1] * len(texts)
        else:
            vectors, counts = retriever.documents(texts)
        done += len(part)
        unfinished = addition.request if done < len(wanted) else ""
        index.append_vectors(vectors, np.repeat(part["phrase"].to_numpy(), counts), unfinished)
        kind = "terms, words and passages" if record.has_documents else "phrases"
        log.info("Indexed %s of %s new %s.", f"{done:,}", f"{len(wanted):,}", kind)
    if not done and record.unfinished:
        index.write_record(replace(record, unfinished=""))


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
        index.rows(record)
        checked_record(index.retriever(record))
    except PhraseMatchError:
        return False
    return True


def _size(index: StoredIndex) -> str:
    record = index.record()
    if record.has_documents:
        return f"{len(index.table(record, 'documents')):,} documents"
    return f"{len(shown_rows(index.rows(record))):,} rows"
