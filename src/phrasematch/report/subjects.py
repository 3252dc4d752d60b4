"""What the report knows about one run or stack."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.data.contexts import code_of, section_of
from phrasematch.data.text import canonical
from phrasematch.metrics import Interval, interval, number_anchors, pearson, pearson_draws
from phrasematch.report import listing
from phrasematch.report.outside import OutsideFile, folds_of
from phrasematch.stacking.held_out import keyed
from phrasematch.stacking.record import StackRecord, held_out_rows
from phrasematch.store.catalogue import Model
from phrasematch.store.runs import Fold, Run

log = logging.getLogger(__name__)

GROUP_SIZES = {"1 to 10": 10, "11 to 20": 20, "21 to 30": 30, "31 to 45": 45, "46 or more": 1e9}
# Fewer anchors than this give a Pearson, and an interval, that mean nothing.
LEAST_ANCHORS = 3


@dataclass(frozen=True)
class Estimate:
    label: str
    rows: int
    pearson: float | None
    interval: Interval | None


@dataclass(frozen=True)
class Subject:
    name: str
    facts: dict[str, Any]
    """A row of `list_runs`."""
    oof: pd.DataFrame | None
    history: dict[Fold, pd.DataFrame]
    stack: StackRecord | None

    @classmethod
    def read(cls, model: Model) -> "Subject":
        oof = held_out_rows(model)
        facts = listing.summary(model, oof)
        if not isinstance(model, Run):
            record = StackRecord.read(model)
            return cls(model.name, facts, oof, {}, record)
        manifest = model.manifest()
        logs = {fold: _history(model.metrics(fold)) for fold in manifest.models}
        history = {fold: lines for fold, lines in logs.items() if not lines.empty}
        return cls(model.name, facts, oof, history, None)

    @classmethod
    def outside(cls, file: OutsideFile, known: list[pd.DataFrame]) -> "Subject":
        content = file.read(known)
        oof = content.rows
        notes = []
        if content.leak:
            notes.append(f"optimistic: {content.leak}")
        if content.filler:
            notes.append(f"{content.filler} They are left out.")
        facts = {
            **dict.fromkeys([*listing.DESCRIPTION, *listing.HISTORY], ""),
            **listing.scored(oof),
            "name": file.name,
            "backbone": "an outside file",
            "folds": folds_of(oof),
            "leaderboard": None,
            "notes": " ".join(notes),
        }
        return cls(file.name, facts, oof, {}, None)


def estimate(label: str, rows: pd.DataFrame) -> Estimate:
    draws = pearson_draws(rows["score"], rows[["prediction"]].to_numpy(), rows["anchor"])
    return Estimate(
        label, len(rows), pearson(rows["score"], rows["prediction"]), interval(draws[:, 0])
    )


def by_section(oof: pd.DataFrame) -> list[Estimate]:
    return _estimates(oof, oof["context"].map(section_of).replace("", "none"))


def by_group_size(oof: pd.DataFrame) -> list[Estimate]:
    keys = [oof["anchor"].map(canonical), oof["context"].map(code_of)]
    sizes = oof["target"].map(canonical).groupby(keys).transform("nunique")
    return _estimates(oof, pd.cut(sizes, [0, *GROUP_SIZES.values()], labels=list(GROUP_SIZES)))


def worst(oof: pd.DataFrame, count: int) -> pd.DataFrame:
    errors = (oof["prediction"] - oof["score"]).round(7)
    return oof.assign(error=errors).loc[errors.abs().nlargest(count).index]


def shared_predictions(subjects: list[Subject]) -> list[pd.DataFrame]:
    """For each set of runs that share held-out rows: a column a run, on those rows."""
    frames: list[pd.DataFrame] = []
    for subject in subjects:
        if subject.oof is None or subject.stack:
            continue
        column = keyed(subject.oof)["prediction"].rename(subject.name)
        for position, frame in enumerate(frames):
            joined = frame.join(column, how="inner")
            if len(joined) > 1:
                frames[position] = joined
                break
        else:
            frames.append(column.to_frame())
    return [frame for frame in frames if frame.shape[1] > 1]


def _estimates(oof: pd.DataFrame, labels: "pd.Series[Any]") -> list[Estimate]:
    return [
        estimate(str(label), rows)
        for label, rows in oof.groupby(labels, observed=True)
        if number_anchors(rows["anchor"])[1] >= LEAST_ANCHORS
    ]


def _history(file: Path) -> pd.DataFrame:
    columns = ["kind", "step", "epoch", "loss", "learning_rate", "pearson"]
    if not file.exists():
        return pd.DataFrame(columns=columns)
    try:
        # What follows the last line break is a line that a running or killed fold has not ended.
        *lines, _unfinished = file.read_text("utf-8").split("\n")
        entries = [dict(json.loads(line)) for line in lines]
        return pd.DataFrame(entries, columns=columns).astype(dict.fromkeys(columns[1:], float))
    except (ValueError, TypeError):
        log.warning("%s is damaged, so its curves are left out.", file)
        return pd.DataFrame(columns=columns)
