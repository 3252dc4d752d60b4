"""A member that is a teammate's files of predictions, out-of-fold and on test rows."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from phrasematch.data.contexts import code_of
from phrasematch.data.pairs import finite
from phrasematch.data.tables import Source, Table, TableLike, read_table
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, quoted, quoted_list
from phrasematch.metrics import Floats, pearson
from phrasematch.runtime import atomic

log = logging.getLogger(__name__)

# In order of preference: beside another of these, `score` is the label.
PREDICTION_NAMES = ("prediction", "predictions", "pred", "preds", "oof", "score")
FOLD_NAMES = ("fold", "kfold")
TEXT = ("anchor", "target", "context")
# Fewer predictions than this say too little about their scale.
ROWS_FOR_SCALE = 30

File = TableLike | Source


@dataclass(frozen=True)
class PredictionFile:
    table: Table
    column: str
    values: Floats
    row_of_id: dict[str, int]

    @classmethod
    def read(cls, files: File | Sequence[File]) -> "PredictionFile":
        """One file, or a list with one for each fold, which are joined."""
        listed = [files] if isinstance(files, File) else files
        table = _joined([_read_table(file) for file in listed])
        row_of_id: dict[str, int] = {}
        for row, pair_id in enumerate(table.columns["id"]):
            first_row = row_of_id.setdefault(pair_id, row)
            if first_row != row:
                problem = f"the id {quoted(pair_id)} is also on {table.place(first_row)}. Keep one."
                raise table.error(row, problem)
        column = _prediction_column(table)
        return cls(table, column, np.array(finite(table, column)), row_of_id)

    def save(self, path: Path) -> None:
        kept = {name: cells for name, cells in self.table.columns.items() if name in ("id", *TEXT)}
        rows = zip(*kept.values(), self.values.tolist(), strict=True)
        atomic.write_csv(path, [*kept, "prediction"], rows)

    def out_of_fold(self, rows: pd.DataFrame, whole: bool) -> Floats:
        """For the `whole` training rows or some folds, after every check that the file allows."""
        origin = self.table.origin
        remedy = (
            "It must predict every row that the runs all hold out. If there is a file for each "
            "fold, name them together."
        )
        positions = self.locate(rows, remedy)
        unknown_ids = sorted(set(self.row_of_id) - set(rows["id"]))
        if whole and unknown_ids:
            raise PhraseMatchError(
                f"{origin} was made from other data: the runs have no id "
                f"{quoted_list(unknown_ids, 3)}."
            )
        if self.column != "score" and "score" in self.table.columns:
            labels = np.array(finite(self.table, "score"))[positions]
            # The file may have them on the user's scale, where the runs' go from 0 to 1.
            scale = max(labels.max() / max(rows["score"].max(), 1e-9), 1.0)
            differs = abs(labels / scale - rows["score"].to_numpy()) > 1e-6
            if differs.any():
                problem = "the score is not the runs' label for this id. Use the same data."
                raise self.table.error(positions[int(differs.argmax())], problem)
        if (pearson(rows["score"], self.values[positions]) or 0) > 1 - 1e-6:
            raise PhraseMatchError(
                f"{origin}: the column {self.column} holds the labels themselves.",
                "Put the predictions in a column named prediction.",
            )
        return self.values[positions]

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

    def folds(self, rows: pd.DataFrame) -> Floats | None:
        """The file's own fold of each of these rows, as a number, if it names them."""
        for name in FOLD_NAMES:
            if name in self.table.columns:
                numbers = np.unique(self.table.columns[name], return_inverse=True)[1]
                return numbers[self.locate(rows, "")].astype(float)
        return None

    def check_scale(self, centre: float, spread: float, other: object) -> None:
        """A stack's constants scale these as they did `other`, so logits for scores would fail."""
        values = self.values
        has_like_spread = 0.4 < values.std() / spread < 2.5
        has_like_mean = abs(values.mean() - centre) <= 2 * spread
        if len(values) >= ROWS_FOR_SCALE and not (has_like_spread and has_like_mean):
            raise PhraseMatchError(
                f"{self.table.origin} is on another scale than {other}: mean {values.mean():.3g} "
                f"and spread {values.std():.3g}, against {centre:.3g} and {spread:.3g}.",
                "Write both in the same way.",
            )

    def for_pairs(self, pairs: pd.DataFrame) -> Floats:
        remedy = "This stack scores only the rows of that file; for others, stack without it."
        is_numbered = list(self.row_of_id) == [str(row) for row in range(len(self.values))]
        if is_numbered and "target" not in self.table.columns and len(pairs) != len(self.values):
            # Any table without ids has these, so they do not show that the rows are the same.
            raise PhraseMatchError(
                f"{self.table.origin} predicts {len(self.values):,} numbered rows, and these are "
                f"{len(pairs):,}.",
                remedy,
            )
        return self.values[self.locate(pairs, remedy)]

    def locate(self, pairs: pd.DataFrame, remedy: str) -> list[int]:
        """Each pair's row in the file."""
        ids = pairs["id"].tolist()
        if missing := [pair_id for pair_id in ids if pair_id not in self.row_of_id]:
            cause = f"{self.table.origin} lacks the id {quoted_list(missing, 3)}."
            raise PhraseMatchError(cause, remedy)
        positions = [self.row_of_id[pair_id] for pair_id in ids]
        for name in TEXT:
            if name not in self.table.columns:
                continue
            normal = code_of if name == "context" else canonical
            for row, text in zip(positions, pairs[name].tolist(), strict=True):
                if normal(self.table.columns[name][row]) != normal(text):
                    problem = f"this id should have the {name} {quoted(text)}. Use the same data."
                    raise self.table.error(row, problem)
        return positions


