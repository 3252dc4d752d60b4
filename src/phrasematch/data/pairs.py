"""Checked pairs from a file or a DataFrame: id, anchor, target, context and score."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from phrasematch.data.limits import PHRASE_LETTERS
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, Table, TableLike, read_table
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import MissingColumnError, PhraseMatchError, quoted, validated_as

OPTIONAL = ("id", "context")
# Google's ratings, as what the target is to the anchor.
RELATIONS = {
    "4": "same",
    "3": "synonym",
    "2a": "narrower",
    "2b": "broader",
    "2c": "like structure",
    "1a": "antonym",
    "1b": "part of",
    "1c": "whole of",
    "1d": "same field",
    "0": "unrelated",
}
TEST_COLUMNS = ["id", "anchor", "target", "context"]


def read_pairs(path: TableLike, *, labelled: bool = False, **reading: Any) -> pd.DataFrame:
    """Read a CSV, TSV, zip, xlsx or Parquet file, or a DataFrame. `labelled` asks for scores too.

    `reading` takes `columns`, `scale`, `encoding` and `separator`.
    """
    return pairs_of(Source.of(path, validated_as(Reading, reading, "read_pairs")), labelled)


def pairs_of(source: Source, labelled: bool = False) -> pd.DataFrame:
    table = read_table(source, _required(labelled), OPTIONAL, "train" if labelled else "test")
    return checked_pairs(table, source.reading.scale)


def read_training_pairs(given: TableLike | Source) -> pd.DataFrame:
    """As `read_pairs`, with ids that are unique, because out-of-fold files are joined on them.

    Only a column that `columns` names as the weight is one: a file may mean anything by that word.
    """
    source = Source.of(given)
    weighted = "weight" in source.reading.names
    table = read_table(source, _required(True), (*OPTIONAL, "weight") if weighted else OPTIONAL)
    pairs = checked_pairs(table, source.reading.scale)
    if weighted:
        pairs["weight"] = _weights(table)
    first_rows: dict[str, int] = {}
    for row, name in enumerate(pairs["id"]):
        if (first := first_rows.setdefault(name, row)) != row:
            raise table.error(
                row,
                f"the id {quoted(name)} is also on {table.place(first)}. "
                "Give each row its own id, or remove the id column.",
            )
    return pairs


def read_extra_pairs(source: Source) -> pd.DataFrame:
    """With a weight and a rating for each row, and a score if the table has that column."""
    reading = source.reading
    # --columns may name a score, a rating or a weight that only the main table has.
    roles = ["score", "rating", *({"weight"} & reading.names.keys())]
    present = [role for role in roles if role not in reading.names or _has_column(source, role)]
    table = read_table(source, _required(False), ["context", *present])
    pairs = checked_pairs(table, reading.scale)
    weights = _weights(table) if "weight" in table.columns else 1.0
    return pairs.assign(weight=weights, rating=_ratings(table) or "")


def _has_column(source: Source, role: str) -> bool:
    try:
        read_table(source, _required(False), [role])
    except MissingColumnError:
        return False
    return True


def _weights(table: Table) -> list[float]:
    weights = finite(table, "weight")
    if min(weights) < 0 or not max(weights):
        row = weights.index(min(weights))
        raise table.error(row, "no weight may be below 0, and one must be above. Correct it.")
    return weights


def _ratings(table: Table) -> list[str]:
    return [canonical(cell).removesuffix(".0") for cell in table.columns.get("rating", [])]


def read_numbers(source: Source, names: Sequence[str], member: str = "test") -> pd.DataFrame:
    """Further columns of a table of pairs, row for row."""
    if not names:
        return pd.DataFrame()
    table = read_table(source, [*_required(False), *names], member=member)
    return pd.DataFrame({name: finite(table, name) for name in names})


def read_ratings(path: Source) -> list[str]:
    """For each row of `read_training_pairs`, its class. An empty one is unknown."""
    ratings = _ratings(read_table(path, _required(True), (*OPTIONAL, "rating")))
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
    return checked_pairs(read_table(frame, _required(labelled), ["context"]))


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


def checked_pairs(table: Table, scale: float = 1.0) -> pd.DataFrame:
    return pd.DataFrame(checked_columns(table, scale))


def checked_columns(table: Table, scale: float = 1.0) -> dict[str, list[Any]]:
    rows = len(table.lines)
    columns = {"id": [str(row) for row in range(rows)], "context": [""] * rows, **table.columns}
    text = {name: list(map(tidy, columns[name])) for name in ("anchor", "target", "context")}
    for name, cells in text.items():  # as they will be stored: NFKC can make a text much longer
        for row, cell in enumerate(cells):
            if len(cell) > PHRASE_LETTERS:
                problem = f"has {len(cell):,} characters, and the limit is {PHRASE_LETTERS:,}"
                raise table.error(row, f"the {name} {problem}. Shorten it.")
    for name in ("id", "anchor", "target"):
        for row, cell in enumerate(text.get(name) or map(tidy, columns[name])):
            if not cell:
                raise table.error(row, f"the {name} is empty. Fill it in or remove the row.")
    pairs: dict[str, list[Any]] = {"id": columns["id"], **text}
    if "score" in columns:
        scores = [number(cell) / scale for cell in columns["score"]]
        for row, score in enumerate(scores):
            if not 0 <= score <= 1:
                raise table.error(
                    row,
                    f"the score {quoted(columns['score'][row])} is not a number from 0 to "
                    f"{scale:g}. Correct it, remove the row, or give the highest score as --scale.",
                )
        pairs["score"] = scores
    return pairs
