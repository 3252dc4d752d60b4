"""Finds an anchor's matches among phrases or documents: vectors retrieve, and a model judges."""

import logging
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.config import Config, validated
from phrasematch.data.candidates import read_queries
from phrasematch.data.formats import read_lines
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, check_count, validated_as
from phrasematch.matcher import Matcher
from phrasematch.runtime.console import console
from phrasematch.runtime.cores import Device, Precision
from phrasematch.search.charts.writing import chart_path, write_chart
from phrasematch.search.index import questions
from phrasematch.search.index.collection import Collection
from phrasematch.search.index.files import StoredIndex
from phrasematch.search.index.ids import shown_rows
from phrasematch.search.index.queries import query_encoder
from phrasematch.search.language.boolean import boolean_queries
from phrasematch.search.language.sentences import claim_elements
from phrasematch.store import catalogue

log = logging.getLogger(__name__)

# On a held-out fold, more candidates brought more false finds than true ones.
CANDIDATES = 30
# Vectors are widened to float32 this many at a time, which fits a processor's cache.
SCANNED = 512
COLUMNS = ["anchor", "context", "rank", "id", "target", "score"]


class Index:
    """Phrases or documents, with their vectors. Make one with `Index.build` or `Index.load`."""

    def __init__(self, stored: StoredIndex, model: str | Path | Matcher, asked: Config) -> None:
        self._stored, self._asked, self._embedding_device = stored, asked, asked.device
        self._model = model if isinstance(model, Matcher) else catalogue.find_any(model).folder
        self._read()

    def _read(self) -> None:
        record = self._stored.record()
        rows, owners = self._stored.rows(record), self._stored.owners(record)
        self._retriever = query_encoder(self._stored.retriever(record), self._asked.threads)
        self._collection = None
        if record.has_documents:
            self._collection = Collection(
                self._stored.tables(record),
                rows["target"].tolist(),
                self._stored.vectors(record),
                self._retriever.whole,
                self._retriever.query,
                lambda: self._matcher,
            )
        else:
            self._vectors, self._owners = self._stored.vectors(record), owners
            shown = shown_rows(rows).drop(columns="automatic")
            self._rows = shown[shown["phrase"].isin(owners)]
        name = self._stored.folder.name
        if record.unfinished:
            log.warning("%s is only partly indexed. Repeat its `index` command to finish.", name)
        elif truncated := self._stored.truncated(record, rows, self._retriever.is_long):
            log.warning(
                f"{name} has {len(truncated):,} long text(s) of which only the opening can be "
                "found. Repeat its `index` command, or add any phrase, to embed the rest."
            )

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
        from phrasematch.search.index import indexing  # searching does without torch

        asked = validated({"device": device, "precision": precision, "threads": threads})
        stored, how = StoredIndex.named(name), validated_as(Reading, reading, "Index.build")
        indexing.add(stored, phrases, how, asked, str(retriever) if retriever else None, overwrite)
        index = cls.load(stored.folder, threads=threads)
        index._embedding_device = asked.device
        return index

    @classmethod
    def load(
        cls,
        name: str | Path,
        *,
        model: str | Path | Matcher | None = None,
        device: Device = "auto",
        precision: Precision = "fp32",
        threads: int = 0,
    ) -> "Index":
        """By its name in `indexes/`, or its folder. `model` reranks, and loads on first use."""
        asked = validated({"device": device, "precision": precision, "threads": threads})
        stored = StoredIndex.find(name)
        usual = catalogue.search_model(stored.record().has_documents, asked.device, asked.precision)
        return cls(stored, model or usual, asked)

    def __len__(self) -> int:
        return int(self._collection.is_indexed.sum()) if self._collection else len(self._rows)

    @console()
    def add(self, phrases: TableLike | Iterable[str], **reading: Any) -> None:
        """Store more phrases or documents. Only those that are new are embedded."""
        from phrasematch.search.index import indexing

        asked = self._asked.model_copy(
            update={"precision": "auto", "device": self._embedding_device}
        )
        indexing.add(self._stored, phrases, validated_as(Reading, reading, "Index.add"), asked)
        self._read()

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
        queries = _queries(anchor, context)
        is_joint = len(queries) > 1 and not isinstance(anchor, pd.DataFrame)
        if self._collection or is_joint or before is not None or cpc is not None:
            collection = self._documents("several anchors at once, --before and --cpc need")
            allowed = collection.allowed(before, cpc)
            return questions.search(
                collection, queries, is_joint, allowed, top, candidates, relations
            )
        options: dict[str, Any] = {"top": top, "independent": independent, "relations": relations}

        @cache
        def best(text: str, code: str) -> pd.DataFrame:
            """One query at a time, so that its scores do not depend on another's candidates."""
            nearest = self._nearest(text, max(candidates, top))
            ranked = self._matcher.rank(text, nearest, code, keep_rows=True, **options)
            return ranked.assign(anchor=text, context=code, rank=np.arange(len(ranked)) + 1)

        columns = ["query_id", *COLUMNS] if "id" in queries else COLUMNS
        if relations:
            columns = [*columns, "relation", "probability"]
        results = [
            best(query["anchor"], query["context"]).assign(query_id=query.get("id"))
            for query in queries.to_dict("records")
        ]
        if not results:
            return pd.DataFrame(columns=columns)
        return pd.concat(results, ignore_index=True)[columns]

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

        The result's `attrs["queries"]` has a Boolean query for each patent database.
        """
        check_count("top", top)
        collection = self._documents("`synonyms` needs")
        [query] = _queries([anchor], context).to_dict("records")
        allowed = collection.allowed(before, cpc)
        table = questions.synonyms(collection, query["anchor"], query["context"], allowed, top)
        table.attrs["queries"] = boolean_queries(query["anchor"], table)
        return table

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
        path = None if output is None else chart_path(output, overwrite)
        text = "\n".join(read_lines(claim)) if isinstance(claim, Path) else claim
        elements = claim_elements(text, number)
        [query] = _queries(" ".join(elements), context).to_dict("records")
        if documents is None:
            allowed = collection.allowed(before, cpc)
            chosen = questions.best_documents(collection, query["anchor"], allowed, top)
        elif before is not None or cpc is not None:
            raise PhraseMatchError("--documents names them all. Leave out --before and --cpc.")
        else:
            chosen = collection.named([documents] if isinstance(documents, str) else documents)
        cells = questions.chart(collection, elements, chosen, query["context"])
        if documents is None:  # the document that answers most comes first
            totals = cells.groupby("id")["score"].transform("sum")
            cells = cells.iloc[np.argsort(-totals, kind="stable")].reset_index(drop=True)
        if path:
            write_chart(path, cells)
        return cells

    def _documents(self, needs: str) -> Collection:
        if self._collection is None:
            raise PhraseMatchError(
                f"{needs} an index of documents, and {self._stored.folder.name} holds phrases. "
                "Index a patent export, or a folder of text files."
            )
        return self._collection

    @cached_property
    def _matcher(self) -> Matcher:
        if isinstance(self._model, Matcher):
            return self._model
        machine = self._asked.model_dump(include={"device", "precision", "threads"})
        device, precision = self._asked.device, self._asked.precision
        machine["device"] = catalogue.search_device(self._model, device, precision)
        return Matcher.load(self._model, **machine)

    def _nearest(self, anchor: str, count: int) -> pd.DataFrame:
        """Every row of the `count` nearest phrases, by their nearest vectors. It is exact."""
        query = self._retriever.query(canonical(anchor))
        blocks = (p[at : at + SCANNED] for p in self._vectors for at in range(0, len(p), SCANNED))
        cosines = np.concatenate([[], *(block.astype(np.float32) @ query for block in blocks)])
        # Phrases are embedded in the order of their numbers, so these have no gaps.
        nearest = np.full(self._owners.max(initial=-1) + 1, -np.inf)
        np.maximum.at(nearest, self._owners, cosines)
        phrases = np.argsort(-nearest)[:count]
        return self._rows[np.isin(self._rows["phrase"].to_numpy(), phrases)]


def _queries(anchor: object, context: str | None) -> pd.DataFrame:
    if isinstance(anchor, list | tuple) and not anchor:
        raise PhraseMatchError("the list of anchors is empty. Give one or more.")
    if not isinstance(anchor, pd.DataFrame):
        anchor = pd.DataFrame({"anchor": anchor if isinstance(anchor, list | tuple) else [anchor]})
    if context is not None:
        anchor = anchor.assign(context=[context] * len(anchor))
    return read_queries(Source.of(anchor))
