"""An export's files: a record, and a copy of its run or stack with ONNX in place of the weights."""

from dataclasses import asdict, dataclass

from phrasematch.store.names import is_one_folder
from phrasematch.store.records import read_record, typed, write_record
from phrasematch.store.runs import Run, Stored
from phrasematch.store.stacks import Stack

EXPORT_FORMAT = 3
GRAPH = "model.onnx"
# Beside a graph that takes its weights as inputs: the part that depends on them alone.
CONSTANTS_GRAPH = "constants.onnx"


@dataclass(frozen=True)
class Check:
    """One exported model against its original, on the same rows."""

    model: str
    rows: int
    largest_difference: float
    typical_difference: float
    """The root of the mean square."""
    pearson_lost: float | None
    """None without labels."""

    def __str__(self) -> str:
        lost = "" if self.pearson_lost is None else f"; Pearson moves by {-self.pearson_lost:+.4f}"
        return (
            f"{self.model}: on {self.rows:,} rows, scores differ from the original's by "
            f"{self.typical_difference:.5f}, and at most by {self.largest_difference:.5f}{lost}."
        )


@dataclass(frozen=True)
class ExportRecord:
    source: str
    int8: bool
    checks: list[Check]
    request: str
    """A digest of the models and the flags."""
    ratings: bool = False
    """Whether the graphs give the ratings of a model that has learnt them."""

    def __post_init__(self) -> None:
        if not is_one_folder(self.source):
            raise ValueError("the source's name is a path")


class Export(Stored):
    RECORD = "export.json"

    def record(self) -> ExportRecord:
        file = self.folder / self.RECORD
        return typed(ExportRecord, read_record(file, EXPORT_FORMAT), file)

    def content(self) -> Run | Stack:
        folder = self.folder / self.record().source
        return Stack(folder) if (folder / Stack.RECORD).exists() else Run(folder)

    def write_record(self, record: ExportRecord) -> None:
        write_record(self.folder / self.RECORD, EXPORT_FORMAT, asdict(record))
