"""Finds an anchor's matches among phrases or documents: vectors retrieve, and a model judges."""

import logging
from collections.abc import Iterable, Sequence
from datetime import date as Day
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.config import Config, validated
from phrasematch.data.candidates import read_queries
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.errors import PhraseMatchError, check_count, quoted, validated_as
from phrasematch.runtime.console import console
from phrasematch.runtime.cores import Device, Precision
from phrasematch.search.charts.cells import ChartedDocument, Judges, chart_cells
from phrasematch.search.charts.choosing import best_documents, best_pair
from phrasematch.search.charts.writing import chart_output, write_chart
from phrasematch.search.index import indexing, ranking
from phrasematch.search.index.claim_sources import claim_text
from phrasematch.search.index.collection import Collection
from phrasematch.search.index.files import StoredIndex
from phrasematch.search.index.filters import Filters
from phrasematch.search.index.phrases import PhraseList
from phrasematch.search.index.results import DocumentSearch, result_table
from phrasematch.search.index.retriever_files import load_retriever
from phrasematch.search.index.synonyms import list_synonyms
from phrasematch.search.language.claims import claim_of_lines, read_claim
from phrasematch.search.language.queries import looks_like_query
from phrasematch.search.reading.numbers import looks_like_number
from phrasematch.search.reading.sources import read_content
from phrasematch.search.review.review import Review
from phrasematch.search.scoring import PairScorer, lazy_scorer

log = logging.getLogger(__name__)

# On a held-out fold, more candidates brought more false finds than true ones.
CANDIDATES = 30
TOP = 10


