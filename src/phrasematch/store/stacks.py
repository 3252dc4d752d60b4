"""A stack's files. Its folder holds its members too, so it can be moved, and outlives them."""

import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from phrasematch import atomic
from phrasematch.blending.blend import Blend
from phrasematch.metrics import Interval
from phrasematch.store.names import is_one_folder
from phrasematch.store.records import read_record, typed, write_record
from phrasematch.store.runs import RUN_RECORD, Run, Stored

STACK_FORMAT = 2


@dataclass(frozen=True)
class Standing:
    """A member's or a blender's out-of-fold result. The gain is over the best member."""

    name: str
    pearson: float | None
    interval: Interval | None
    gain: float | None
    gain_interval: Interval | None


@dataclass(frozen=True)
class StackRecord:
    blender: str
    members: list[Standing]
    blenders: list[Standing]
    externals: list[str]
    """The members that are a teammate's files."""
    correlations: list[list[float | None]]
    flattered: bool
    """Whether a member's epoch was picked on its held-out fold."""
    request: str
    """A digest of all that went into the fit."""
    sample: bool
    has_contexts: bool
    data_digest: str
    anchor_folds: dict[str, int]
    blend: Blend
    shared_folds: list[int] = field(default_factory=list)
    """If a member lacks some folds: those that all have, on which the blend was fitted."""

    def __post_init__(self) -> None:
        if not self.blend.terms or min(term.spread for term in self.blend.terms.values()) <= 0:
            raise ValueError("the blend has no usable member")
        if not all(map(is_one_folder, self.blend.terms)):
            raise ValueError("a member's name is a path")

    @property
    def folds(self) -> list[int]:
        return sorted(set(self.anchor_folds.values()))

    @property
    def scored_folds(self) -> list[int]:
        return self.shared_folds or self.folds


class Stack(Stored):
    RECORD = "stack.json"

    def record(self) -> StackRecord:
        file = self.folder / self.RECORD
        return typed(StackRecord, read_record(file, STACK_FORMAT), file)

    def member(self, name: str) -> Run:
        return Run(self.folder / "members" / name)

    def external(self, name: str) -> Path:
        return self.folder / "external" / f"{name}.csv"

    def write_record(self, record: StackRecord) -> None:
        write_record(self.folder / self.RECORD, STACK_FORMAT, asdict(record))

    def adopt(self, run: Run) -> None:
        copy = self.member(run.name)
        copy.folder.mkdir(parents=True)
        shutil.copyfile(run.folder / RUN_RECORD, copy.folder / RUN_RECORD)
        for result in run.results():
            run.check_model(result.fold)
            source, target = run.model(result.fold), copy.model(result.fold)
            shutil.copytree(source, target, copy_function=_copy)


def _copy(source: str, target: str) -> None:
    """Only the weights are linked: a person might edit one of the other files in place."""
    (atomic.link_or_copy if source.endswith(".safetensors") else shutil.copyfile)(source, target)
