"""Whether one run, stack or group of seeds is better than another, on the rows that both have."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
import pandas as pd

from phrasematch.data.contexts import code_of, section_of
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, changes
from phrasematch.features.wording import Phrase, overlap
from phrasematch.metrics import (
    Floats,
    Interval,
    margin,
    number_anchors,
    paired_difference,
    pearsons,
    span,
)
from phrasematch.report import outside
from phrasematch.report.listing import read_oof
from phrasematch.report.outside import OutsideFile
from phrasematch.runtime.console import console
from phrasematch.stacking import held_out
from phrasematch.stacking.record import StackRecord
from phrasematch.store import locks
from phrasematch.store.catalogue import Model
from phrasematch.store.runs import Run
from phrasematch.store.stacks import Stack

# Where no seed was repeated: a fold's standard deviation. benchmarks/seeds.py finds about 0.004.
ASSUMED_NOISE = 0.005

Names = str | Path | Iterable[str | Path]
Side = Model | OutsideFile
MOVED = 5


@dataclass(frozen=True)
class Slice:
    by: str
    value: str
    rows: int
    error_a: float
    """The root of the mean squared error. Within one label there is no Pearson."""
    error_b: float
    difference: float | None
    """B's Pearson minus A's."""


@dataclass(frozen=True)
class MovedRow:
    anchor: str
    target: str
    context: str
    label: float
    a: float
    b: float


@dataclass(frozen=True)
class Comparison:
    a: list[str]
    b: list[str]
    rows: int
    anchors: int
    folds: list[int]
    pearson_a: float
    """The mean over its runs."""
    pearson_b: float
    difference: float
    """B's minus A's."""
    interval: Interval | None
    """Of the difference, over other draws of the anchors. It covers 95%."""
    seed_noise: float | None
    """The standard deviation of one run's Pearson between seeds, if a side has several."""
    margin: float | None
    """The least difference that counts, given both kinds of noise."""
    better: Literal["a", "b"] | None
    verdict: str
    notes: list[str]
    slices: list[Slice]
    changes: list[str]
    """The settings and the data in which B differs from A."""
    gained: list[Slice]
    """The anchors and the classes whose sum of squared errors fell most."""
    lost: list[Slice]
    gained_rows: list[MovedRow]
    lost_rows: list[MovedRow]

    def __str__(self) -> str:
        noise = "unknown" if self.seed_noise is None else f"{self.seed_noise:.4f}"
        changed = ["From A to B:", *(f"  {change}" for change in self.changes)]
        folds = f", fold {', '.join(map(str, self.folds))}" if self.folds else ""
        tables = [_slice_table(self.slices)]
        for word, slices, rows in (
            ("gained", self.gained, self.gained_rows),
            ("lost", self.lost, self.lost_rows),
        ):
            if rows:
                tables += [f"B {word} most on:", _slice_table(slices), _row_table(rows)]
        return "\n".join(
            [
                f"On the {self.rows:,} held-out rows that all have "
                f"({self.anchors:,} anchors{folds}):",
                f"A  Pearson {self.pearson_a:.4f}  {', '.join(self.a)}",
                f"B  Pearson {self.pearson_b:.4f}  {', '.join(self.b)}",
                f"B - A: {self.difference:+.4f}, paired 95% interval over anchors "
                f"{span(self.interval, '+.4f') or 'undefined'}. Noise between seeds: {noise}.",
                *(changed if self.changes else []),
                *self.notes,
                *(f"\n{table}" for table in tables if table),
                "",
                self.verdict,
            ]
        )


def _slice_table(slices: list[Slice]) -> str:
    if not slices:
        return ""
    table = pd.DataFrame(slices).astype({"difference": float})
    table.columns = pd.Index(["By", "", "Rows", "A's error", "B's error", "Pearson, B - A"])
    return table.to_string(index=False, float_format="{:.4f}".format, na_rep="-")


def _row_table(rows: list[MovedRow]) -> str:
    table = pd.DataFrame(rows).rename(columns=str.capitalize)
    return table.to_string(index=False, float_format="{:.2f}".format, max_colwidth=40)


