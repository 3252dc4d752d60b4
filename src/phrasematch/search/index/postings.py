"""tantivy's two indexes of every paragraph: its words for Boolean queries, its stems for BM25.

Both are made from the stored texts alone, so they can always be made again. Documents are only ever
appended, and a reader ignores those that the index's record does not count yet.
"""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import tantivy
from numpy.typing import NDArray
from tantivy import FieldType, Filter, Occur, Query

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime import atomic
from phrasematch.search.index.gist import STOP_WORDS, opening_positions, opening_text
from phrasematch.search.language.queries import words
from phrasematch.search.reading.documents import Document

Numbers = NDArray[np.intp]

FOLDER = "tantivy"
APPLICANT = "applicant"
# A document whose best paragraph is not among this many has no BM25.
MOST_HITS = 2000
WRITER_BYTES = 100_000_000

_STEMMER = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    .filter(Filter.remove_long(60))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.custom_stopword(sorted(STOP_WORDS)))
    .filter(Filter.stemmer("english"))
    .build()
)


def _schema(tokenizer: str) -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_integer_field("document", indexed=True, fast=True)
    builder.add_integer_field("paragraph", fast=True)
    builder.add_text_field("section", tokenizer_name="raw", index_option="basic")
    builder.add_text_field("text", tokenizer_name=tokenizer)
    return builder.build()


SCHEMAS = {"words": _schema("whitespace"), "stems": _schema("stems")}


def stems(text: str) -> list[str]:
    """As BM25 counts them, without the stop words."""
    return _STEMMER.analyze(text)


class Postings:
    """Of the first `count` documents."""

    def __init__(self, indexes: Mapping[str, tantivy.Index], count: int) -> None:
        self._words, self._stems = indexes["words"].searcher(), indexes["stems"].searcher()
        self._count = count
        self.rarity = lru_cache(100_000)(self._rarity)

    @classmethod
    def open(cls, folder: Path, count: int) -> "Postings":
        try:
            indexes = {name: _open_for_reading(folder / FOLDER / name) for name in SCHEMAS}
            postings = cls(indexes, count)
            if not postings._has_last_document():
                raise ValueError("it lacks documents")
        except (OSError, ValueError) as error:
            raise PhraseMatchError(
                f"{folder / FOLDER} is damaged ({first_line(error)}).",
                "Repeat any `index` command of this index, which makes it again.",
            ) from None
        return postings

    @classmethod
    def in_memory(cls, documents: Sequence[Document]) -> "Postings":
        indexes = {name: tantivy.Index(schema) for name, schema in SCHEMAS.items()}
        _append(indexes, documents, 0)
        return cls(indexes, len(documents))

    def _rarity(self, stem: str) -> float:
        """BM25's inverse frequency, among paragraphs."""
        frequency = self._stems.doc_freq("text", stem)
        return math.log(1 + (self._stems.num_docs - frequency + 0.5) / (frequency + 0.5))

    def bm25(
        self, weights: Mapping[tuple[str, ...], float], within: Numbers | None = None
    ) -> tuple[NDArray[np.float32], Numbers]:
        """Each document's best score for these phrases, and its paragraph. An opening is -1."""
        schema, clauses = SCHEMAS["stems"], []
        for phrase, weight in weights.items():
            if len(phrase) == 1:
                query = Query.term_query(schema, "text", phrase[0], "freq")
            else:
                query = Query.phrase_query(schema, "text", list(phrase))
            clauses.append((Occur.Should, Query.boost_query(query, weight)))
        query = Query.boolean_query(clauses)
        if within is not None:
            chosen = Query.term_set_query(schema, "document", within.tolist())
            query = query.and_must_match(Query.const_score_query(chosen, 0))
        hits = self._stems.search(query, MOST_HITS, count=False).hits
        addresses = [address for _, address in hits]
        documents, firsts = np.unique(
            _values(self._stems, "document", addresses), return_index=True
        )
        documents, firsts = documents[documents < self._count], firsts[documents < self._count]
        scores, paragraphs = np.zeros(self._count, np.float32), np.full(self._count, -1)
        scores[documents] = [hits[first][0] for first in firsts]
        paragraphs[documents] = _values(self._stems, "paragraph", addresses)[firsts]
        return scores, paragraphs

    def paragraphs(self, query: Query) -> tuple[Numbers, Numbers]:
        """The document and position of all whose words match. An applicant's position is -1."""
        total = self._words.search(query, 1).count  # type: ignore[attr-defined]
        addresses = [address for _, address in self._words.search(query, max(total, 1)).hits]
        documents = _values(self._words, "document", addresses)
        is_counted = documents < self._count
        return documents[is_counted], _values(self._words, "paragraph", addresses)[is_counted]

    def has_descriptions(self) -> bool:
        return self._words.doc_freq("section", "description") > 0

    def _has_last_document(self) -> bool:
        last = Query.term_query(SCHEMAS["stems"], "document", self._count - 1)
        return all(searcher.search(last, 1).hits for searcher in (self._words, self._stems))


