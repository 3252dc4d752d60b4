"""What a stack records: its blend, and how its members and blenders scored."""

from dataclasses import asdict, dataclass, field

import pandas as pd

from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import Interval
from phrasematch.stacking.blend import Blend
from phrasematch.store.catalogue import Model
from phrasematch.store.names import is_one_folder
from phrasematch.store.records import read_record, typed, write_record
from phrasematch.store.runs import scores_as
from phrasematch.store.stacks import STACK_FORMAT, Stack


@dataclass(frozen=True)
class Result:
    """A member's or a blender's out-of-fold result. The gain is over the best member."""

    name: str
    pearson: float | None
    interval: Interval | None
    gain: float | None
    gain_interval: Interval | None


@dataclass(frozen=True)
class StackRecord:
    blender: str
    members: list[Result]
    blenders: list[Result]
    externals: list[str]
    """The members that are a teammate's files."""
    correlations: list[list[float | None]]
    flattered: bool
    """The stored name of `picked_on_held_out`."""
    request: str
    """A digest of all that went into the fit."""
    sample: bool
    has_contexts: bool
    data_digest: str
    anchor_folds: dict[str, int]
    blend: Blend
    shared_folds: list[int] = field(default_factory=list)
    """If a member lacks some folds: those that all have, on which the blend was fitted."""
    columns: list[str] = field(default_factory=list)
    """The user's own columns of numbers that the trees read."""

    def __post_init__(self) -> None:
        if not self.blend.terms or min(term.spread for term in self.blend.terms.values()) <= 0:
            raise ValueError("the blend has no usable member")
        if not all(map(is_one_folder, self.blend.terms)):
            raise ValueError("a member's name is a path")

    @property
    def picked_on_held_out(self) -> bool:
        """Whether a member's epoch was picked on its held-out fold."""
        return self.flattered

    @property
    def kept(self) -> Result:
        [result] = [result for result in self.blenders if result.name == self.blender]
        return result

    @property
    def folds(self) -> list[int]:
        return sorted(set(self.anchor_folds.values()))

    @property
    def scored_folds(self) -> list[int]:
        return self.shared_folds or self.folds

    @classmethod
    def read(cls, stack: Stack) -> "StackRecord":
        file = stack.folder / stack.RECORD
        return typed(cls, read_record(file, STACK_FORMAT), file)

    def write(self, stack: Stack) -> None:
        write_record(stack.folder / stack.RECORD, STACK_FORMAT, asdict(self))


def held_out_rows(model: Model) -> pd.DataFrame | None:
    if not isinstance(model, Stack):
        finished = filter(model.result, model.manifest().folds)
        folds = [fold for fold in finished if model.oof(fold).exists()]
        return model.read_oof(folds) if folds else None
    record = StackRecord.read(model)
    folds = [fold for fold in record.scored_folds if model.oof(fold).exists()]
    if not folds:
        return None
    rows = model.read_oof(folds)
    if folds == record.scored_folds and not scores_as(rows, record.kept.pearson):
        raise PhraseMatchError(
            f"the files in {model.oof_folder} are not what {model.name} predicted.",
            "Delete them and repeat its `stack` command, which writes them again.",
        )
    return rows
