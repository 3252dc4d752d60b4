"""Finds an anchor's matches among phrases or documents: vectors retrieve, and a model judges."""

import logging
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.config import Config, validated
from phrasematch.data.candidates import read_queries
from phrasematch.data.formats import read_lines
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.errors import PhraseMatchError, check_count, validated_as
from phrasematch.runtime.console import console
from phrasematch.runtime.cores import Device, Precision
from phrasematch.search.charts.term_cells import best_answered_first, chart_cells, nearest_documents
from phrasematch.search.charts.writing import chart_output, write_chart
from phrasematch.search.index import indexing
from phrasematch.search.index.collection import Collection
from phrasematch.search.index.files import StoredIndex
from phrasematch.search.index.phrases import PhraseList
from phrasematch.search.index.ranking import search_documents
from phrasematch.search.index.retriever_files import load_retriever
from phrasematch.search.index.synonyms import list_synonyms
from phrasematch.search.language.sentences import claim_elements
from phrasematch.search.reading.sources import read_rows
from phrasematch.search.scoring import PairScorer, lazy_scorer

log = logging.getLogger(__name__)

# On a held-out fold, more candidates brought more false finds than true ones.
CANDIDATES = 30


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
        rows, vectors = stored.rows(record), stored.vectors(record)
        # So that a query finds the same candidates on every machine.
        on_cpu = self._machine.model_copy(update={"device": "cpu", "precision": "fp32"})
        retriever = load_retriever(stored.retriever(record), on_cpu)
        name = stored.folder.name
        if record.unfinished:
            log.warning("%s is only partly indexed. Repeat its `index` command to finish.", name)
        elif truncated := stored.truncated(record, rows, retriever.is_long):
            log.warning(
                f"{name} has {len(truncated):,} long text(s) of which only the opening can be "
                "found. Repeat its `index` command, or add any phrase, to embed the rest."
            )
        if record.has_documents:
            return Collection(stored.tables(record), rows["target"].tolist(), vectors, retriever)
        return PhraseList(rows, vectors, stored.owners(record), retriever)

    @classmethod
    @console()
    def build(
        cls,
        phrases: TableLike | Iterable[str],
        name: str,
        *,
        retriever: str | Path | None = None,
        overwrite: bool = False,
        device: Device = "auto",
        precision: Precision = "auto",
        threads: int = 0,
        **reading: Any,
    ) -> "Index":
        """Make `indexes/NAME`, or add to it what it lacks, as `phrasematch index` does.

        `phrases` is a table, a text file or a list. A Series keeps its index as the ids. A patent
        export, or a folder of text files, makes an index of documents.
        """
        machine = validated({"device": device, "precision": precision, "threads": threads})
        stored = StoredIndex.named(name)
        rows, origin = read_rows(phrases, validated_as(Reading, reading, "Index.build"))
        retriever_name = str(retriever) if retriever else None
        indexing.add(stored, indexing.Addition(rows, origin, machine, retriever_name, overwrite))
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
    def add(self, phrases: TableLike | Iterable[str], **reading: Any) -> None:
        """Store more phrases or documents. Only those that are new are embedded."""
        rows, origin = read_rows(phrases, validated_as(Reading, reading, "Index.add"))
        as_built = {"precision": "auto", "device": self._embedding_device}
        machine = self._machine.model_copy(update=as_built)
        indexing.add(self._stored, indexing.Addition(rows, origin, machine))
        self._content = self._read()

    def search(
        self,
        anchor: str | Sequence[str] | pd.DataFrame,
        context: str | None = None,
        *,
        top: int = 10,
        candidates: int = CANDIDATES,
        independent: bool = True,
        relations: bool = False,
        before: str | date | None = None,
        cpc: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """The `top` rows, the best first: anchor, context, rank, id, target and score.

        `anchor` may be a DataFrame of anchors, with or without contexts. Each of its rows gets its
        results, and its `id`, if there is one, as `query_id`. The model reranks the `candidates`
        phrases whose vectors are nearest, or `top` of them if that is more.

        Among documents, `anchor` may be a list, all of which a document must answer. `target` is
        then the matching wording, and its sentence and more follow. `before` and `cpc` filter.
        """
        check_count("top", top)
        check_count("candidates", candidates)
        anchors, scorer = _anchors(anchor, context), self._scorer
        is_joint = len(anchors) > 1 and not isinstance(anchor, pd.DataFrame)
        is_filtered = before is not None or cpc is not None
        if isinstance(self._content, PhraseList) and not (is_joint or is_filtered):
            return self._content.search(scorer, anchors, top, candidates, independent, relations)
        collection = self._documents("several anchors at once, --before and --cpc need")
        allowed = collection.allowed(before, cpc)
        return search_documents(
            collection, scorer, anchors, is_joint, allowed, top, candidates, relations
        )

    def synonyms(
        self,
        anchor: str,
        context: str | None = None,
        *,
        top: int = 10,
        before: str | date | None = None,
        cpc: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """The documents' wordings for the anchor, each with its count and an example.

        The matches come first, and `is_match` tells them from the wordings that are only related.
        `attrs["queries"]` has the matches as a Boolean query for each patent database.
        """
        check_count("top", top)
        collection = self._documents("`synonyms` needs")
        [query] = _anchors([anchor], context).to_dict("records")
        allowed = collection.allowed(before, cpc)
        return list_synonyms(
            collection, self._scorer, query["anchor"], query["context"], allowed, top
        )

    def chart(
        self,
        claim: str | Path,
        context: str | None = None,
        *,
        number: int | None = None,
        documents: str | Iterable[str] | None = None,
        top: int = 5,
        before: str | date | None = None,
        cpc: str | Iterable[str] | None = None,
        output: str | Path | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """A claim's elements against the `top` documents, or those named: a row for each cell.

        `claim` is the text, or the Path of its file. Of several, `number` picks one. `output` is a
        page or a workbook to write.
        """
        check_count("top", top)
        collection = self._documents("`chart` needs")
        destination = None if output is None else chart_output(output, overwrite, claim)
        text = "\n".join(read_lines(claim)) if isinstance(claim, Path) else claim
        elements = claim_elements(text, number)
        [query] = _anchors(" ".join(elements), context).to_dict("records")
        if documents is None:
            allowed = collection.allowed(before, cpc)
            chosen = nearest_documents(collection, query["anchor"], allowed, top)
        elif before is not None or cpc is not None:
            raise PhraseMatchError("--documents names them all. Leave out --before and --cpc.")
        else:
            chosen = collection.named([documents] if isinstance(documents, str) else documents)
        cells = chart_cells(collection, self._scorer, elements, chosen, query["context"])
        if documents is None:
            cells = best_answered_first(cells)
        if destination:
            write_chart(destination, cells)
        return cells

    def _documents(self, needs: str) -> Collection:
        if not isinstance(self._content, Collection):
            raise PhraseMatchError(
                f"{needs} an index of documents, and {self._stored.folder.name} holds phrases. "
                "Index a patent export, or a folder of text files."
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
