"""The held-out rows of all runs, as the data of the report's table of errors."""

from typing import Any

import pandas as pd

from phrasematch.data.contexts import code_of
from phrasematch.data.text import canonical
from phrasematch.report.subjects import Subject
from phrasematch.stacking.held_out import keyed


def error_table(subjects: list[Subject]) -> dict[str, Any] | None:
    """In columns, with each anchor and class named once, so that ten full runs stay small."""
    tables = {one.name: keyed(one.oof) for one in subjects if one.oof is not None}
    if not tables:
        return None
    rows = pd.concat(tables.values())
    rows = rows[~rows.index.duplicated()]
    anchor, anchors = pd.factorize(rows["anchor"].map(canonical))
    code, codes = pd.factorize(rows["context"].map(code_of))
    runs = []
    for name, table in tables.items():
        thousandths = (1000 * table["prediction"].reindex(rows.index)).round()
        scores = [None if value != value else int(value) for value in thousandths.tolist()]
        runs.append({"name": name, "scores": scores})
    return {
        "anchors": anchors.tolist(),
        "classes": codes.tolist(),
        "anchor": anchor.tolist(),
        "class": code.tolist(),
        "target": rows["target"].tolist(),
        "label": rows["score"].round(3).tolist(),
        "runs": runs,
    }
