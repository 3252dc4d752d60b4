"""Whether one run, stack or group of seeds is better than another, on the rows that both have."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
import pandas as pd

from phrasematch.config import Config
from phrasematch.data.folds import split_anchors
from phrasematch.errors import PhraseMatchError, changes, quoted_list
from phrasematch.metrics import (
    Difference,
    Interval,
    margin,
    number_anchors,
    paired_difference,
    span,
)
from phrasematch.report import outside
from phrasematch.report.listing import callbacks_of, read_oof
from phrasematch.report.outside import OutsideFile, OutsideRows
from phrasematch.report.slices import MovedRow, SharedRows, Slice, row_table, slice_table
from phrasematch.runtime.console import console
from phrasematch.stacking import held_out
from phrasematch.stacking.record import StackRecord
from phrasematch.store import recipes
from phrasematch.store.catalogue import Model
from phrasematch.store.runs import Run
from phrasematch.store.stacks import Stack

# Where no seed was repeated: a fold's standard deviation. benchmarks/seeds.py finds about 0.004.
ASSUMED_NOISE = 0.005

Names = str | Path | Iterable[str | Path]
Contender = Model | OutsideFile
Better = Literal["a", "b"] | None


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
    better: Better
    verdict: str
    notes: list[str]
    slices: list[Slice]
    changes: list[str]
    """The settings, parts, callbacks and data in which B differs from A."""
    gained: list[Slice]
    """The anchors and the classes whose sum of squared errors fell most."""
    lost: list[Slice]
    gained_rows: list[MovedRow]
    lost_rows: list[MovedRow]

    def __str__(self) -> str:
        noise = "unknown" if self.seed_noise is None else f"{self.seed_noise:.4f}"
        folds = f", fold {', '.join(map(str, self.folds))}" if self.folds else ""
        lines = [
            f"On the {self.rows:,} held-out rows that all have ({self.anchors:,} anchors{folds}):",
            f"A  Pearson {self.pearson_a:.4f}  {', '.join(self.a)}",
            f"B  Pearson {self.pearson_b:.4f}  {', '.join(self.b)}",
            f"B - A: {self.difference:+.4f}, paired 95% interval over anchors "
            f"{span(self.interval, '+.4f') or 'undefined'}. Noise between seeds: {noise}.",
        ]
        if self.changes:
            lines.append("From A to B:")
            lines += [f"  {change}" for change in self.changes]
        blocks = ["\n".join(lines + self.notes), slice_table(self.slices)]
        if self.gained_rows:
            blocks += ["B gained most on:", slice_table(self.gained), row_table(self.gained_rows)]
        if self.lost_rows:
            blocks += ["B lost most on:", slice_table(self.lost), row_table(self.lost_rows)]
        blocks.append(self.verdict)
        return "\n\n".join(filter(None, blocks))


@console()
def compare(a: Names, b: Names) -> Comparison:
    """Compare out-of-fold predictions, as `phrasematch compare` does.

    Each side is a run, a stack, runs that differ only by their seed, an out-of-fold file,
    or such a file for each fold.
    """
    side_a, side_b = _side(a), _side(b)
    shared, files = _shared_rows(side_a, side_b)
    paired = paired_difference(shared.rows, np.hstack([shared.a, shared.b]), len(side_a))
    if paired is None:
        raise PhraseMatchError(
            "Pearson is undefined on the rows that these share: the labels, or one model's scores, "
            "are all equal.",
            "Train another fold of each.",
        )

    folds = outside.folds_of(shared.rows)
    noise, noise_notes = _seed_noise(side_a + side_b, paired, len(folds))
    seed_error = noise * math.sqrt(1 / len(side_a) + 1 / len(side_b))
    least = margin(paired.interval, seed_error, paired.degrees) if paired.interval else None
    is_same_recipe = not _beyond_the_seed(side_a[0], side_b[0])
    better, verdict = _verdict(paired.gain, least, is_same_recipe, files)

    gains = shared.gains()
    return Comparison(
        a=[contender.name for contender in side_a],
        b=[contender.name for contender in side_b],
        rows=len(shared.rows),
        anchors=number_anchors(shared.rows["anchor"])[1],
        folds=folds,
        pearson_a=fmean(paired.a),
        pearson_b=fmean(paired.b),
        difference=paired.gain,
        interval=paired.interval,
        seed_noise=paired.seed_noise,
        margin=least,
        better=better,
        verdict=verdict,
        notes=_cautions(side_a + side_b) + noise_notes,
        slices=shared.slices(),
        changes=_changes(side_a[0], side_b[0]),
        gained=shared.moved_slices(gains),
        lost=shared.moved_slices(-gains),
        gained_rows=shared.moved_rows(gains),
        lost_rows=shared.moved_rows(-gains),
    )


def _seed_noise(
    contenders: list[Contender], paired: Difference, fold_count: int
) -> tuple[float, list[str]]:
    """The standard deviation to count for one run, and a note if it was not measured."""
    if not all(isinstance(contender, Run) for contender in contenders):
        note = "With a stack or a file, this compares these very models, with no seeds' noise."
        return 0.0, [note]
    if paired.seed_noise is not None:
        return paired.seed_noise, []
    noise = ASSUMED_NOISE / math.sqrt(fold_count)
    note = (
        f"No seed was repeated, so a noise of {noise:.4f} is assumed. To see a smaller gain, "
        "train more folds, or more seeds and name them as RUN,RUN."
    )
    return noise, [note]


def _verdict(
    gain: float, least: float | None, is_same_recipe: bool, files: list[OutsideRows]
) -> tuple[Better, str]:
    better: Better = None
    if leaks := [file.leak for file in files if file.leak]:
        verdict = f"No verdict: {leaks[0]} Train it with folds that keep each anchor whole."
    elif is_same_recipe:
        verdict = "Neither is better: they have the same settings, so the difference is noise."
    elif least is None:
        verdict = "Neither is shown to be better: there are too few anchors."
    elif abs(gain) <= least:
        verdict = f"Neither is shown to be better: a difference under {least:.4f} may be noise."
    else:
        better = "b" if gain > 0 else "a"
        verdict = f"{better.upper()} is better, by more than the {least:.4f} that noise may give."
    for file in files:
        if file.filler:
            verdict += f" This is on the other rows alone: {file.filler}"
    return better, verdict


def _side(names: Names) -> list[Contender]:
    if isinstance(names, str | Path):
        names = outside.split_names(names)
    listed = list(names) if isinstance(names, Iterable) else []
    if not listed or not all(isinstance(name, str | Path) for name in listed):
        raise PhraseMatchError("each side is the name of a run or a stack, or a list of names.")
    if files := outside.files_named(listed):
        return [files]

    contenders = [outside.find(name) for name in listed]
    first, *others = contenders
    for other in others:
        if differences := _beyond_the_seed(first, other):
            raise PhraseMatchError(
                f"{first.name} and {other.name} differ by more than their seed ({differences[0]}), "
                "so they cannot stand for one side.",
                "Compare them with each other.",
            )
    seeds = {run.manifest().config.seed for run in contenders if isinstance(run, Run)}
    if others and len(seeds) < len(contenders):
        raise PhraseMatchError(
            f"the side of {first.name} has a seed twice.", "Name each seed once."
        )
    return contenders


def _beyond_the_seed(a: Contender, b: Contender) -> list[str]:
    if not (isinstance(a, Run) and isinstance(b, Run)):
        return [] if a == b else ["only a run has a seed"]
    return _between_runs(a, b, ignoring=["seed"])


def _changes(a: Contender, b: Contender) -> list[str]:
    if isinstance(a, Stack) and isinstance(b, Stack):
        return changes(_outline_of_stack(a), _outline_of_stack(b))
    if not (isinstance(a, Run) and isinstance(b, Run)):
        return []
    if a.manifest().config.member == b.manifest().config.member:
        return _between_runs(a, b)
    # Most settings apply to only one of the two kinds, and would drown what matters.
    kinds = changes(_outline_of_run(a), _outline_of_run(b))
    return kinds + _between_runs(a, b, ignoring=Config.model_fields)


def _between_runs(a: Run, b: Run, ignoring: Collection[str] = ()) -> list[str]:
    lines = recipes.differences(a.manifest(), b.manifest(), ignoring=ignoring)
    # A callback may change the training, so two runs that differ by one are not seeds.
    was, now = ", ".join(callbacks_of(a)) or "none", ", ".join(callbacks_of(b)) or "none"
    return lines + changes({"callbacks": was}, {"callbacks": now})


def _outline_of_run(run: Run) -> dict[str, str]:
    config = run.manifest().config
    backbone, _ = config.outline()
    return {"member": config.member, "backbone": backbone}


def _outline_of_stack(stack: Stack) -> dict[str, str]:
    record = StackRecord.read(stack)
    return {"members": ", ".join(record.blend.terms), "blender": record.blender}


def _shared_rows(
    side_a: list[Contender], side_b: list[Contender]
) -> tuple[SharedRows, list[OutsideRows]]:
    """Also what was found in the outside files among them."""
    contenders = side_a + side_b
    tables: dict[Contender, pd.DataFrame] = {
        model: read_oof(model.folder) for model in contenders if not isinstance(model, OutsideFile)
    }
    known = list(tables.values())
    files = {file: file.read(known) for file in contenders if isinstance(file, OutsideFile)}
    for file, content in files.items():
        tables[file] = content.rows

    aligned = held_out.shared([tables[contender] for contender in contenders])
    if aligned[0].empty:
        raise PhraseMatchError(
            "these have no held-out row in common.",
            "Train the same fold of each on the same data, or `evaluate` both on one file.",
        )
    predictions = np.column_stack([table["prediction"] for table in aligned])
    columns_a, columns_b = np.hsplit(predictions, [len(side_a)])
    return SharedRows(aligned[0], columns_a, columns_b), list(files.values())


def _cautions(contenders: list[Contender]) -> list[str]:
    notes = []
    for model in contenders:
        if isinstance(model, OutsideFile):
            continue
        if isinstance(model, Run):
            sample, results = model.manifest().sample, model.results()
            picked = any(result.picked_on_held_out for result in results)
            collapsed = [result.fold for result in results if result.collapsed]
            notes += [f"Fold {fold} of {model.name} collapsed." for fold in collapsed]
        else:
            record = StackRecord.read(model)
            sample, picked = record.sample, record.picked_on_held_out
        rows = read_oof(model.folder)
        if split := split_anchors(rows["anchor"], rows["fold"]):
            notes.append(
                f"{model.name}'s score is optimistic: its folds part other spellings of "
                f"{quoted_list(split, 3)}. New folds keep them together."
            )
        if sample:
            notes.append("These rows are the bundled SAMPLE.")
        if picked:
            notes.append(f"{model.name}'s score is optimistic: an epoch was picked on these rows.")
    return list(dict.fromkeys(notes))
