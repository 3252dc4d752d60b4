"""Adds phrases to an index. Resuming and adding are one thing: what is there already is skipped."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from phrasematch.data.candidates import read_candidates
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source
from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.model import folders
from phrasematch.model.backbones import load_pretrained
from phrasematch.model.embedder import Embedder
from phrasematch.model.hub import backbone_folder, pinned_folder
from phrasematch.model.storage import staged_weights
from phrasematch.runtime import atomic
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.guard import is_kept
from phrasematch.store.indexes import (
    INDEX_FORMAT,
    NO_ROWS,
    RECORD,
    RETRIEVER_RECORD,
    IndexFolder,
    IndexRecord,
)
from phrasematch.store.records import check_files, read_record

log = logging.getLogger(__name__)

RETRIEVER = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
# What a kill can cost.
PART_ROWS = 20_000


def read_phrases(given: object, reading: Reading) -> tuple[pd.DataFrame, str]:
    """The rows, and what to call them in a message."""
    if isinstance(given, pd.Series):
        given = given.to_frame("target").assign(id=given.index)
    elif isinstance(given, Iterable) and not isinstance(
        given, str | bytes | Mapping | pd.DataFrame
    ):
        given = pd.DataFrame({"target": pd.Series(list(given), dtype=object)})
    source = Source.of(given, reading)
    return read_candidates(source), str(source)


def add_phrases(
    index: IndexFolder,
    rows: pd.DataFrame,
    origin: str,
    hardware: Hardware,
    retriever: str | None = None,
    overwrite: bool = False,
) -> None:
    request = digest(overwrite, retriever, *rows.to_numpy().ravel())
    with index.lock():
        with suppress(PhraseMatchError):  # there is no index, or its record is damaged
            overwrite &= index.record().unfinished != request  # it has discarded once already

        def same() -> bool:
            return retriever in (None, index.record().retriever)

        exists = is_kept(index.folder / RECORD, "an index", same, overwrite)
        known = index.rows(index.record()) if exists else NO_ROWS
        new = _new_rows(rows, known, origin)  # before anything is replaced
        if not exists:
            _create(index, retriever or RETRIEVER, request)
        if len(new) < len(rows):
            log.info("%s rows are in the index already.", f"{len(rows) - len(new):,}")
        embed = load_retriever(index)
        numbers = dict(zip(map(canonical, known["target"]), known["phrase"].tolist(), strict=True))
        for start in range(0, len(new), PART_ROWS):
            part = new[start : start + PART_ROWS]
            texts = list(map(canonical, part["target"]))
            unseen = [text for text in dict.fromkeys(texts) if text not in numbers]
            numbers |= {text: at for at, text in enumerate(unseen, len(numbers))}
            with hardware.autocast():
                vectors = embed(unseen, hardware)
            part = part.assign(phrase=[numbers[text] for text in texts])
            index.append(part, vectors, request if start + PART_ROWS < len(new) else "")
            log.info("Indexed %s of %s new rows.", f"{start + len(part):,}", f"{len(new):,}")
    log.info("%s holds %s rows.", index.folder.name, f"{len(known) + len(new):,}")


def load_retriever(index: IndexFolder) -> Embedder:
    record = read_record(index.retriever / RETRIEVER_RECORD, INDEX_FORMAT)
    with folders.loading(index.retriever, "index again with --overwrite"):
        check_files(index.retriever, record)
        return Embedder.load(index.retriever, record["specials"])


def _create(index: IndexFolder, name: str, request: str) -> None:
    """With its own copy of the retriever, so that later phrases and queries meet the same one."""
    source = pinned_folder(name, REVISION) if name == RETRIEVER else backbone_folder(name)
    embedder = Embedder(*load_pretrained(source))
    atomic.sweep(index.folder)
    with atomic.staged(index.folder) as folder:
        draft, record = IndexFolder(folder), {"specials": embedder.specials._asdict()}
        with staged_weights(draft.retriever, RETRIEVER_RECORD, INDEX_FORMAT, record) as weights:
            embedder.save(weights)
        draft.write_record(IndexRecord(name, 0, {}, request))


def _new_rows(rows: pd.DataFrame, known: pd.DataFrame, origin: str) -> pd.DataFrame:
    """With their ids. Rows that bring none are numbered from 0, or else after the index's."""
    numbered = "id" not in rows
    if numbered:
        rows = rows.assign(id=np.arange(len(rows)).astype(str))
    texts, ids = rows["target"].map(canonical).to_numpy(), rows["id"].tolist()
    earlier = dict(zip(known["id"].tolist(), map(canonical, known["target"]), strict=True))
    held, wanted = dict(earlier), []
    for at, (name, text) in enumerate(zip(ids, texts, strict=True)):
        if name not in held and name.strip():
            held[name] = text
            wanted.append(at)
        elif held.get(name) != text:
            if numbered:  # another list than the one that was numbered from 0
                present = set(earlier.values())
                fresh = rows[~pd.Index(texts).duplicated() & [t not in present for t in texts]]
                first = 1 + max(int(name) for name in earlier if name.isdecimal())
                return fresh.assign(id=[str(first + step) for step in range(len(fresh))])
            place = f"{origin}, {rows.index.name} {rows.index[at]}"
            if not name.strip():
                raise PhraseMatchError(f"{place}: the id is empty. Fill it in or remove the row.")
            raise PhraseMatchError(
                f"{place}: the id {quoted(name)} belongs to {quoted(held[name])}. Give each phrase "
                "its own id" + ", or start anew with --overwrite" * (name in earlier) + "."
            )
    return rows.iloc[wanted]