def append_postings(folder: Path, documents: Iterable[Document], first: int) -> None:
    """Number them from `first`, in place of any that a killed command left. It needs the lock."""
    with _naming(folder / FOLDER):
        if first == 0:
            atomic.discard(folder / FOLDER)
        indexes = {}
        for name, schema in SCHEMAS.items():
            (folder / FOLDER / name).mkdir(parents=True, exist_ok=True)
            indexes[name] = tantivy.Index(schema, str(folder / FOLDER / name))
        _append(indexes, documents, first)
    for name in SCHEMAS:  # tantivy writes these for the owner alone
        index_folder = folder / FOLDER / name
        for file in index_folder.glob("*.json"):
            file.chmod(index_folder.stat().st_mode & 0o666)


def _append(
    indexes: Mapping[str, tantivy.Index], documents: Iterable[Document], first: int
) -> None:
    indexes["stems"].register_tokenizer("stems", _STEMMER)
    # With one thread, paragraphs keep their order, and so equal scores do.
    writers = {name: index.writer(WRITER_BYTES, 1) for name, index in indexes.items()}
    for name, writer in writers.items():
        uncounted = Query.range_query(SCHEMAS[name], "document", FieldType.Integer, first, 2**62)
        writer.delete_documents_by_query(uncounted)
    for number, document in enumerate(documents, first):
        opening = opening_positions(document)
        applicant = " ".join(words(document.applicant))
        writers["words"].add_document(_record(number, -1, APPLICANT, applicant))
        writers["stems"].add_document(_record(number, -1, "opening", opening_text(document)))
        for position, paragraph in enumerate(document.paragraphs):
            section, text = paragraph.section, paragraph.text
            writers["words"].add_document(_record(number, position, section, " ".join(words(text))))
            if position not in opening:
                writers["stems"].add_document(_record(number, position, section, text))
    for name, writer in writers.items():
        writer.commit()
        writer.wait_merging_threads()
        indexes[name].reload()


def _record(document: int, paragraph: int, section: str, text: str) -> tantivy.Document:
    record = tantivy.Document()
    record.add_integer("document", document)
    record.add_integer("paragraph", paragraph)
    record.add_text("section", section)
    record.add_text("text", text)
    return record


def _values(searcher: tantivy.Searcher, field: str, addresses: list[tantivy.DocAddress]) -> Numbers:
    return np.array(searcher.fast_field_values(field, addresses), np.intp)


def _open_for_reading(folder: Path) -> tantivy.Index:
    try:
        index = tantivy.Index.open(str(folder))
    except ValueError:
        # Even a reader writes a lock file, so a folder that is read-only is opened through links.
        links = Path(tempfile.mkdtemp())
        try:
            for file in folder.glob("[!.]*"):
                (links / file.name).symlink_to(file)
            index = tantivy.Index.open(str(links))
            index.config_reader("manual")
        finally:
            shutil.rmtree(links, ignore_errors=True)
        return index
    index.config_reader("manual")
    return index


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    """tantivy raises ValueError whatever went wrong, a full disk too."""
    try:
        yield
    except ValueError as error:
        raise PhraseMatchError(
            f"cannot write {folder} ({first_line(error)}).",
            "Check the disk's room and the folder's permissions, and repeat the command.",
        ) from None
