"""Adds phrases or documents to an index: first all their rows, then their vectors in parts.

The rows fix the ids, and tell any later command which vectors are still to be made.
"""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from phrasematch.config import Config
from phrasematch.data.candidates import read_candidates
from phrasematch.data.reading import DOCUMENT_ROLES, Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import canonical, digest
from phrasematch.errors import MissingColumnError, PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.runtime.hardware import Hardware, set_up
from phrasematch.search.index import migrations
from phrasematch.search.index.files import NO_ROWS, IndexRecord, StoredIndex
from phrasematch.search.index.ids import new_rows, shown_rows
from phrasematch.search.index.places import new_documents
from phrasematch.search.index.retriever import STOCK, Retriever
from phrasematch.search.reading.exports import SAMPLE, export_columns, read_export, read_folder
from phrasematch.store.guard import is_kept
from phrasematch.store.indexes import RECORD

log = logging.getLogger(__name__)

TUNED = "pretrained"
# The tuned retriever has learnt phrases alone, so longer texts than this get the stock one.
PHRASE_WORDS = 8
# What a kill can cost: about 20,000 phrases, or 500 abstracts.
PART_LETTERS = 400_000


def add(
    index: StoredIndex,
    given: object,
    reading: Reading,
    asked: Config,
    retriever: str | None = None,
    overwrite: bool = False,
) -> None:
    rows, origin = read_rows(given, reading)
    hardware = set_up(asked.device, asked.precision, asked.threads)
    add_rows(index, rows, origin, hardware, retriever, overwrite)


def read_rows(given: object, reading: Reading) -> tuple[pd.DataFrame, str]:
    """Phrases, which have the column target, or documents. And what to call them in a message."""
    if isinstance(given, pd.Series):
        given = given.to_frame("target").assign(id=given.index)
    elif isinstance(given, Iterable) and not isinstance(given, TableLike | bytes | Mapping):
        given = pd.DataFrame({"target": pd.Series(list(given), dtype=object)})
    if isinstance(given, str) and given == "sample" and not Path(given).exists():
        given = SAMPLE
    source = Source.of(given, reading)
    if source.path and source.path.is_dir():
        return read_folder(source), str(source)
    if reading.names.keys() & set(DOCUMENT_ROLES):
        return read_export(source, export_columns(source) or reading.names), str(source)
    try:
        return read_candidates(source), str(source)
    except PhraseMatchError as error:
        columns = None
        with suppress(PhraseMatchError):  # the first error is the one to report
            columns = export_columns(source)
        if columns:
            return read_export(source, columns), str(source)
        if isinstance(error, MissingColumnError):
            advice = (
                "For documents, give --columns id=A,title=B,abstract=C,claims=D, or some of them."
            )
            raise MissingColumnError(f"{error} {advice}") from None
        raise


def add_rows(
    index: StoredIndex,
    rows: pd.DataFrame,
    origin: str,
    hardware: Hardware,
    retriever: str | None = None,
    overwrite: bool = False,
) -> None:
    request = digest(overwrite, retriever, *rows.to_numpy().ravel())
    with index.lock():
        atomic.sweep(index.folder)
        target, exists = _destination(index, request, retriever, overwrite)
        if exists:
            migrations.check_index_addition(index.folder.name, asdict(target.record()), rows)
        known = target.rows(target.record()) if exists else NO_ROWS
        stored = target.tables(target.record()) if exists else {}
        if exists and bool(stored) == ("target" in rows):
            held = "documents" if stored else "phrases"
            raise PhraseMatchError(
                f"{index.folder.name} is an index of {held}, and {origin} has none. Choose another "
                "--name, or replace it with --overwrite."
            )
        if "target" in rows:
            new, tables = new_rows(rows, known, origin), dict[str, pd.DataFrame]()
            if len(new) < len(rows):
                log.info("%s rows are in the index already.", f"{len(rows) - len(new):,}")
            total = f"{len(shown_rows(pd.concat([known, new], ignore_index=True))):,} rows"
        else:
            new, tables = new_documents(rows, known, stored, origin)
            total = f"{len(stored.get('documents', ())) + len(tables['documents']):,} documents"
        before = (target.folder / RECORD).read_text("utf-8") if exists else None
        try:
            if exists:
                target.sweep()
                if len(tables.get("documents", new)):
                    target.append_rows(new, tables, request)
            else:
                _create(target, retriever or _suited(rows), new, tables, request)
            _embed(target, hardware, request)
        except Exception:
            _undo(target, before)
            raise
        if target != index:
            index.adopt(target)
    log.info("%s holds %s.", index.folder.name, total)


