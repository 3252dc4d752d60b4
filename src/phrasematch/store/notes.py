"""What is known about a run or a stack beside its record: a user's note, and why a fold stopped."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from numbers import Real
from pathlib import Path

from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError, TrainingFailedError, first_line
from phrasematch.runtime.faults import is_out_of_memory
from phrasematch.store import catalogue, locks
from phrasematch.store.records import read_record, typed, write_record
from phrasematch.store.runs import MODEL_FORMAT, Fold, Run, Stored

NOTE = "note.json"
# Written before the fold starts, since a killed process writes nothing.
KILLED = "killed"


@dataclass(frozen=True)
class Note:
    text: str = ""
    leaderboard: float | None = None

    @classmethod
    def of(cls, stored: Stored) -> "Note":
        file = stored.folder / NOTE
        return typed(cls, read_record(file, MODEL_FORMAT), file) if file.exists() else cls()


def note(name: str | Path, text: str | None = None, *, leaderboard: float | None = None) -> None:
    """Give a run or a stack a note, a leaderboard score or both, as `phrasematch note` does."""
    model = catalogue.find(name)
    if model.folder.is_relative_to(catalogue.PACKAGE):
        raise PhraseMatchError(f"{model.name} is part of the package. Name a run of your own.")
    if text is None and leaderboard is None:
        raise PhraseMatchError("there is nothing to note. Give a text, --leaderboard, or both.")
    if leaderboard is not None and not (isinstance(leaderboard, Real) and -1 <= leaderboard <= 1):
        raise PhraseMatchError(f"{leaderboard!r} is no Pearson. Give a score such as 0.8512.")
    with model.lock():
        noted = Note.of(model)
        if text is not None:
            noted = replace(noted, text=tidy(str(text)))
        if leaderboard is not None:
            noted = replace(noted, leaderboard=float(leaderboard))
        write_record(model.folder / NOTE, MODEL_FORMAT, asdict(noted))


@contextmanager
def noting_stops(run: Run, fold: Fold) -> Iterator[None]:
    file = run.stop_file(fold)

    def write(cause: str) -> None:
        with suppress(OSError):  # a full disk must be reported by the write that matters
            file.write_text(cause, "utf-8")

    write(KILLED)
    try:
        yield
    except BaseException as error:
        write(_cause(error))
        raise
    file.unlink(missing_ok=True)


def why_unfinished(run: Run, fold: Fold) -> str | None:
    """None for a fold that was never begun."""
    if not run.stop_file(fold).exists():
        return "unfinished" if run.checkpoint(fold).exists() else None
    with suppress(OSError), run.lock():  # the folder may be read-only
        if str(fold) in locks.busy_folds(run):
            return "unfinished: training now"
    return f"unfinished: {run.stop_file(fold).read_text('utf-8', 'replace')}"


def _cause(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, TrainingFailedError):
        return error.outcome
    return "out of memory" if is_out_of_memory(error) else first_line(error)[:80]
