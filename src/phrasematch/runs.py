"""A run's files: where they lie and what they record. Nothing here imports torch."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from phrasematch import atomic
from phrasematch.config import Config, validated
from phrasematch.data.pairs import number
from phrasematch.data.tables import read_table
from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError, first_line, quoted, some, suggestion

MODELS, OOF = Path("models"), Path("oof")
MODEL_FORMAT = 1
RUN_RECORD, FOLD_RECORD = "run.json", "fold.json"
OOF_COLUMNS = ("id", "anchor", "target", "context", "score", "fold", "prediction")
FULL = "full"

T = TypeVar("T")
Fold = int | str
"""A fold's number, or FULL for the model that is fitted on all rows."""


@dataclass(frozen=True)
class FoldResult:
    fold: Fold
    pearson: float | None
    """On the held-out fold. None for the full model, and where it is undefined."""
    epoch: int
    picked_on_held_out: bool
    collapsed: bool
    seconds: float
    """Time spent in training steps."""


@dataclass(frozen=True)
class Manifest:
    """What all folds of a run have in common."""

    settings: dict[str, Any]
    source: str
    sample: bool
    rows: int
    has_contexts: bool
    data_digest: str
    titles: dict[str, str]
    anchor_folds: dict[str, int]
    """By `anchor_key`, so that a model can be shared without its training phrases."""

    @property
    def config(self) -> Config:
        return validated(self.settings, RUN_RECORD)

    @property
    def folds(self) -> list[int]:
        return sorted(set(self.anchor_folds.values()))

    @property
    def models(self) -> list[Fold]:
        return [*self.folds, FULL]


def anchor_key(anchor: str) -> str:
    return digest(canonical(anchor))


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def named(cls, name: str) -> "Run":
        if not re.fullmatch(r"\w([\w.+-]{0,98}\w)?", name):
            raise PhraseMatchError(
                f"{quoted(name)} cannot name a run. Use up to 100 letters and digits, with . _ + "
                "or - between them."
            )
        return cls(MODELS.absolute() / name)

    @classmethod
    def find(cls, name: str | Path) -> "Run":
        """An existing run, by its name or by the path of its folder."""
        for folder in (MODELS / name, Path(name).expanduser()):
            if (folder / RUN_RECORD).is_file():
                return cls(folder.resolve())
        known = [run.name for run in cls.all()]
        advice = f"The runs here: {some(known, 10)}." if known else "Train one first."
        raise PhraseMatchError(
            f"there is no run {quoted(str(name))} in {MODELS}/, and no such folder with a "
            f"{RUN_RECORD}.{suggestion(str(name), known)} {advice}"
        )

    @classmethod
    def all(cls) -> list["Run"]:
        records = sorted(MODELS.absolute().glob(f"[!.]*/{RUN_RECORD}"))
        return [cls(record.parent) for record in records]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def oof_folder(self) -> Path:
        return self.folder.parent.parent / OOF / self.name

    def model(self, fold: Fold) -> Path:
        return self.folder / _stem(fold)

    def checkpoint(self, fold: Fold) -> Path:
        return self.folder / f"{_stem(fold)}.checkpoint"

    def metrics(self, fold: Fold) -> Path:
        return self.folder / f"{_stem(fold)}.metrics.jsonl"

    def oof(self, fold: Fold) -> Path:
        return self.oof_folder / f"{_stem(fold)}.csv"

    def files(self, fold: Fold) -> list[Path]:
        return [self.oof(fold), self.model(fold), self.checkpoint(fold), self.metrics(fold)]

    def manifest(self) -> Manifest:
        file = self.folder / RUN_RECORD
        return _typed(Manifest, read_record(file), file)

    def result(self, fold: Fold) -> FoldResult | None:
        """None unless the fold is finished."""
        if not self.model(fold).exists():
            return None
        file = self.model(fold) / FOLD_RECORD
        return _typed(FoldResult, read_record(file).get("result"), file)

    def results(self) -> list[FoldResult]:
        return [result for fold in self.manifest().models if (result := self.result(fold))]

    def write_oof(self, fold: Fold, rows: pd.DataFrame) -> None:
        cells = rows[list(OOF_COLUMNS)].itertuples(index=False, name=None)
        atomic.write_csv(self.oof(fold), OOF_COLUMNS, cells)

    def read_oof(self, folds: list[Fold]) -> pd.DataFrame:
        tables = [read_table(self.oof(fold), OOF_COLUMNS) for fold in folds]
        rows = pd.concat([pd.DataFrame(table.columns) for table in tables], ignore_index=True)
        numbers = {name: rows[name].map(number) for name in ("score", "fold", "prediction")}
        return rows.assign(**numbers)


def read_record(file: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads(file.read_text(encoding="utf-8")))
        version = int(record["format"])
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise _damaged(file, error) from None
    if version > MODEL_FORMAT:
        raise PhraseMatchError(
            f"{file} has format {version}, and this release reads up to format {MODEL_FORMAT}. "
            "Upgrade phrasematch."
        )
    return record


def _typed(kind: type[T], content: object, file: Path) -> T:
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        raise _damaged(file, error) from None


def _damaged(file: Path, error: Exception) -> PhraseMatchError:
    return PhraseMatchError(
        f"{file} is damaged ({first_line(error)}). Copy it again, or retrain with --overwrite."
    )


def _stem(fold: Fold) -> str:
    return FULL if fold == FULL else f"fold{fold}"
