"""Rows that are trained on and never scored, so that a run keeps the folds of its main data."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.data.contexts import code_of
from phrasematch.data.folds import leaks
from phrasematch.data.pairs import number, read_extra_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.metrics import Floats
from phrasematch.store import catalogue
from phrasematch.store.runs import ExtraFile, Fold, Manifest
from phrasematch.training.teacher import Teacher

log = logging.getLogger(__name__)

ExtraSources = TableLike | Iterable[TableLike | Sequence[Any]]
"""Tables, each alone or as (table, weight)."""


@dataclass(frozen=True)
class Extra:
    rows: pd.DataFrame
    """With the columns weight and rating. A score that the teacher must give is NaN."""
    sources: list[tuple[Source, float]]
    files: list[ExtraFile]
    teacher: Teacher | None

    @classmethod
    def read(
        cls,
        extra: ExtraSources,
        teacher_name: str | Path | None,
        reading: Reading,
        student: Manifest,
    ) -> "Extra | None":
        teacher = None
        if teacher_name is not None:
            teacher = Teacher(catalogue.find(teacher_name), student)
        sources = _weighted(extra, reading)
        tables, files = [], []
        for source, weight in sources:
            rows, taught = read_extra_pairs(source), ""
            if "score" not in rows:
                if teacher is None:
                    raise PhraseMatchError(
                        f"{source} has no column score. Add one, or name a run to label the rows "
                        "with --teacher."
                    )
                rows["score"], taught = math.nan, f"{teacher.stored.name} ({teacher.recipe()})"
            cells = zip(
                _pair_keys(rows), rows["score"], rows["weight"], rows["rating"], strict=True
            )
            content = digest(*sorted(map(str, cells)))
            name = source.path.name if source.path else "a DataFrame"
            files.append(ExtraFile(len(rows), weight, content, taught, name))
            tables.append(rows.assign(weight=weight * rows["weight"]))
        if teacher and not any(file.teacher for file in files):
            raise PhraseMatchError(
                "--teacher labels an --extra file that has no scores, and there is none. Add one, "
                "or leave out --teacher."
            )
        if not files:
            return None
        return cls(pd.concat(tables, ignore_index=True), sources, files, teacher)

    def with_pairs(
        self, pairs: pd.DataFrame, fold: Fold, label: Callable[[Teacher, pd.DataFrame], Floats]
    ) -> pd.DataFrame:
        """The main pairs, and the extra rows that this fold may learn from, in fold -1."""
        leaking = leaks(self.rows, pairs[pairs["fold"] == fold])
        if leaking.any():
            log.info(
                "fold %s: %s extra rows are left out, as they would give held-out labels away.",
                fold,
                f"{leaking.sum():,}",
            )
        # A teacher's guess must not dilute a label.
        labelled = set(_pair_keys(pairs))
        is_labelled = pd.Series([key in labelled for key in _pair_keys(self.rows)])
        repeats = self.rows["score"].isna() & is_labelled
        rows = self.rows[~(repeats | leaking)].assign(id="", group="", fold=-1)
        if self.teacher and (unscored := rows["score"].isna()).any():
            rows.loc[unscored, "score"] = label(self.teacher, rows[unscored])
        if "weight" not in pairs:
            pairs = pairs.assign(weight=1.0)
        return pd.concat([pairs, rows[pairs.columns]], ignore_index=True).astype(pairs.dtypes)


def _weighted(extra: ExtraSources, reading: Reading) -> list[tuple[Source, float]]:
    entries: list[Any] = [extra]
    if isinstance(extra, Iterable) and not isinstance(extra, TableLike):
        entries = list(extra)
    if len(entries) == 2 and isinstance(entries[1], int | float):
        entries = [entries]
    sources = []
    for entry in entries:
        table, *rest = entry if isinstance(entry, list | tuple) and entry else [entry]
        weight = number(str(rest[0])) if rest else 1.0
        if len(rest) > 1 or not 0 < weight < math.inf:
            raise PhraseMatchError(
                f"{quoted(' '.join(map(str, rest)))} is no weight above 0. Write --extra FILE or "
                "--extra FILE WEIGHT, once for each file."
            )
        sources.append((Source.of(table, reading), weight))
    return sources


def _pair_keys(rows: pd.DataFrame) -> list[tuple[str, str, str]]:
    anchors, targets = (map(canonical, rows[name].tolist()) for name in ("anchor", "target"))
    return list(zip(anchors, targets, map(code_of, rows["context"].tolist()), strict=True))
