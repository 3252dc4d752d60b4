"""An out-of-fold file that was made elsewhere, to stand beside runs in `compare` and `report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phrasematch.data.folds import split_anchors
from phrasematch.data.pairs import read_training_pairs
from phrasematch.data.sources import locate
from phrasematch.errors import PhraseMatchError
from phrasematch.stacking import flaws
from phrasematch.stacking.external import PredictionFile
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
    paths: tuple[Path, ...]
    """One file, or one for each fold."""

    @property
    def name(self) -> str:
        return ",".join(map(str, self.paths))

    def read(self, known: Sequence[pd.DataFrame]) -> OutsideRows:
        """The labels come from the `known` rows, or else from the training data."""
        file = PredictionFile.read(self.paths)
        pairs = pd.concat(known).drop_duplicates("id") if known else self._pairs(file)
        pairs = pairs[pairs["id"].isin(list(file.row_of_id))].reset_index(drop=True)
        if pairs.empty:
            raise PhraseMatchError(
                f"{self.name} predicts none of the held-out rows.",
                "Check that it holds out-of-fold predictions, with the ids of the training data.",
            )

        values, folds = file.out_of_fold(pairs, whole=False), file.folds(pairs)
        leak = filler = None
        if folds is not None and (split := split_anchors(pairs["anchor"], folds)):
            leak = flaws.describe_split(self.name, len(split))
        filled = flaws.unpredicted(values, pairs, folds)
        if filled.any():
            filler = flaws.describe_filler(self.name, values, filled)
        if filled.all():
            raise PhraseMatchError(str(filler), "Train the same fold on both sides.")

        pairs = pairs[~filled].reset_index(drop=True)
        return OutsideRows(pairs.assign(prediction=file.on_label_scale(pairs)), filler, leak)

    def _pairs(self, file: PredictionFile) -> pd.DataFrame:
        has_labels = file.column != "score" and "score" in file.table.columns
        has_phrases = {"anchor", "target"} <= set(file.table.columns)
        try:
            sources = self.paths if has_labels and has_phrases else [locate(None, "train")]
        except PhraseMatchError:
            raise PhraseMatchError(
                f"{self.name} lacks the rows' phrases and labels.",
                "Name a run beside it, put the training data in input/, or add the columns "
                "anchor, target and score.",
            ) from None
        return pd.concat([read_training_pairs(source) for source in sources]).assign(fold=NO_FOLD)


def folds_of(rows: pd.DataFrame) -> list[int]:
    return sorted(set(rows["fold"].tolist()) - {NO_FOLD})


def find(name: str | Path) -> Model | OutsideFile:
    return files_named(split_names(name)) or catalogue.find(name)


def split_names(name: str | Path) -> list[str | Path]:
    """Several may be written as A,B. A file's own name may hold a comma."""
    if isinstance(name, str) and not Path(name).expanduser().exists():
        return [part.strip() for part in name.split(",")]
    return [name]


def files_named(names: Sequence[str | Path]) -> OutsideFile | None:
    """If all of them are files, and none is also a run's name."""
    paths = tuple(Path(name).expanduser() for name in names)
    is_run = any((MODELS / name).is_dir() for name in names)
    return OutsideFile(paths) if all(map(Path.is_file, paths)) and not is_run else None
