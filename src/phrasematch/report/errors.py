"""The held-out rows of all runs, as the data of the report's table of errors."""

import math
from typing import Any

import pandas as pd

from phrasematch.data.contexts import code_of, section_of
from phrasematch.data.text import canonical
from phrasematch.metrics import to_quarters
from phrasematch.report.subjects import Subject
from phrasematch.stacking.held_out import keyed

# Scores go into the page as whole millionths, which keeps it small. They are cut and not rounded:
# 0.1249996 would become 0.125, and then be shown as 0.13.
UNITS = 1_000_000


def error_table(subjects: list[Subject]) -> dict[str, Any] | None:
    """In columns, with each anchor, class and rating named once, so that ten runs stay small."""
    tables = {subject.name: keyed(subject.oof) for subject in subjects if subject.oof is not None}
    if not tables:
        return None
    rows = pd.concat(tables.values())
    rows = rows[~rows.index.duplicated()]
    runs = [
        {"name": name, "scores": _in_units(table["prediction"].reindex(rows.index))}
        for name, table in tables.items()
    ]
    classes = _coded(rows["context"].map(code_of).replace("", "none"))
    return {
        "anchor": _coded(rows["anchor"].map(canonical)),
        "class": classes,
        "sections": [section_of(code) for code in classes["names"]],
        "rating": _coded(to_quarters(rows["score"]).map("{:.2f}".format)),
        "target": rows["target"].tolist(),
        "label": rows["score"].tolist(),
        "runs": runs,
        "units": UNITS,
    }


def _coded(cells: "pd.Series[str]") -> dict[str, list[Any]]:
    """The distinct names, and each row's position among them."""
    positions, names = pd.factorize(cells, sort=True)
    return {"names": names.tolist(), "positions": positions.tolist()}


def _in_units(scores: "pd.Series[float]") -> list[int | None]:
    return [None if math.isnan(score) else math.floor(score * UNITS) for score in scores]
