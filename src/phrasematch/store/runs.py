"""A run's files: where they lie and what they record. Nothing here imports torch."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
from filelock import FileLock

from phrasematch.config import Config, validated
from phrasematch.data.pairs import finite
from phrasematch.data.tables import read_table
from phrasematch.data.text import canonical, digest, plain_words
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import pearson
from phrasematch.runtime import atomic
from phrasematch.store import migrations
from phrasematch.store.names import check_name
from phrasematch.store.records import check_files, identity, read_record, typed, write_record

log = logging.getLogger(__name__)

MODELS, OOF = Path("models"), Path("oof")
MODEL_FORMAT = 6
RUN_RECORD, FOLD_RECORD = "run.json", "fold.json"
OOF_COLUMNS = ("id", "anchor", "target", "context", "score", "fold", "prediction")
FULL = "full"
# Predictions that are made again on another device move a Pearson by far less.
PEARSON_TOLERANCE = 1e-4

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
    run: str | None = None
    """The identity of the run.json that it was trained under."""
    rows: str | None = None
    """The digest of its out-of-fold rows."""
    callbacks: list[str] = field(default_factory=list)
    """The names of the user's callbacks that ran while it trained."""


@dataclass(frozen=True)
class ExtraFile:
    rows: int
    weight: float
    digest: str
    teacher: str
    """For a file without scores: the teacher's name, and its recipe's digest in brackets."""
    source: str = field(compare=False)

    def __str__(self) -> str:
        taught = f", labelled by {self.teacher.rpartition(' ')[0]}" if self.teacher else ""
        return f"{self.source} ({self.rows:,} rows, weight {self.weight:g}{taught})"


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
    """By `anchor_hash`, so that a model can be shared without its training phrases."""
    teaching: dict[str, Any] = field(default_factory=dict)
    """For a student: its teacher's name, and the settings of `distill`."""
    prior_anchors: list[str] = field(default_factory=list)
    """Anchors of other data, whose labels came down to it from a start or a teacher."""
    weights_digest: str = ""
    preset: str = ""
    extra: list[ExtraFile] = field(default_factory=list)
    identical_is_one: bool = False
    """A phrase scores 1 against itself by rule. The model sees a long one cut at two places."""
    aliases: dict[str, list[str]] = field(default_factory=dict)
    """From the hash of each of its anchors, and of the prior ones, to its `anchor_aliases`."""
    columns: dict[str, str] = field(default_factory=dict)
    """From a role to the user's name for its column, where they differ."""
    scale: float = 1.0
    """The highest possible label. Predictions are multiplied by it."""
    group: str = ""
    """The column whose values each stay in one fold."""
    anchor_blocks: dict[str, int] = field(default_factory=dict)
    """With a `group`: anchors that have the same number must share a fold."""
    # Where one of these is empty, the run is not held to it.
    request: str = ""
    """A digest of the preset's name and of the settings that the user stated."""
    revisions: dict[str, str] = field(default_factory=dict)
    """For a backbone from the hub, the commit that the run began with."""
    ratings_digest: str = ""
    part_probes: dict[str, list[float]] = field(default_factory=dict, compare=False)
    """What each part of the user's own computes on fixed input. The last digits vary by machine."""

    @property
    def config(self) -> Config:
        return validated(self.settings, RUN_RECORD)

    @property
    def folds(self) -> list[int]:
        return sorted(set(self.anchor_folds.values()))

    @property
    def models(self) -> list[Fold]:
        return [*self.folds, FULL]

    @property
    def ancestors(self) -> set[str]:
        """The names of its start and its teachers."""
        teachers = [file.teacher.rpartition(" ")[0] for file in self.extra]
        names = {Path(self.config.start_from).name, self.teaching.get("teacher", ""), *teachers}
        return names - {""}

    @property
    def study_digest(self) -> str:
        """Of all the data that a study's trials share: the rows, their folds and the CPC titles."""
        return digest(
            self.data_digest,
            *self.anchor_folds.items(),
            *sorted(self.titles.items()),
            *filter(None, [self.weights_digest]),
            *((file.digest, file.weight, file.teacher) for file in self.extra),
        )

    def with_groups(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Rows of this run. If it had a group, they get the column that `make_folds` reads."""
        if not self.anchor_blocks:
            return rows
        return rows.assign(group=rows["anchor"].map(anchor_hash).map(self.anchor_blocks))

    def spellings(self, anchor: str) -> set[str]:
        """All hashes under which another run may know the anchor that has this hash here."""
        return {anchor, *self.aliases.get(anchor, ())}

    def seen_anchors(self, result: FoldResult | None = None) -> set[str]:
        """The `spellings` of the anchors whose labels have reached that model, or any model."""
        unseen = None if result is None or result.picked_on_held_out else result.fold
        seen, held_out = set[str](), set[str]()
        for anchor, fold in self.anchor_folds.items():
            (held_out if fold == unseen else seen).update(self.spellings(anchor))
        for anchor in self.prior_anchors:
            spellings = self.spellings(anchor)
            if spellings.isdisjoint(held_out):  # or else the guards have kept it from this fold
                seen.update(spellings)
        return seen

    def count_leaked(self, fold: Fold, seen: set[str]) -> int:
        """How many of the anchors that this fold holds out are among another model's `seen`."""
        held_out = [anchor for anchor, home in self.anchor_folds.items() if home == fold]
        return sum(not seen.isdisjoint(self.spellings(anchor)) for anchor in held_out)


def anchor_hash(anchor: str) -> str:
    """Of the anchor as it is spelt."""
    return digest(canonical(anchor))


def anchor_aliases(anchor: str) -> list[str]:
    """Hashes that all spellings of an anchor share.

    The first is that of its `phrase_key`. The others find it in a record that has no aliases.
    """
    words = plain_words(anchor) or [canonical(anchor)]
    return list(dict.fromkeys(digest(mark.join(words)) for mark in ("", " ", "-")))


def aliases_of(anchors: Iterable[str]) -> dict[str, list[str]]:
    return dict(sorted((anchor_hash(anchor), anchor_aliases(anchor)) for anchor in set(anchors)))


def data_digest(pairs: pd.DataFrame) -> str:
    """Of the content, so that the same rows saved in another way are the same data."""
    text = (map(canonical, pairs[name].tolist()) for name in ("anchor", "target", "context"))
    rows = zip(pairs["id"].tolist(), *text, pairs["score"].tolist(), strict=True)
    return digest(*sorted(digest(*row) for row in rows))


@dataclass(frozen=True)
class Stored:
    """What a run and a stack share: a folder in models/, and out-of-fold files in oof/."""

    folder: Path
    RECORD: ClassVar[str]

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(MODELS.absolute() / check_name(name, cls.__name__.lower()))

    @classmethod
    def all(cls) -> list[Self]:
        records = sorted(MODELS.absolute().glob(f"[!.]*/{cls.RECORD}"))
        return [cls(record.parent) for record in records]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def oof_folder(self) -> Path:
        return self.folder.parent.parent / OOF / self.name

    def locks(self) -> Path:
        """Outside the folder, which may be discarded while they are held."""
        folder = self.folder.parent / ".locks" / self.name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def lock(self) -> FileLock:
        """Held while the record is compared, written or discarded."""
        return FileLock(self.locks() / "run")

    def oof(self, fold: Fold) -> Path:
        return self.oof_folder / f"{_stem(fold)}.csv"

    def write_oof(self, fold: Fold, rows: pd.DataFrame) -> None:
        write_oof(self.oof(fold), rows)

    def read_oof(self, folds: Sequence[Fold]) -> pd.DataFrame:
        frames = []
        for fold in folds:
            table = read_table(self.oof(fold), OOF_COLUMNS)
            numbers = {name: finite(table, name) for name in ("score", "fold", "prediction")}
            frames.append(pd.DataFrame({**table.columns, **numbers}))
            self.check_oof(fold, frames[-1])
        return pd.concat(frames, ignore_index=True).astype({"fold": int})

    def check_oof(self, fold: Fold, rows: pd.DataFrame) -> None:
        """Refuse a fold's file that is not the one that was written."""


class Run(Stored):
    RECORD = RUN_RECORD

    def model(self, fold: Fold) -> Path:
        return self.folder / _stem(fold)

    def checkpoint(self, fold: Fold) -> Path:
        return self.folder / f"{_stem(fold)}.checkpoint"

    def metrics(self, fold: Fold) -> Path:
        return self.folder / f"{_stem(fold)}.metrics.jsonl"

    def soft_labels(self, fold: Fold) -> Path:
        """A teacher's scores, kept while its student trains."""
        return self.folder / f"{_stem(fold)}.lesson"

    def stop_file(self, fold: Fold) -> Path:
        """Why its training stopped. It lies beside the locks, as it is no part of the work."""
        return self.folder.parent / ".locks" / self.name / f"stopped-{fold}"

    def files(self, fold: Fold) -> list[Path]:
        kinds = (self.oof, self.model, self.checkpoint, self.metrics, self.soft_labels)
        return [kind(fold) for kind in kinds]

    def manifest(self) -> Manifest:
        file = self.folder / RUN_RECORD
        stored = typed(Manifest, migrations.with_parts(read_record(file, MODEL_FORMAT)), file)
        return replace(stored, settings=migrations.settings(stored.settings))

    def write_manifest(self, manifest: Manifest) -> None:
        write_record(self.folder / RUN_RECORD, MODEL_FORMAT, asdict(manifest))

    def result(self, fold: Fold) -> FoldResult | None:
        """None unless the fold is finished."""
        folder = self.model(fold)
        if not folder.exists():
            return None
        result = typed(FoldResult, read_fold_record(folder).get("result"), folder / FOLD_RECORD)
        this_run = identity(self.folder / RUN_RECORD) if result.run else None
        if result.fold != fold or (this_run and this_run != result.run):
            raise PhraseMatchError(
                f"{folder} was copied from another run or fold, and is not this one's. Move it "
                "away, and repeat the run's `train` command."
            )
        return result

    def tied(self, result: FoldResult, oof: pd.DataFrame | None) -> FoldResult:
        """With what ties a fold to this run and to its predictions, for whoever reads them."""
        rows = None if oof is None else data_digest(oof)
        return replace(result, run=identity(self.folder / RUN_RECORD), rows=rows)

    def check_model(self, fold: Fold) -> None:
        check_files(self.model(fold), read_fold_record(self.model(fold)))

    def check_oof(self, fold: Fold, rows: pd.DataFrame) -> None:
        result = self.result(fold)
        if result is None:  # a study keeps predictions without their models
            return
        other_rows = result.rows not in (None, data_digest(rows))
        if other_rows or not (result.collapsed or scores_as(rows, result.pearson)):
            raise PhraseMatchError(
                f"{self.oof(fold)} was cut short, edited or copied from another run: it is not "
                f"what the model predicted. Delete it, and repeat the `train` command of "
                f"{self.name}, which writes it again."
            )

    def results(self) -> list[FoldResult]:
        return [result for fold in self.manifest().models if (result := self.result(fold))]

    def usable_folds(self) -> list[Fold]:
        """The models to predict with. It warns of whatever makes their scores less than whole."""
        manifest, results, name = self.manifest(), self.results(), self.name
        if not results:
            raise PhraseMatchError(
                f"{name} has no finished fold. Run its `train` command again to finish one."
            )
        if manifest.sample:
            log.warning("%s was trained on the bundled SAMPLE, not on real data.", name)
        healthy = [result.fold for result in results if not result.collapsed]
        for result in results:
            if result.collapsed:
                fate = "is left out" if healthy else "its scores mean nothing"
                log.warning("fold %s of %s collapsed in training, and %s.", result.fold, name, fate)
        used = healthy or [result.fold for result in results]
        finished = {result.fold for result in results}
        missing = [str(fold) for fold in manifest.folds if fold not in finished]
        if missing and finished != {FULL}:
            log.warning(
                "%s is missing fold %s; predicting with %s.",
                name,
                ", ".join(missing),
                ", ".join("the full model" if fold == FULL else f"fold {fold}" for fold in used),
            )
        return used


class Replacement(Run):
    """Where `--overwrite` trains, hidden beside the run, which stays usable meanwhile."""

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.folder.with_name(f".{run.name}.replacement"))

    @property
    def name(self) -> str:
        return self.folder.stem.removeprefix(".")

    @property
    def oof_folder(self) -> Path:
        return self.folder / f".{OOF}"

    def locks(self) -> Path:
        folder = super().locks() / "replacement"
        folder.mkdir(exist_ok=True)
        return folder

    def stop_file(self, fold: Fold) -> Path:
        return self.locks() / f"stopped-{fold}"

    def lock(self) -> FileLock:
        return Run(self.folder.with_name(self.name)).lock()


def write_oof(file: Path, rows: pd.DataFrame) -> None:
    cells = rows[list(OOF_COLUMNS)].itertuples(index=False, name=None)
    atomic.write_csv(file, OOF_COLUMNS, cells)


def scores_as(oof: pd.DataFrame, recorded: float | None) -> bool:
    measured = pearson(oof["score"], oof["prediction"])
    return abs((measured or 0.0) - (recorded or 0.0)) <= PEARSON_TOLERANCE


def read_fold_record(folder: Path) -> dict[str, Any]:
    return migrations.fold(read_record(folder / FOLD_RECORD, MODEL_FORMAT))


def _stem(fold: Fold) -> str:
    return FULL if fold == FULL else f"fold{fold}"