def split_off_test(
    files: Sequence[Source], rows: pd.DataFrame, whole: bool
) -> tuple[Sequence[Source], Source | None]:
    """A member's out-of-fold files, and its test file. The last of several may be either."""
    *earlier, last = files
    if not earlier:
        return files, None
    lacking_ids = set(rows["id"]) - set(PredictionFile.read(earlier).row_of_id)
    fills_gap = not lacking_ids.isdisjoint(PredictionFile.read(last).row_of_id)
    # Where the runs lack folds, they do not know the ids of those, so only its name can tell.
    is_further_fold = not whole and _differ_by_number(earlier[-1], last)
    return (files, None) if fills_gap or is_further_fold else (earlier, last)


def _differ_by_number(first: Source, second: Source) -> bool:
    if not (first.path and second.path):
        return False
    return re.sub(r"\d+", "", str(first)) == re.sub(r"\d+", "", str(second))


def _read_table(file: File) -> Table:
    return read_table(file, ("id",), (*PREDICTION_NAMES, *FOLD_NAMES, *TEXT), member="oof")


def _prediction_column(table: Table) -> str:
    for name in PREDICTION_NAMES:
        if name in table.columns:
            return name
    raise PhraseMatchError(f"{table.origin} needs a column named prediction or score beside id.")


def _joined(tables: Sequence[Table]) -> Table:
    """With the columns that all have. If they name no folds, each counts as one."""
    first, *others = tables
    if not others:
        return first
    for table in others:
        if _prediction_column(table) != _prediction_column(first):
            raise PhraseMatchError(
                f"{table.origin} has its predictions in the column {_prediction_column(table)}, "
                f"and {first.origin} in {_prediction_column(first)}.",
                "Write the files of one model's folds in the same way.",
            )
    names = [name for name in first.columns if all(name in table.columns for table in others)]
    columns = {name: [cell for table in tables for cell in table.columns[name]] for name in names}
    if columns.keys().isdisjoint(FOLD_NAMES):
        columns["fold"] = [str(fold) for fold, table in enumerate(tables) for _ in table.lines]
    lines = [f"{line} of {table.origin}" for table in tables for line in table.lines]
    return Table(f"{first.origin} to {others[-1].origin}", columns, lines, first.unit)
