"""A member that is two files of a teammate's predictions, out-of-fold and on test rows."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from phrasematch.data.contexts import code_of
from phrasematch.data.folds import same_folds
from phrasematch.data.pairs import finite
from phrasematch.data.tables import Source, Table, TableLike, read_table
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, quoted, some
from phrasematch.metrics import Floats, pearson
from phrasematch.runtime import atomic

log = logging.getLogger(__name__)

# In order of preference: beside another of these, `score` is the label.
PREDICTION_NAMES = ("prediction", "predictions", "pred", "preds", "oof", "score")
FOLD_NAMES = ("fold", "kfold")
TEXT = ("anchor", "target", "context")


@dataclass(frozen=True)
class Predictions:
    table: Table
    column: str
    values: Floats
    row_of_id: dict[str, int]

    @classmethod
    def read(cls, given: TableLike | Source) -> "Predictions":
        table = read_table(given, ("id",), (*PREDICTION_NAMES, *FOLD_NAMES, *TEXT), member="oof")
        column = next((name for name in PREDICTION_NAMES if name in table.columns), None)
        if column is None:
            raise PhraseMatchError(
                f"{table.origin} needs a column named prediction or score beside id."
            )
        row_of_id: dict[str, int] = {}
        for row, name in enumerate(table.columns["id"]):
            if (first := row_of_id.setdefault(name, row)) != row:
                problem = f"the id {quoted(name)} is also on {table.place(first)}. Keep one."
                raise table.error(row, problem)
        return cls(table, column, np.array(finite(table, column)), row_of_id)

    def save(self, path: Path) -> None:
        kept = {name: cells for name, cells in self.table.columns.items() if name in ("id", *TEXT)}
        rows = zip(*kept.values(), self.values.tolist(), strict=True)
        atomic.write_csv(path, [*kept, "prediction"], rows)

    def out_of_fold(self, rows: pd.DataFrame, whole: bool) -> Floats:
        """For the `whole` training rows or some folds, after every check that the file allows."""
        origin, columns = self.table.origin, self.table.columns
        at = self.locate(rows, "It must predict every row that the runs all hold out.")
        if whole and (extra := sorted(set(self.row_of_id) - set(rows["id"]))):
            raise PhraseMatchError(
                f"{origin} was made from other data: the runs have no id {some(extra, 3)}."
            )
        if self.column != "score" and "score" in columns:
            differing = abs(np.array(finite(self.table, "score"))[at] - rows["score"]) > 1e-6
            if differing.any():
                problem = "the score is not the runs' label for this id. Use the same data."
                raise self.table.error(at[int(differing.argmax())], problem)
        if (pearson(rows["score"], self.values[at]) or 0) > 1 - 1e-6:
            raise PhraseMatchError(
                f"{origin}: the column {self.column} holds the labels themselves. "
                "Put the predictions in a column named prediction."
            )
        return self.values[at]

    def on_label_scale(self, rows: pd.DataFrame) -> Floats:
        """Logits are mapped to the labels by least squares, which leaves Pearson as it is."""
        values = self.out_of_fold(rows, whole=False)
        if values.min() > -0.5 and values.max() < 1.5:
            return values
        log.warning(
            "%s is not on the labels' scale, so its errors follow a fit.", self.table.origin
        )
        slope, level = np.polyfit(values, rows["score"], 1)
        return np.asarray(level + abs(slope) * values)

    def has_folds_of(self, rows: pd.DataFrame) -> bool:
        """False too if it does not say."""
        name = next((name for name in FOLD_NAMES if name in self.table.columns), None)
        at = self.locate(rows, "")
        return bool(name and same_folds(np.array(finite(self.table, name))[at], rows["fold"]))

    def check_scale(self, centre: float, spread: float, other: object) -> None:
        """A stack's constants scale these as they did `other`, so logits for scores would fail."""
        values = self.values
        ratio, shift = values.std() / spread, abs(values.mean() - centre)
        if len(values) >= 30 and (not 0.4 < ratio < 2.5 or shift > 2 * spread):
            raise PhraseMatchError(
                f"{self.table.origin} is on another scale than {other}: mean {values.mean():.3g} "
                f"and spread {values.std():.3g}, against {centre:.3g} and {spread:.3g}. Write "
                "both in the same way."
            )

    def for_pairs(self, pairs: pd.DataFrame) -> Floats:
        remedy = "This stack scores only the rows of that file; for others, stack without it."
        numbered = list(self.row_of_id) == [str(row) for row in range(len(self.values))]
        if numbered and "target" not in self.table.columns and len(pairs) != len(self.values):
            # Any table without ids has these, so they do not show that the rows are the same.
            raise PhraseMatchError(
                f"{self.table.origin} predicts {len(self.values):,} numbered rows, and these are "
                f"{len(pairs):,}. {remedy}"
            )
        return self.values[self.locate(pairs, remedy)]

    def locate(self, pairs: pd.DataFrame, remedy: str) -> list[int]:
        ids = pairs["id"].tolist()
        if missing := [name for name in ids if name not in self.row_of_id]:
            raise PhraseMatchError(f"{self.table.origin} lacks the id {some(missing, 3)}. {remedy}")
        at = [self.row_of_id[name] for name in ids]
        for name in TEXT:
            if name not in self.table.columns:
                continue
            normal = code_of if name == "context" else canonical
            for row, text in zip(at, pairs[name].tolist(), strict=True):
                if normal(self.table.columns[name][row]) != normal(text):
                    problem = f"this id should have the {name} {quoted(text)}. Use the same data."
                    raise self.table.error(row, problem)
        return at