@console()
def compare(a: Names, b: Names) -> Comparison:
    """Compare out-of-fold predictions, as `phrasematch compare` does.

    Each side is a run, a stack, an out-of-fold file, or runs that differ only by their seed.
    """
    side_a, side_b = _side(a), _side(b)
    models = side_a + side_b
    rows, columns = _shared_rows(models)
    count = len(side_a)
    paired = paired_difference(rows, columns, len(side_a))
    if paired is None:
        raise PhraseMatchError(
            "Pearson is undefined on the rows that these share: the labels, or one model's scores, "
            "are all equal. Train another fold of each."
        )
    folds = sorted(set(rows["fold"].tolist()) - {-1})  # an outside file has none
    notes, noise = _cautions(models), paired.seed_noise
    if not all(isinstance(model, Run) for model in models):
        noise = 0.0
        notes.append(
            "With a stack or a file, this compares these very models, with no seeds' noise."
        )
    elif noise is None:
        noise = ASSUMED_NOISE / math.sqrt(len(folds))
        notes.append(
            f"No seed was repeated, so a noise of {noise:.4f} is assumed. To see a smaller gain, "
            "train more folds, or more seeds and name them as RUN,RUN."
        )
    seed_error = noise * math.sqrt(1 / len(side_a) + 1 / len(side_b))
    least = margin(paired.interval, seed_error, paired.degrees) if paired.interval else None
    better: Literal["a", "b"] | None = None
    if not _beyond_the_seed(side_a[0], side_b[0]):
        verdict = "Neither is better: they have the same settings, so the difference is noise."
    elif least is None:
        verdict = "Neither is shown to be better: there are too few anchors."
    elif abs(paired.gain) <= least:
        verdict = f"Neither is shown to be better: a difference under {least:.4f} may be noise."
    else:
        better = "b" if paired.gain > 0 else "a"
        verdict = f"{better.upper()} is better, by more than the {least:.4f} that noise may give."
    squares = np.square(columns - rows[["score"]].to_numpy())
    gains = pd.Series(squares[:, :count].mean(axis=1) - squares[:, count:].mean(axis=1))
    return Comparison(
        a=[model.name for model in side_a],
        b=[model.name for model in side_b],
        rows=len(rows),
        anchors=number_anchors(rows["anchor"])[1],
        folds=folds,
        pearson_a=fmean(paired.a),
        pearson_b=fmean(paired.b),
        difference=paired.gain,
        interval=paired.interval,
        seed_noise=paired.seed_noise,
        margin=least,
        better=better,
        verdict=verdict,
        notes=notes,
        slices=_slices(rows, columns, count),
        changes=_changes(side_a[0], side_b[0]),
        gained=_moved_slices(rows, columns, count, gains),
        lost=_moved_slices(rows, columns, count, -gains),
        gained_rows=_moved_rows(rows, columns, count, gains),
        lost_rows=_moved_rows(rows, columns, count, -gains),
    )


def _side(names: Names) -> list[Side]:
    if isinstance(names, str) and not Path(names).exists():
        names = [name.strip() for name in names.split(",")]
    if isinstance(names, str | Path):
        names = [names]
    listed = list(names) if isinstance(names, Iterable) else []
    if not listed or not all(isinstance(name, str | Path) for name in listed):
        raise PhraseMatchError("each side is the name of a run or a stack, or a list of names.")
    first, *others = models = list(map(outside.find, listed))
    for other in others:
        if differences := _beyond_the_seed(first, other):
            raise PhraseMatchError(
                f"{first.name} and {other.name} differ by more than their seed ({differences[0]}), "
                "so they cannot stand for one side. Compare them with each other."
            )
    seeds = [model.manifest().config.seed for model in models if isinstance(model, Run)]
    if others and len(set(seeds)) < len(models):
        raise PhraseMatchError(f"the side of {first.name} has a seed twice. Name each seed once.")
    return models


def _beyond_the_seed(one: Side, other: Side) -> list[str]:
    if not (isinstance(one, Run) and isinstance(other, Run)):
        return [] if one == other else ["only a run has a seed"]
    first, second = (run.manifest() for run in (one, other))
    seeded = {**second.settings, "seed": first.config.seed}
    return locks.differences(first, replace(second, settings=seeded))


