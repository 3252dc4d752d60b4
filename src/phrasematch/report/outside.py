"""An out-of-fold file that was made elsewhere, to stand beside runs in `compare` and `report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phrasematch.data.pairs import read_training_pairs
from phrasematch.data.sources import locate
from phrasematch.errors import PhraseMatchError
from phrasematch.stacking.external import Predictions
from phrasematch.store import catalogue
from phrasematch.store.catalogue import Model
from phrasematch.store.runs import MODELS


@dataclass(frozen=True)
class OutsideFile:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def rows(self, known: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """As a run's. The labels come from the `known` rows, or else from the training data."""
        file = Predictions.read(self.path)
        ids = list(file.row_of_id)
        pairs = pd.concat(known).drop_duplicates("id") if known else self._pairs(file)
        pairs = pairs[pairs["id"].isin(ids)].reset_index(drop=True)
        if pairs.empty:
            raise PhraseMatchError(
                f"{self.path} predicts none of the held-out rows. Check that it holds out-of-fold "
                "predictions, with the ids of the training data."
            )
        return pairs.assign(prediction=file.on_label_scale(pairs))

    def _pairs(self, file: Predictions) -> pd.DataFrame:
        is_whole = file.column != "score" and {"anchor", "target", "score"} <= {*file.table.columns}
        try:
            source = self.path if is_whole else locate(None, "train")
        except PhraseMatchError:
            raise PhraseMatchError(
                f"{self.path} lacks the rows' phrases and labels. Name a run beside it, put the "
                "training data in input/, or add the columns anchor, target and score."
            ) from None
        return read_training_pairs(source).assign(fold=-1)


def find(name: str | Path) -> Model | OutsideFile:
    path = Path(name).expanduser()
    if path.is_file() and not (MODELS / name).is_dir():
        return OutsideFile(path)
    return catalogue.find(name)
