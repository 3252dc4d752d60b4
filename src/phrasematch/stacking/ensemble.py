"""Which fold models a run or a stack needs, and how their scores become one. No torch."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError, quoted_list
from phrasematch.features.tabular import OWN, Features
from phrasematch.metrics import Floats
from phrasematch.stacking.external import PredictionFile
from phrasematch.stacking.record import StackRecord
from phrasematch.store.catalogue import Model
from phrasematch.store.runs import FOLD_RECORD, Fold, FoldResult, Manifest, Run


@dataclass(frozen=True)
class FoldModel:
    run: Run
    fold: Fold
    manifest: Manifest = field(compare=False)

    @property
    def folder(self) -> Path:
        return self.run.model(self.fold)

    @property
    def result(self) -> FoldResult:
        result = self.run.result(self.fold)
        assert result is not None
        return result

    @property
    def identity(self) -> str:
        """It changes when the fold is trained again."""
        return digest(self, (self.folder / FOLD_RECORD).read_text("utf-8"))

    def __str__(self) -> str:
        return f"{self.run.name}/{self.folder.name}"


def _fold_models(run: Run) -> list[FoldModel]:
    manifest = run.manifest()
    return [FoldModel(run, fold, manifest) for fold in run.usable_folds()]


class Ensemble:
    def __init__(self, model: Model) -> None:
        self.stored = model
        self.record: Manifest | StackRecord
        self.externals: dict[str, PredictionFile | None] = {}  # None lacks a test file
        self.columns: list[str] = []
        if isinstance(model, Run):
            self.record, self._blend, runs = model.manifest(), None, [model]
        else:
            self.record = record = StackRecord.read(model)
            self._blend, self.columns, runs = record.blend, record.columns, []
            terms = record.blend.terms
            for name in sorted(terms, key=lambda name: -terms[name].weight):
                if name in record.externals:
                    file = model.external(name)
                    self.externals[name] = PredictionFile.read(file) if file.exists() else None
                else:
                    runs.append(model.member(name))
        # A fold of each member in turn: if time runs out, variety is worth more than folds.
        turns = zip_longest(*map(_fold_models, runs))
        self.models = [fold_model for turn in turns for fold_model in turn if fold_model]

    def copy_records(self, target: Path) -> None:
        """All of the folder but its models."""
        home = self.stored.folder
        for record in [home / self.stored.RECORD, *home.glob(f"members/*/{Run.RECORD}")]:
            copy = target / record.relative_to(home)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(record, copy)

    def check_self_contained(self, pairs: str) -> None:
        """Refuse a stack that needs more than the text of `pairs` to score them."""
        self.check_no_columns(pairs)
        if self.externals:
            raise PhraseMatchError(
                f"the member {next(iter(self.externals))} of {self.stored.name} is a file of "
                f"predictions, which cannot score {pairs}. Stack without it, or get the "
                "teammate's run and its out-of-fold files."
            )

    def check_no_columns(self, pairs: str) -> None:
        if self.columns:
            raise PhraseMatchError(
                f"{self.stored.name} reads the columns {quoted_list(self.columns)}, which {pairs} "
                "lack.",
                "Stack without --features.",
            )

    def identical(self, pairs: pd.DataFrame) -> NDArray[np.bool_]:
        """The rows that score 1 by rule."""
        if not (isinstance(self.record, Manifest) and self.record.identical_is_one):
            return np.zeros(len(pairs), dtype=bool)
        phrases = zip(pairs["anchor"].tolist(), pairs["target"].tolist(), strict=True)
        are_same = [canonical(anchor) == canonical(target) for anchor, target in phrases]
        return np.array(are_same, dtype=bool)

    def looked_up(self, pairs: pd.DataFrame, independent: bool = False) -> dict[str, Floats]:
        """The external members' scores. Call it first, since it refuses rows that they lack."""
        files = {name: file for name, file in self.externals.items() if file}
        for name in self.externals.keys() - files.keys():
            raise PhraseMatchError(
                f"{self.stored.name} has no test predictions of its member {name}. Stack again "
                "with --external OOF TEST and --overwrite."
            )
        if self.externals and (independent or "id" not in pairs):
            raise PhraseMatchError(
                f"the member {next(iter(self.externals))} of {self.stored.name} is a file of "
                "predictions, so the stack scores only that file's rows, by their id, and not "
                "independently. For other pairs, stack without it."
            )
        if self.columns and not independent and OWN + self.columns[0] not in pairs:
            raise PhraseMatchError(
                f"{self.stored.name} reads the columns {quoted_list(self.columns)}.",
                "Give `predict` a table that has them, or score with --independent, which leaves "
                "the trees out.",
            )
        return {name: file.for_pairs(pairs) for name, file in files.items()}

    def combine(
        self,
        pairs: pd.DataFrame,
        scores: Mapping[FoldModel, Floats],
        looked_up: Mapping[str, Floats],
        independent: bool = False,
    ) -> Floats:
        """From the scores of one or more of `models`. The trees need every member, and a group."""
        by_member: dict[str, list[Floats]] = {}
        for model in self.models:
            if model in scores:
                by_member.setdefault(model.run.name, []).append(scores[model])
        members = {name: np.mean(folds, axis=0) for name, folds in by_member.items()}
        members.update(looked_up)
        if self._blend is None:
            return np.where(self.identical(pairs), 1.0, members[self.stored.name])
        has_all = len(members) == len(self._blend.terms)
        blend = self._blend if has_all else self._blend.among(list(members))
        uses_trees = blend.correction and len(pairs) and not independent
        try:
            return blend.predict(members, Features(pairs) if uses_trees else None)
        except KeyError as error:
            raise PhraseMatchError(
                f"{self.stored.folder} is damaged: its trees read an unknown feature {error}. "
                "Copy it again, or stack again with --overwrite."
            ) from None
