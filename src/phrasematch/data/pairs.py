"""Checked pairs from a file or a DataFrame: id, anchor, target, context and score."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from phrasematch.data.limits import PHRASE_LETTERS
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, Table, TableLike, read_table
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import (
    MissingColumnError,
    PhraseMatchError,
    quoted,
    quoted_list,
    validated_as,
)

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
BOOLEANS = {"true": 1.0, "false": 0.0}
NO_VALUE = ("nan", "na", "n/a", "#n/a", "null")
TEST_COLUMNS = ["id", "anchor", "target", "context"]


def read_pairs(path: TableLike, *, labelled: bool = False, **reading: Any) -> pd.DataFrame:
    """Read a CSV, TSV, zip, xlsx or Parquet file, or a DataFrame. `labelled` asks for scores too.

    `reading` takes `columns`, `scale`, `encoding` and `separator`.
    """
    return pairs_of(Source.of(path, validated_as(Reading, reading, "read_pairs")), labelled)


def pairs_of(source: Source, labelled: bool = False, ids: bool = True) -> pd.DataFrame:
    """Without `ids`, the rows are numbered from 0, whatever ids the table has."""
    optional = OPTIONAL if ids else ["context"]
    table = read_table(source, _required(labelled), optional, "train" if labelled else "test")
    return checked_pairs(table, source.reading.scale)


def read_training_pairs(place: TableLike | Source) -> pd.DataFrame:
    """As `read_pairs`, with ids that are unique, because out-of-fold files are joined on them.

    A column is the weight or the group only if the user says so: a file may mean anything by those
    words.
    """
    source = Source.of(place)
    table = read_table(source, _required(True), [*OPTIONAL, *_stated_roles(source)])
    pairs = checked_pairs(table, source.reading.scale)
    if "weight" in table.columns:
        pairs["weight"] = _weights(table)
    if "group" in table.columns:
        pairs["group"] = groups = list(map(canonical, table.columns["group"]))
        if "" in groups:
            problem = f"the {source.group} is empty, and --group needs it. Fill it in."
            raise table.error(groups.index(""), problem)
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
    """With a weight and a rating for each row, and a score and a group if the table has those."""
    # The flags may name columns that only the main table has.
    stated = {*source.reading.names, *_stated_roles(source)}
    roles = ["score", "rating", *_stated_roles(source)]
    present = [role for role in roles if role not in stated or has_column(source, role)]
    table = read_table(source, _required(False), ["context", *present])
    pairs = checked_pairs(table, source.reading.scale)
    if "group" in table.columns:
        pairs["group"] = list(map(canonical, table.columns["group"]))
    weights = _weights(table) if "weight" in table.columns else 1.0
    return pairs.assign(weight=weights, rating=_ratings(table) or "")


def _stated_roles(source: Source) -> list[str]:
    is_stated = {"weight": "weight" in source.reading.names, "group": bool(source.group)}
    return [role for role in is_stated if is_stated[role]]


def has_column(source: Source, role: str) -> bool:
    try:
        return role in read_table(source, _required(False), [role]).columns
    except MissingColumnError:
        return False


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


def check_frame(frame: object) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise PhraseMatchError(
            f"expected a DataFrame and got {type(frame).__name__}. `read_pairs` reads a file."
        )


def pairs_from_frame(frame: pd.DataFrame, *, labelled: bool = False) -> pd.DataFrame:
    check_frame(frame)
    return pairs_of(Source(frame), labelled, ids=False)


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
    count = len(table.lines)
    defaults = {"id": [str(row) for row in range(count)], "context": [""] * count}
    columns = {**defaults, **table.columns}
    texts = {name: list(map(tidy, columns[name])) for name in ("anchor", "target", "context")}
    for name, cells in texts.items():  # as they will be stored: NFKC can make a text much longer
        for row, cell in enumerate(cells):
            if len(cell) > PHRASE_LETTERS:
                problem = f"has {len(cell):,} characters, and the limit is {PHRASE_LETTERS:,}"
                raise table.error(row, f"the {name} {problem}. Shorten it.")
    # An id is returned as it came, so it is tidied only for this check.
    tidied = {"id": list(map(tidy, columns["id"])), **texts}
    for name in ("id", "anchor", "target"):
        if "" in tidied[name]:
            row = tidied[name].index("")
            raise table.error(row, f"the {name} is empty. Fill it in or remove the row.")
    pairs: dict[str, list[Any]] = {"id": columns["id"], **texts}
    if "score" in columns:
        pairs["score"] = _scores(table, scale)
    return pairs


def label(text: str) -> float:
    """As `number`, where True is 1 and False is 0."""
    value = number(text)
    return BOOLEANS.get(canonical(text), value) if math.isnan(value) else value


def _scores(table: Table, scale: float) -> list[float]:
    cells = table.columns["score"]
    scores = [label(cell) / scale for cell in cells]
    bad_rows = [row for row, score in enumerate(scores) if not 0 <= score <= 1]
    if not bad_rows:
        return scores
    word_rows = [row for row in bad_rows if math.isnan(scores[row]) and _is_word(cells[row])]
    if len(word_rows) > len(cells) / 2:
        classes = sorted({tidy(cells[row]) for row in word_rows})
        raise table.error(
            word_rows[0],
            f"the labels are class names ({quoted_list(classes)}), and phrasematch predicts one "
            "number for a pair. If the classes have an order, replace each by a number, such as "
            "0, 0.5 and 1.",
        )
    row = bad_rows[0]
    remedy = "Correct it, or remove the row."
    if scores[row] > 1:
        remedy = "Correct it, remove the row, or give the highest score as --scale."
    raise table.error(
        row, f"the score {quoted(cells[row])} is not a number from 0 to {scale:g}. {remedy}"
    )


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and canonical(cell) not in NO_VALUE
