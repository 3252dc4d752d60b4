"""An out-of-fold file that was made elsewhere, to stand beside runs in `compare` and `report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phrasematch.data.pairs import read_training_pairs
from phrasematch.data.sources import locate
from phrasematch.errors import PhraseMatchError
from phrasematch.stacking import flaws
from phrasematch.stacking.external import FOLD_NAMES, Predictions
from phrasematch.store import catalogue
from phrasematch.store.catalogue import Model
from phrasematch.store.runs import MODELS

# The fold of a row whose label came from the training data, and not from a run.
NO_FOLD = -1


@dataclass(frozen=True)
class OutsideRows:
    rows: pd.DataFrame
    """As a run's out-of-fold rows, without those that hold a filler."""
    filler: str | None
    """A sentence about those, if there were any."""
    leak: str | None
    """Why the file's score was not earned, if its own folds show that."""


@dataclass(frozen=True)
class OutsideFile:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def read(self, known: Sequence[pd.DataFrame]) -> OutsideRows:
        """The labels come from the `known` rows, or else from the training data."""
        file = Predictions.read(self.path)
        pairs = pd.concat(known).drop_duplicates("id") if known else self._pairs(file)
        pairs = pairs[pairs["id"].isin(list(file.row_of_id))].reset_index(drop=True)
        if pairs.empty:
            raise PhraseMatchError(
                f"{self.name} predicts none of the held-out rows.",
                "Check that it holds out-of-fold predictions, with the ids of the training data.",
            )

        values, folds = file.out_of_fold(pairs, whole=False), _folds(file, pairs)
        leak = filler = None
        if folds is not None and (count := flaws.split_anchors(folds, pairs["anchor"])):
            leak = flaws.describe_split(self.name, count)
        filled = flaws.unpredicted(values, pairs, folds)
        if filled.any():
            filler = flaws.describe_filler(self.name, values, filled)
        if filled.all():
            raise PhraseMatchError(str(filler), "Train the same fold on both sides.")

        pairs = pairs[~filled].reset_index(drop=True)
        return OutsideRows(pairs.assign(prediction=file.on_label_scale(pairs)), filler, leak)

    def _pairs(self, file: Predictions) -> pd.DataFrame:
        has_labels = file.column != "score" and "score" in file.table.columns
        has_phrases = {"anchor", "target"} <= set(file.table.columns)
        try:
            source = self.path if has_labels and has_phrases else locate(None, "train")
        except PhraseMatchError:
            raise PhraseMatchError(
                f"{self.name} lacks the rows' phrases and labels.",
                "Name a run beside it, put the training data in input/, or add the columns "
                "anchor, target and score.",
            ) from None
        return read_training_pairs(source).assign(fold=NO_FOLD)


def _folds(file: Predictions, pairs: pd.DataFrame) -> list[str] | None:
    for name in FOLD_NAMES:
        if name in file.table.columns:
            return [file.table.columns[name][row] for row in file.locate(pairs, "")]
    return None


def folds_of(rows: pd.DataFrame) -> list[int]:
    return sorted(set(rows["fold"].tolist()) - {NO_FOLD})


def find(name: str | Path) -> Model | OutsideFile:
    path = Path(name).expanduser()
    if path.is_file() and not (MODELS / name).is_dir():
        return OutsideFile(path)
    return catalogue.find(name)
