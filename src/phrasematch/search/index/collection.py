"""The documents of an index: their sentences, terms and vectors, and the filters on them."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.text import canonical, tidy
from phrasematch.errors import PhraseMatchError, quoted, suggestion
from phrasematch.search.index.passages import TextEncoder, Vectors
from phrasematch.search.language.matches import Sentence
from phrasematch.search.language.terms import Term
from phrasematch.search.reading.exports import number_key

log = logging.getLogger(__name__)

Numbers = NDArray[np.intp]

# What a result or a cell says about its document.
ABOUT = ["title", "date", "classes", "link"]
# Synonyms have about this cosine. Were the same word worth more, one that happens to be shared
# would outweigh several that are reworded.
LIKE_WORD = 0.65
PROBE_WORDS = 200


class Collection:
    """Documents, sentences and phrases go by their numbers. places.py describes the tables."""

    def __init__(
        self,
        tables: Mapping[str, pd.DataFrame],
        phrases: list[str],
        vectors: list[NDArray[np.float16]],
        retriever: TextEncoder,
    ) -> None:
        self.documents, self.phrases, self.retriever = tables["documents"], phrases, retriever
        self._sentences, self._words = tables["sentences"], tables["words"]
        self._passages = tables["passages"]
        document_of_sentence = self._sentences["document"].to_numpy()
        places = tables["places"]
        self.places = places.assign(document=document_of_sentence[places["sentence"].to_numpy()])
        # While an index is unfinished, its last phrases lack their vectors.
        embedded, width = sum(map(len, vectors)), retriever.whole(["a"]).shape[1]
        lacking = np.zeros((len(phrases) - embedded, width), np.float32)
        self._vectors = np.concatenate([*vectors, lacking])
        self.is_indexed = np.ones(len(self.documents), bool)
        for table in (self.places, self._words, self._passages):
            self.is_indexed[table.loc[table["phrase"] >= embedded, "document"]] = False

    def allowed(self, before: str | date | None, cpc: str | Iterable[str] | None) -> Numbers:
        """The documents that were published before that day, in any of those classes."""
        allowed = self.is_indexed.copy()
        if before is not None:
            day, dates = _day(before), self._filled("date", "--before")
            allowed &= ((dates != "") & (dates < day)).to_numpy()
        if cpc is not None:
            pattern = _class_pattern(cpc if isinstance(cpc, str) else ",".join(cpc))
            allowed &= self._filled("classes", "--cpc").str.contains(pattern).to_numpy()
        return np.flatnonzero(allowed)

    def _filled(self, column: str, flag: str) -> "pd.Series[str]":
        empty = int((self.documents[column] == "").sum())
        if empty == len(self.documents):
            raise PhraseMatchError(
                f"these documents have no {column}. Leave out {flag}, or index an export with them."
            )
        if empty:
            log.warning("%s leaves out %s document(s) with no %s.", flag, f"{empty:,}", column)
        return self.documents[column]

    def named(self, names: Iterable[str]) -> list[int]:
        ids = self.documents["id"]
        numbers = {number_key(name): document for document, name in enumerate(ids)}
        chosen = []
        for name in map(str, names):
            document = numbers.get(number_key(tidy(name)))
            if document is None or not self.is_indexed[document]:
                hint = suggestion(name, ids[self.is_indexed])
                raise PhraseMatchError(
                    f"the index has no document {quoted(name)}.{hint} `search` shows the ids."
                )
            chosen.append(document)
        if not chosen:
            raise PhraseMatchError("the list of documents is empty. Name some, or leave it out.")
        return list(dict.fromkeys(chosen))

    def about(self, document: int) -> dict[str, Any]:
        return {name: self.documents[name].iat[document] for name in ("id", *ABOUT)}

    def context(self, documents: Iterable[int]) -> str:
        """The commonest of their main classes."""
        classes = (self.documents["classes"].iat[document] for document in documents)
        counts = Counter(codes[:3] for codes in classes if codes)
        return max(counts, key=counts.__getitem__, default="")

    def sentences(self, document: int) -> list[Sentence]:
        rows = _rows_of(self._sentences, document)
        sentences = {
            number: Sentence(field, text, [])
            for number, field, text in zip(rows.index, rows["field"], rows["text"], strict=True)
        }
        places = _rows_of(self.places, document)[["sentence", "start", "end", "phrase"]]
        for number, start, end, phrase in places.to_numpy().tolist():
            sentences[number].terms.append(Term(start, end, self.phrases[phrase]))
        return list(sentences.values())

    def sentence_text(self, sentence: int) -> str:
        return str(self._sentences["text"].iat[sentence])

    def terms(self, document: int) -> Numbers:
        """The phrases that are its terms."""
        return np.unique(_rows_of(self.places, document)["phrase"])

    def cosines(self, texts: list[str]) -> Vectors:
        """Of each text with every phrase."""
        return np.asarray(self.retriever.whole(list(map(canonical, texts))) @ self._vectors.T)

    def nearest_passage(self, text: str) -> Vectors:
        """Like the next two, it gives a cosine for each document."""
        return self._highest(self._vectors @ self.retriever.query(canonical(text)), self._passages)

    def nearest_term(self, cosines: Vectors) -> Vectors:
        return self._highest(cosines, self.places)

    def nearest_word(self, vector: Vectors) -> Vectors:
        words, word_vectors = self._vocabulary
        cosines = np.zeros(len(self.phrases), np.float32)
        cosines[words] = word_vectors @ vector
        return self._highest(cosines, self._words)

    @cached_property
    def chance(self) -> Vectors:
        """How near each document comes to any word. A long one has something like every word."""
        words = self._words["phrase"].to_numpy()
        probes = words[:: max(len(words) // PROBE_WORDS, 1)]
        chance = np.zeros(len(self.documents), np.float32)
        for vector in self._vectors[probes]:
            chance += self.nearest_word(vector).clip(max=LIKE_WORD) / len(probes)
        return chance

    def _highest(self, cosines: Vectors, table: pd.DataFrame) -> Vectors:
        """For each document, the highest of its phrases in that table."""
        highest = np.zeros(len(self.documents), np.float32)
        np.maximum.at(highest, table["document"].to_numpy(), cosines[table["phrase"].to_numpy()])
        return highest

    @cached_property
    def _vocabulary(self) -> tuple[Numbers, Vectors]:
        words = np.unique(self._words["phrase"])
        return words, self._vectors[words]


def _rows_of(table: pd.DataFrame, document: int) -> pd.DataFrame:
    start, stop = table["document"].to_numpy().searchsorted([document, document + 1])
    return table.iloc[start:stop]


def _day(day: str | date) -> str:
    text = str(day).strip()
    try:
        return date.fromisoformat(f"{text}-01-01" if len(text) == 4 else text[:10]).isoformat()
    except ValueError:
        raise PhraseMatchError(
            f"cannot read the date {quoted(text)}. Write it as 2015-04-23, or give a year."
        ) from None


def _class_pattern(codes: str) -> str:
    """F16K15 and F16K15/00 are the main group, which F16K151/00 is not in."""
    starts = []
    for text in codes.split(","):
        code = "".join(text.upper().split()).removesuffix("/00")
        match = re.fullmatch(r"[A-HY](?:\d\d(?:[A-Z](?:(?P<main_group>\d+)|\d+/\d+)?)?)?", code)
        if not match:
            raise PhraseMatchError(
                f"{quoted(text)} is no CPC code. Give one such as F16, F16K or F16K15/03."
            )
        starts.append(f"{code}/" if match["main_group"] else code)
    return f"(?:^| )(?:{'|'.join(starts)})"
