"""Checked pairs from a file or a DataFrame: id, anchor, target, context and score."""

import math
from pathlib import Path

import pandas as pd

from phrasematch.data.formats import cell_text
from phrasematch.data.limits import PHRASE_LETTERS
from phrasematch.data.tables import Table, read_table
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import PhraseMatchError, quoted, some

OPTIONAL = ("id", "context")
TEST_COLUMNS = ["id", "anchor", "target", "context"]


def read_pairs(path: str | Path, *, labelled: bool = False) -> pd.DataFrame:
    """Read a CSV, TSV, zip, xlsx or Parquet file. With `labelled`, it must have scores too."""
    member = "train" if labelled else "test"
    return _checked(read_table(Path(path), _required(labelled), OPTIONAL, member))


def read_training_pairs(path: Path) -> pd.DataFrame:
    """As `read_pairs`, with ids that are unique, because out-of-fold files are joined on them."""
    table = read_table(path, _required(True), OPTIONAL)
    pairs = _checked(table)
    first_rows: dict[str, int] = {}
    for row, name in enumerate(pairs["id"]):
        if (first := first_rows.setdefault(name, row)) != row:
            raise table.error(
                row,
                f"the id {quoted(name)} is also on {table.place(first)}. "
                "Give each row its own id, or remove the id column.",
            )
    return pairs


def read_ratings(path: Path) -> list[str]:
    """For each row of `read_training_pairs`, its class. An empty one is unknown."""
    cells = read_table(path, _required(True), (*OPTIONAL, "rating")).columns.get("rating", [])
    ratings = [canonical(cell).removesuffix(".0") for cell in cells]
    if len(set(ratings) - {""}) < 2:
        raise PhraseMatchError(
            f"{path} has no column `rating` with two or more classes. Train on Google's release "
            "(`phrasematch download --source google`), or leave out --rating-weight."
        )
    return ratings


def pairs_from_frame(frame: pd.DataFrame, *, labelled: bool = False) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise PhraseMatchError(
            f"expected a DataFrame and got {type(frame).__name__}. `read_pairs` reads a file."
        )
    names = [canonical(str(name)) for name in frame.columns]
    columns = {}
    for name in (*_required(labelled), "context"):
        if names.count(name) == 1:
            values = frame.iloc[:, names.index(name)]
            cells = zip(values.tolist(), values.isna().tolist(), strict=True)
            columns[name] = ["" if missing else cell_text(value) for value, missing in cells]
        elif name in names or name != "context":
            raise PhraseMatchError(
                f"the DataFrame needs one column named {name}, and has {some(names, 8) or 'none'}."
            )
    return _checked(Table("the pairs", columns, list(frame.index), "row"))


def number(text: str) -> float:
    """The value of a cell, with a decimal point or comma, or NaN."""
    try:
        return float(tidy(text).replace(",", ".").replace("_", "?"))
    except ValueError:
        return math.nan


def finite(table: Table, name: str) -> list[float]:
    """A column in which every cell must be a number."""
    values = [number(cell) for cell in table.columns[name]]
    for row, value in enumerate(values):
        if not math.isfinite(value):
            cell = quoted(table.columns[name][row])
            raise table.error(row, f"the {name} {cell} is not a number. Write the file again.")
    return values


def _required(labelled: bool) -> tuple[str, ...]:
    return ("anchor", "target", "score") if labelled else ("anchor", "target")


def _checked(table: Table) -> pd.DataFrame:
    rows = len(table.lines)
    columns = {"id": [str(row) for row in range(rows)], "context": [""] * rows, **table.columns}
    for name in ("anchor", "target", "context"):
        for row, cell in enumerate(columns[name]):
            if len(cell) > PHRASE_LETTERS:
                problem = f"has {len(cell):,} characters, and the limit is {PHRASE_LETTERS:,}"
                raise table.error(row, f"the {name} {problem}. Shorten it.")
    for name in ("id", "anchor", "target"):
        for row, cell in enumerate(columns[name]):
            if not tidy(cell):
                raise table.error(row, f"the {name} is empty. Fill it in or remove the row.")
    text = {name: list(map(tidy, columns[name])) for name in ("anchor", "target", "context")}
    pairs = pd.DataFrame({"id": columns["id"], **text})
    if "score" in columns:
        scores = [number(cell) for cell in columns["score"]]
        for row, score in enumerate(scores):
            if not 0 <= score <= 1:
                raise table.error(
                    row,
                    f"the score {quoted(columns['score'][row])} is not a number from 0 to 1. "
                    "Correct or rescale it, or remove the row.",
                )
        pairs["score"] = scores
    return pairs