class Index:
    """Phrases or documents, with their vectors. Make one with `Index.build` or `Index.load`."""

    def __init__(
        self, stored: StoredIndex, model: str | Path | PairScorer | None, machine: Config
    ) -> None:
        self._stored, self._machine, self._embedding_device = stored, machine, machine.device
        self._scorer = lazy_scorer(model, stored.record().has_documents, machine)
        self._content = self._read()

    def _read(self) -> Collection | PhraseList:
        stored, record = self._stored, self._stored.record()
        # So that a query finds the same candidates on every machine.
        on_cpu = self._machine.model_copy(update={"device": "cpu", "precision": "fp32"})
        retriever = load_retriever(stored.retriever(record), on_cpu)
        name = stored.folder.name
        if record.unfinished:
            log.warning("%s is only partly indexed. Repeat its `index` command to finish.", name)
        if record.has_documents:
            return Collection(stored, record, retriever)
        rows = stored.rows(record)
        truncated = [] if record.unfinished else stored.truncated(record, rows, retriever.is_long)
        if truncated:
            log.warning(
                f"{name} has {len(truncated):,} long text(s) of which only the opening can be "
                "found. Repeat its `index` command, or add any phrase, to embed the rest."
            )
        return PhraseList(rows, stored.vectors(record), stored.owners(record), retriever)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def folder(self) -> Path:
        return self._stored.folder

    @property
    def collection(self) -> Collection:
        return self._documents("this needs")

    @classmethod
    @console()
    def build(
        cls,
        phrases: TableLike | Iterable[str] | Iterable[Path],
        name: str,
        *,
        retriever: str | Path | None = None,
        overwrite: bool = False,
        device: Device = "auto",
        precision: Precision = "auto",
        threads: int = 0,
        progress: indexing.Progress | None = None,
        **reading: Any,
    ) -> "Index":
        """Make `indexes/NAME`, or add to it what it lacks, as `phrasematch index` does.

        `phrases` is a table, a text file or a list. A Series keeps its index as the ids. A patent
        export, a patent's file, a folder, or a list of their Paths makes an index of documents.
        `progress` is told how many of how many are embedded.
        """
        machine = validated({"device": device, "precision": precision, "threads": threads})
        stored = StoredIndex.named(name)
        content, origin = read_content(phrases, validated_as(Reading, reading, "Index.build"))
        retriever_name = str(retriever) if retriever else None
        addition = indexing.Addition(content, origin, machine, retriever_name, overwrite, progress)
        indexing.add(stored, addition)
        index = cls.load(stored.folder, threads=threads)
        index._embedding_device = machine.device
        return index

    @classmethod
    def load(
        cls,
        name: str | Path,
        *,
        model: str | Path | PairScorer | None = None,
        device: Device = "auto",
        precision: Precision = "fp32",
        threads: int = 0,
    ) -> "Index":
        """By its name in `indexes/`, or its folder. `model` reranks, and loads on first use."""
        machine = validated({"device": device, "precision": precision, "threads": threads})
        return cls(StoredIndex.find(name), model, machine)

    def __len__(self) -> int:
        if isinstance(self._content, PhraseList):
            return len(self._content.rows)
        return int(self._content.is_indexed.sum())

    @console()
    def add(
        self,
        phrases: TableLike | Iterable[str] | Iterable[Path],
        *,
        progress: indexing.Progress | None = None,
        **reading: Any,
    ) -> None:
        """Store more phrases or documents. Only those that are new are embedded."""
        content, origin = read_content(phrases, validated_as(Reading, reading, "Index.add"))
        as_built = {"precision": "auto", "device": self._embedding_device}
        machine = self._machine.model_copy(update=as_built)
        indexing.add(self._stored, indexing.Addition(content, origin, machine, progress=progress))
        self._content = self._read()
        vars(self).pop("review", None)  # it knows only the earlier documents

    def search(
        self,
        anchor: str | Sequence[str] | pd.DataFrame | None = None,
        context: str | None = None,
        *,
        top: int | None = None,
        candidates: int = CANDIDATES,
        independent: bool = True,
        relations: bool = False,
        like: str | Iterable[str] | None = None,
        families: bool = True,
        where: str | None = None,
        before: str | Day | None = None,
        after: str | Day | None = None,
        date: str = "publication",
        cpc: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """The `top` rows, by default ten, the best first: anchor, context, rank, id, target, score.

        `anchor` may be a DataFrame of anchors, with or without contexts. Each of its rows gets its
        results, and its `id`, if there is one, as `query_id`. The model reranks the `candidates`
        phrases whose vectors are nearest, or `top` of them if that is more.

        Among documents, `anchor` may be a list, all of which a document must answer. `target` is
        then the matching wording, and its sentence and more follow. `like` names documents to find
        the likes of. `where` is a Boolean query, and filters as those after it do. Given alone, it
        lists all of its matches, and `attrs["count"]` counts them with their families' members.
        """
        filters, shown = Filters(where, before, after, date, cpc), TOP if top is None else top
        check_count("top", shown)
        check_count("candidates", candidates)
        if anchor is None and like is None and where is None:
            raise PhraseMatchError(
                "there is nothing to search for.", "Give --anchor, --input, --where or --like."
            )
        anchors = pd.DataFrame() if anchor is None else _anchors(anchor, context)
        is_table, scorer = isinstance(anchor, pd.DataFrame), self._scorer
        is_plain = (is_table or len(anchors) == 1) and like is None and not filters.stated()
        if isinstance(self._content, PhraseList) and is_plain:
            return self._content.search(scorer, anchors, shown, candidates, independent, relations)

        collection = self._documents("several anchors at once, --like and the filters need")
        search = DocumentSearch(collection, scorer, collection.allowed(filters), families)
        if anchor is None and like is None:
            table = result_table(search.listing(str(where), top), scorer, False, relations)
            table.attrs["count"] = len(search.allowed)
            return table
        alike = [] if like is None else collection.named(_listed(like))
        if is_table:
            rows = []
            for query in anchors.to_dict("records"):
                found = search.for_anchors(
                    [query["anchor"]], query["context"], alike, shown, candidates
                )
                rows += [row | {"query_id": query.get("id")} for row in found]
        else:
            texts = [] if anchor is None else list(map(_checked_anchor, anchors["anchor"]))
            judged_in = anchors["context"].iloc[0] if texts else ""
            rows = search.for_anchors(texts, judged_in, alike, shown, candidates)
        return result_table(rows, scorer, "id" in anchors, relations)

    def synonyms(
        self,
        anchor: str,
        context: str | None = None,
        *,
        top: int = TOP,
        where: str | None = None,
        before: str | Day | None = None,
        after: str | Day | None = None,
        date: str = "publication",
        cpc: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """The documents' wordings for the anchor, each with its count and an example.

        The matches come first, and `is_match` tells them from the wordings that are only related.
        `attrs["queries"]` has the matches as a Boolean query for each patent database.
        """
        check_count("top", top)
        collection = self._documents("`synonyms` needs")
        [query] = _anchors([anchor], context).to_dict("records")
        allowed = collection.allowed(Filters(where, before, after, date, cpc))
        return list_synonyms(
            collection, self._scorer, query["anchor"], query["context"], allowed, top
        )

    def chart(
        self,
        claim: str | Path,
        context: str | None = None,
        *,
        number: int | None = None,
        split: bool = False,
        documents: str | Iterable[str] | None = None,
        top: int = 5,
        where: str | None = None,
        before: str | Day | None = None,
        after: str | Day | None = None,
        date: str = "publication",
        cpc: str | Iterable[str] | None = None,
        output: str | Path | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """A claim's elements against the `top` documents, or those named: a row for each cell.

        `claim` is the text, the Path of its file, or the number of a document in the index. Of
        several, `number` picks one. With `split`, each line is an element. `output` is a page, a
        workbook or a Word file to write.
        """
        check_count("top", top)
        collection = self._documents("`chart` needs")
        filters = Filters(where, before, after, date, cpc)
        destination = None if output is None else chart_output(output, overwrite, claim)
        text, source = claim_text(collection, claim)
        read = claim_of_lines(text.splitlines(), number or 1) if split else read_claim(text, number)
        read = read if split else self.review.claims.as_split(read)
        [query] = _anchors(read.text, context).to_dict("records")
        if documents is None:
            allowed = collection.without_families(collection.allowed(filters), source)
            if not len(allowed):
                raise PhraseMatchError("no document passes the filters.", "Widen them.")
            chosen = ranking.best_documents(collection, read.text, allowed, 2 * top)
        elif filters.stated():
            raise PhraseMatchError("--documents names them all.", "Leave out the filters.")
        else:
            chosen = collection.named(_listed(documents))
        charted = [_charted(collection, document, query["context"]) for document in chosen]
        cells = self.review.decisions.applied(chart_cells(read.elements, charted, self._judges))
        if documents is None:
            cells = best_documents(cells, top)
        cells.attrs = {
            "claim": read.text,
            "claim_number": read.number,
            "unread": list(read.unread),
            "index": self.name,
            "filters": filters.stated(),
            "pair": best_pair(cells),
        }
        if destination:
            write_chart(destination, cells)
        return cells

    def mark(self, id: str, relevant: bool | None = True, note: str | None = None) -> None:
        """Keep, at once, whether a document is relevant. None takes its mark away.

        Without a `note`, it keeps the one that it has.
        """
        self.review.mark(id, relevant, note)

    def next(
        self,
        top: int = TOP,
        *,
        where: str | None = None,
        before: str | Day | None = None,
        after: str | Day | None = None,
        date: str = "publication",
        cpc: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """The unmarked documents to read next: those that are most like the relevant ones."""
        return self.review.next(top, Filters(where, before, after, date, cpc))

    @cached_property
    def review(self) -> Review:
        """The marks, the log of searches, a query's concepts, and what was decided on charts."""
        return Review(self, self._documents("marks and the workbench need"))

    @cached_property
    def _judges(self) -> Judges:
        return Judges(self.collection.embed, self._scorer, self._machine.threads)

    def _documents(self, needs: str) -> Collection:
        if not isinstance(self._content, Collection):
            raise PhraseMatchError(
                f"{needs} an index of documents, and {self._stored.folder.name} holds phrases. "
                "Index a patent export, or a folder of patents."
            )
        return self._content


def _anchors(anchor: object, context: str | None) -> pd.DataFrame:
    if isinstance(anchor, list | tuple) and not anchor:
        raise PhraseMatchError("the list of anchors is empty. Give one or more.")
    if not isinstance(anchor, pd.DataFrame):
        anchor = pd.DataFrame({"anchor": anchor if isinstance(anchor, list | tuple) else [anchor]})
    if context is not None:
        anchor = anchor.assign(context=[context] * len(anchor))
    return read_queries(Source.of(anchor))


def _checked_anchor(anchor: str) -> str:
    if looks_like_number(anchor):
        raise PhraseMatchError(
            f"the anchor {quoted(anchor)} is a publication number.",
            "Give it as --like for documents like it, or as --where pn:NUMBER for the document.",
        )
    if looks_like_query(anchor):
        raise PhraseMatchError(
            f"the anchor {quoted(anchor)} looks like a Boolean query.",
            "Give it as --where. If it is plain text, write it in lower case and without * or =.",
        )
    return anchor


def _listed(names: str | Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _charted(collection: Collection, number: int, context: str) -> ChartedDocument:
    paragraphs = collection.document(number).paragraphs
    return ChartedDocument(
        collection.about(number), paragraphs, context or collection.context([number])
    )
