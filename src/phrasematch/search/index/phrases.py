"""Searches an index of phrases: the nearest vectors are the candidates, and a model ranks them."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.text import canonical
from phrasematch.search.index.ids import shown_rows
from phrasematch.search.index.passages import TextEncoder
from phrasematch.search.index.results import COLUMNS
from phrasematch.search.scoring import LazyScorer

# Vectors are widened to float32 this many at a time, which fits a processor's cache.
SCANNED = 512


class PhraseList:
    """`owners` has the number of each vector's phrase."""

    def __init__(
        self,
        rows: pd.DataFrame,
        vectors: list[NDArray[np.float16]],
        owners: NDArray[np.int64],
        retriever: TextEncoder,
    ) -> None:
        shown = shown_rows(rows).drop(columns="automatic")
        self.rows = shown[shown["phrase"].isin(owners)]
        self.retriever, self._vectors, self._owners = retriever, vectors, owners

    def nearest(self, anchor: str, count: int) -> pd.DataFrame:
        """Every row of the `count` nearest phrases, by their nearest vectors. It is exact."""
        query = self.retriever.query(canonical(anchor))
        cosines: list[NDArray[Any]] = [np.empty(0)]  # an unfinished index may have no part yet
        for part in self._vectors:
            for start in range(0, len(part), SCANNED):
                cosines.append(part[start : start + SCANNED].astype(np.float32) @ query)
        # Phrases are embedded in the order of their numbers, so these have no gaps.
        highest = np.full(self._owners.max(initial=-1) + 1, -np.inf)
        np.maximum.at(highest, self._owners, np.concatenate(cosines))
        phrases = np.argsort(-highest)[:count]
        return self.rows[np.isin(self.rows["phrase"].to_numpy(), phrases)]

    def search(
        self,
        scorer: LazyScorer,
        anchors: pd.DataFrame,
        top: int,
        candidates: int,
        independent: bool,
        relations: bool,
    ) -> pd.DataFrame:
        @cache
        def best(anchor: str, context: str) -> pd.DataFrame:
            """One anchor at a time, so that its scores do not depend on another's candidates."""
            ranked = scorer().rank(
                anchor,
                self.nearest(anchor, max(candidates, top)),
                context,
                top=top,
                independent=independent,
                keep_rows=True,
                relations=relations,
            )
            return ranked.assign(anchor=anchor, context=context, rank=np.arange(len(ranked)) + 1)

        columns = ["query_id", *COLUMNS] if "id" in anchors else COLUMNS
        if relations:
            columns = [*columns, "relation", "probability"]
        results = [
            best(record["anchor"], record["context"]).assign(query_id=record.get("id"))
            for record in anchors.to_dict("records")
        ]
        if not results:
            return pd.DataFrame(columns=columns)
        return pd.concat(results, ignore_index=True)[columns]
