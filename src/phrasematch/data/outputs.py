"""What --output may replace, and the tables of results that commands write there."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from phrasematch.data.workbooks import is_own_workbook, write_workbook
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic

# How each command's CSV file begins. A submission is told from a user's labels by its decimals.
_RELATIONS = "relation,probability"
_DOCUMENTS = ",title,date,classes,link,field,sentence,matches"
BEGINNINGS = {
    "predict": rf"id,score\n.*,\"?[01]\.\d{{7}}\"?\n|id,score,{_RELATIONS}\n",
    "search": rf"(query_id,)?anchor,context,rank,id,target,score({_DOCUMENTS})?(,{_RELATIONS})?\n",
    "synonyms": rf"anchor,context,rank,target,score,{_RELATIONS},documents,id,sentence\n",
    "rank": rf"rank,(id,)?target,score(,{_RELATIONS})?\n",
}
_FORMULA = re.compile(r"[\t\r]|\s*(?!-\d+$)[-+=@]")


def check_replaceable(
    path: Path, command: str, is_own: Callable[[Path], bool], overwrite: bool
) -> None:
    """An empty file holds no work, and a pipe or a device is written to, not replaced."""
    if path.is_dir():
        raise PhraseMatchError(f"{path} is a folder.", "Name a file as --output.")
    if overwrite or not path.is_file() or not path.stat().st_size:
        return
    if not (is_own_workbook(path, command) or is_own(path)):
        raise PhraseMatchError(
            f"{path} exists and is not an earlier output of `{command}`.",
            "Choose another --output, or replace it with --overwrite.",
        )


def output_path(given: str | Path, command: str, input: Path | None, overwrite: bool) -> Path:
    """Where a command may write its table. Call it before the work."""
    path = Path(given).expanduser()
    others = () if command == "predict" else (".xlsx", ".parquet")
    suffix = path.suffix.lower()
    if suffix in (".tsv", ".xlsx", ".xls", ".parquet", ".zip") and suffix not in others:
        kinds = " or ".join((".csv", *others))
        raise PhraseMatchError(f"`{command}` cannot write {path}. End --output in {kinds}.")
    if input and path.is_file() and path.samefile(input):
        raise PhraseMatchError(f"{path} is the input, which would be lost.", "Change --output.")

    def is_own(path: Path) -> bool:
        return re.match(BEGINNINGS[command], _beginning(path)) is not None

    check_replaceable(path, command, is_own, overwrite)
    return path


def write_results(path: Path, command: str, table: pd.DataFrame) -> None:
    """In the format that the suffix names, or else as CSV that no spreadsheet runs."""
    table, suffix = table.round(7), path.suffix.lower()
    if suffix == ".xlsx":
        write_workbook(path, command, {command: table})
    elif suffix == ".parquet":
        atomic.write_bytes(path, table.to_parquet(index=False))
    else:
        rows = (list(map(_as_text, row)) for row in table.itertuples(index=False))
        atomic.write_csv(path, list(table.columns), rows)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _beginning(path: Path) -> str:
    """The first lines, or a Parquet file's header as CSV would have it."""
    with path.open("rb") as file:
        start = file.read(4096)
    if not start.startswith(b"PAR1"):
        return start.decode("latin-1")
    import pyarrow.parquet

    try:
        return ",".join(pyarrow.parquet.read_schema(path).names) + "\n"
    except (pyarrow.ArrowException, OSError):
        return ""
