"""The tables that `runs` and `presets` print."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from phrasematch.metrics import shown
from phrasematch.report.listing import best_first
from phrasematch.runtime.console import duration, size

Row = Mapping[Hashable, Any]


def runs(listed: pd.DataFrame) -> str:
    """A ranking for each set of held-out rows, of all the runs that held those rows out."""
    records = listed.to_dict("records")
    row_sets = {(run["rows"], run["rows_digest"]) for run in records if run["rows"]}
    blocks = [_ranking(records, rows, digest) for rows, digest in sorted(row_sets, reverse=True)]
    if unscored := [run for run in records if not run["rows"]]:
        cells = [_figures(run, None) for run in unscored]
        remarks = [_remarks(run) for run in unscored]
        blocks.append(f"With no held-out score:\n{_table(cells, remarks)}")
    if len(row_sets) > 1:
        blocks.append(
            "Compare figures only within one table. `phrasematch compare A B` takes any two."
        )
    return "\n\n".join(blocks)


def presets(listed: pd.DataFrame) -> str:
    cells = []
    for preset in listed.to_dict("records"):
        is_measured = pd.notna(preset["pearson"])
        cells.append(
            {
                "preset": preset["name"],
                "pearson": f"{preset['pearson']:.3f}" if is_measured else "unmeasured",
                "minutes": _amount(preset["minutes"]),
                "GiB": _amount(preset["memory_gib"]),
                "measured on": preset["hardware"] or "-",
                "backbone": preset["backbone"],
            }
        )
    explanation = (
        "Figures are for training fold 0 of five on the competition's data, and - is unmeasured.\n"
        "GiB is the peak memory, on a GPU that of the GPU. docs/results.md has the method.\n"
        "Use one with `phrasematch train --fold 0 --config PRESET`."
    )
    return f"{_table(cells, [[] for _ in cells])}\n\n{explanation}"


def _amount(value: float | None) -> str:
    return "-" if pd.isna(value) else f"{value:g}"


def _ranking(records: Sequence[Row], rows: int, digest: str) -> str:
    ranked = [run for run in records if digest in run["pearson_on"]]
    ranked.sort(key=lambda run: best_first(run["pearson_on"][digest]))
    cells, remarks = [], []
    for run in ranked:
        cells.append(_figures(run, run["pearson_on"][digest]))
        if run["rows_digest"] == digest:
            remarks.append(_remarks(run))
        else:
            remarks.append([f"on these rows alone, of its {run['rows']:,}"])
    return f"Scored on the same {rows:,} held-out rows:\n{_table(cells, remarks)}"


def _figures(run: Row, pearson: float | None) -> dict[str, str]:
    return {
        "name": run["name"],
        "folds": ",".join(map(str, run["folds"])) or "none",
        "pearson": _score(pearson),
        "leaderboard": _score(run["leaderboard"]),
        "date": run["date"],
        "time": duration(run["seconds"]),
        "size": size(run["bytes"]),
    }


def _remarks(run: Row) -> list[str]:
    """What sets the run apart."""
    settings = f"--config {run['preset']} {run['changes']}" if run["preset"] else run["backbone"]
    note = f'"{run["note"]}"' if run["note"] else ""
    return [text for text in (settings, run["notes"], note) if text]


def _score(value: float | None) -> str:
    return "-" if pd.isna(value) else shown(value)


def _table(cells: Sequence[Mapping[str, str]], remarks: Sequence[Sequence[str]]) -> str:
    """A line for each row of `cells`, with its remarks under it."""
    widths = {name: max(len(name), *(len(row[name]) for row in cells)) for name in cells[0]}
    lines = ["  ".join(name.ljust(width) for name, width in widths.items())]
    for row, texts in zip(cells, remarks, strict=True):
        lines.append("  ".join(row[name].ljust(width) for name, width in widths.items()))
        lines += [f"    {text}" for text in texts]
    return "\n".join(line.rstrip() for line in lines)