def _changes(one: Side, other: Side) -> list[str]:
    if isinstance(one, Run) and isinstance(other, Run):
        first, second = one.manifest(), other.manifest()
        if first.config.member != second.config.member:  # most settings then apply to one alone
            kinds = [
                {"member": m.config.member, "backbone": m.config.outline()[0]}
                for m in (first, second)
            ]
            return changes(*kinds) + locks.differences(
                first, replace(second, settings=first.settings)
            )
        return locks.differences(first, second)
    if isinstance(one, Stack) and isinstance(other, Stack):
        records = map(StackRecord.read, (one, other))
        return changes(
            *({"members": ", ".join(r.blend.terms), "blender": r.blender} for r in records)
        )
    return []


def _shared_rows(models: list[Side]) -> tuple[pd.DataFrame, Floats]:
    stored = {m: read_oof(m.folder) for m in models if not isinstance(m, OutsideFile)}
    known = list(stored.values())
    tables = held_out.shared(
        [m.rows(known) if isinstance(m, OutsideFile) else stored[m] for m in models]
    )
    if tables[0].empty:
        raise PhraseMatchError(
            "these have no held-out row in common. Train the same fold of each on the same data, "
            "or give both to `evaluate` with one file."
        )
    return tables[0], np.column_stack([table["prediction"] for table in tables])


def _cautions(models: list[Side]) -> list[str]:
    notes = []
    for model in models:
        if isinstance(model, OutsideFile):
            continue
        if isinstance(model, Run):
            sample, results = model.manifest().sample, model.results()
            picked = any(result.picked_on_held_out for result in results)
            notes += [f"Fold {r.fold} of {model.name} collapsed." for r in results if r.collapsed]
        else:
            record = StackRecord.read(model)
            sample, picked = record.sample, record.picked_on_held_out
        if sample:
            notes.append("These rows are the bundled SAMPLE.")
        if picked:
            notes.append(f"{model.name}'s score is optimistic: an epoch was picked on these rows.")
    return list(dict.fromkeys(notes))


def _slices(rows: pd.DataFrame, columns: Floats, count: int) -> list[Slice]:
    anchors, targets = (map(Phrase.of, map(canonical, rows[n])) for n in ("anchor", "target"))
    covered = np.array([shared.anchor_covered for shared in map(overlap, anchors, targets)])
    amounts = pd.cut(covered, [-1, 0, 1 - 1e-9, 1], labels=["none", "some", "all"])
    keys: dict[str, Any] = {
        "CPC section": rows["context"].map(section_of).replace("", "none"),
        "label": (rows["score"] * 4).round() / 4,
        "anchor's words": amounts,
    }
    return [
        _slice(by, value, part, columns, count)
        for by, key in keys.items()
        for value, part in rows.groupby(key, observed=True)
    ]


def _slice(by: str, value: object, part: pd.DataFrame, columns: Floats, count: int) -> Slice:
    own, labels = columns[part.index], part[["score"]].to_numpy()
    errors, scores = np.sqrt(np.square(own - labels).mean(axis=0)), pearsons(part["score"], own)
    gain = fmean(scores[count:]) - fmean(scores[:count])
    difference = None if math.isnan(gain) else gain
    return Slice(
        by, str(value), len(part), fmean(errors[:count]), fmean(errors[count:]), difference
    )


def _moved_slices(
    rows: pd.DataFrame, columns: Floats, count: int, gains: "pd.Series[float]"
) -> list[Slice]:
    keys = {"anchor": rows["anchor"].map(canonical), "class": rows["context"].map(code_of)}
    return [
        _slice(by, value, rows[key == value], columns, count)
        for by, key in keys.items()
        for value, gain in gains.groupby(key).sum().nlargest(MOVED).items()
        if gain > 0 and value
    ]


def _moved_rows(
    rows: pd.DataFrame, columns: Floats, count: int, gains: "pd.Series[float]"
) -> list[MovedRow]:
    scored = rows.assign(a=columns[:, :count].mean(axis=1), b=columns[:, count:].mean(axis=1))
    moved = scored.loc[gains[gains > 0].nlargest(MOVED).index]
    cells = moved[["anchor", "target", "context", "score", "a", "b"]].to_numpy().tolist()
    return [MovedRow(*row) for row in cells]