def _destination(
    index: StoredIndex, request: str, retriever: str | None, overwrite: bool
) -> tuple[StoredIndex, bool]:
    """The folder to write to, and whether it holds an index to go on with."""
    record = IndexRecord("", {})
    with suppress(PhraseMatchError):  # there is no index, or its record is damaged
        record = index.record()
    if overwrite and record.unfinished == request and _is_sound(index):
        return index, True  # this very request began it

    def same() -> bool:
        return retriever in (None, index.record().retriever)

    if is_kept(index.folder / RECORD, "an index", same, overwrite):
        return index, True
    if not (index.folder / RECORD).exists():
        return index, False
    # The old index stays in use until its replacement is whole.
    draft = StoredIndex(index.folder / digest(request, record.folder))
    return draft, _is_sound(draft)


def _is_sound(index: StoredIndex) -> bool:
    try:
        index.rows(index.record())
        Retriever.load(index.retriever(index.record()))
    except PhraseMatchError:
        return False
    return True


def _suited(rows: pd.DataFrame) -> str:
    are_phrases = "target" in rows and rows["target"].str.count(" ").median() < PHRASE_WORDS
    return TUNED if are_phrases else STOCK


def _create(
    index: StoredIndex, name: str, rows: pd.DataFrame, tables: dict[str, pd.DataFrame], request: str
) -> None:
    """With its own copy of the retriever, so that later phrases and queries meet the same one."""
    shipped = {STOCK: Retriever.stock, TUNED: Retriever.tuned}
    retriever = shipped[name]() if name in shipped else Retriever.pretrained(name)
    with atomic.staged(index.folder) as folder:
        draft, record = StoredIndex(folder), IndexRecord(name, {})
        retriever.save(draft.retriever(record))
        draft.write_record(record)
        draft.append_rows(rows, tables, request)


def _embed(index: StoredIndex, hardware: Hardware, request: str) -> None:
    """Make the vectors that the index lacks, whichever command stored their rows."""
    record = index.record()
    rows, retriever = index.rows(record), Retriever.load(index.retriever(record))
    retriever.hardware = hardware
    embedded = np.setdiff1d(index.owners(record), index.truncated(record, rows, retriever.is_long))
    wanted, done = rows[~rows["phrase"].isin(embedded)].drop_duplicates("phrase"), 0
    for _, part in wanted.groupby(wanted["target"].str.len().cumsum() // PART_LETTERS):
        texts = list(map(canonical, part["target"]))
        if record.has_documents:  # a passage needs none for its parts, as its terms have their own
            vectors, counts = retriever.whole(texts), [1] * len(texts)
        else:
            vectors, counts = retriever.documents(texts)
        done += len(part)
        unfinished = request if done < len(wanted) else ""
        index.append_vectors(vectors, np.repeat(part["phrase"].to_numpy(), counts), unfinished)
        kind = "terms, words and passages" if record.has_documents else "phrases"
        log.info("Indexed %s of %s new %s.", f"{done:,}", f"{len(wanted):,}", kind)
    if not done and record.unfinished:
        index.write_record(replace(record, unfinished=""))


def _undo(index: StoredIndex, before: str | None) -> None:
    """A command that fails before its first vectors changes nothing. A later one keeps them."""
    with suppress(OSError, PhraseMatchError):  # the first error is the one to report
        earlier = json.loads(before)["files"] if before else {}
        if set(index.record().parts(".npy")) <= set(earlier):
            if before is None:
                atomic.discard(index.folder)
                return
            index.sweep()  # first, as the disk may be full
            atomic.write_text(index.folder / RECORD, before)
        index.sweep()
