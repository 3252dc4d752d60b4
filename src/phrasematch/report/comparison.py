"""Whether one run, stack or group of seeds is better than another, on the rows that both have."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats

from phrasematch.data.contexts import section_of
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, changes
from phrasematch.features.wording import Phrase, overlap
from phrasematch.metrics import (
    Floats,
    Interval,
    interval,
    number_anchors,
    pearson,
    pearson_draws,
    span,
)
from phrasematch.report.listing import read_oof
from phrasematch.runtime.console import console
from phrasematch.stacking.record import StackRecord
from phrasematch.store import catalogue
from phrasematch.store.catalogue import Model
from phrasematch.store.runs import Run

# Where no seed was repeated: a fold's standard deviation. benchmarks/seeds.py finds about 0.004.
ASSUMED_NOISE = 0.005

Names = str | Path | Iterable[str | Path]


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

    def __str__(self) -> str:
        noise = "unknown" if self.seed_noise is None else f"{self.seed_noise:.4f}"
        table = pd.DataFrame(self.slices).astype({"difference": float})
        table.columns = pd.Index(["By", "", "Rows", "A's error", "B's error", "Pearson, B - A"])
        return "\n".join(
            [
                f"On the {self.rows:,} held-out rows that all have ({self.anchors:,} anchors, "
                f"fold {', '.join(map(str, self.folds))}):",
                f"A  Pearson {self.pearson_a:.4f}  {', '.join(self.a)}",
                f"B  Pearson {self.pearson_b:.4f}  {', '.join(self.b)}",
                f"B - A: {self.difference:+.4f}, paired 95% interval over anchors "
                f"{span(self.interval, '+.4f') or 'undefined'}. Noise between seeds: {noise}.",
                *self.notes,
                "",
                table.to_string(index=False, float_format="{:.4f}".format, na_rep="-"),
                "",
                self.verdict,
            ]
        )


@console()
def compare(a: Names, b: Names) -> Comparison:
    """Compare out-of-fold predictions, as `phrasematch compare` does.

    Each side is a run, a stack, or several runs that differ only by their seed.
    """
    sides = _side(a), _side(b)
    models, count = [*sides[0], *sides[1]], len(sides[0])
    rows, columns = _shared_rows(models)
    found = _pearsons(rows, columns)
    if np.isnan(found).any():
        raise PhraseMatchError(
            "Pearson is undefined on the rows that these share: the labels, or one model's scores, "
            "are all equal. Train another fold of each."
        )
    difference = float(found[count:].mean() - found[:count].mean())
    each = pearson_draws(rows["score"], columns, rows["anchor"])
    draws = each[:, count:].mean(axis=1) - each[:, :count].mean(axis=1)
    folds = rows.groupby("fold").indices
    noise, degrees = seed_noise(
        np.array([_pearsons(rows.iloc[at], columns[at]) for at in folds.values()]), count
    )

    notes, counted = _cautions(models), noise
    if not all(isinstance(model, Run) for model in models):
        counted = 0.0
        notes.append("With a stack, this compares these very models, and counts no seeds' noise.")
    elif noise is None:
        counted = ASSUMED_NOISE / math.sqrt(len(folds))
        notes.append(
            f"No seed was repeated, so a noise of {counted:.4f} is assumed. To see a smaller gain, "
            "train more folds, or more seeds and name them as RUN,RUN."
        )
    seeds = (counted or 0.0) * math.sqrt(1 / count + 1 / len(sides[1]))
    least = margin(float(np.nanstd(draws)), seeds, degrees) if interval(draws) else None
    better: Literal["a", "b"] | None = None
    if not _beyond_the_seed(sides[0][0], sides[1][0]):
        verdict = "Neither is better: they have the same settings, so the difference is noise."
    elif least is None:
        verdict = "Neither is shown to be better: there are too few anchors."
    elif abs(difference) <= least:
        verdict = f"Neither is shown to be better: a difference under {least:.4f} may be noise."
    else:
        better = "b" if difference > 0 else "a"
        verdict = f"{better.upper()} is better, by more than the {least:.4f} that noise may give."
    return Comparison(
        a=[model.name for model in sides[0]],
        b=[model.name for model in sides[1]],
        rows=len(rows),
        anchors=number_anchors(rows["anchor"])[1],
        folds=sorted(set(rows["fold"].tolist())),
        pearson_a=fmean(found[:count]),
        pearson_b=fmean(found[count:]),
        difference=difference,
        interval=interval(draws),
        seed_noise=noise,
        margin=least,
        better=better,
        verdict=verdict,
        notes=notes,
        slices=_slices(rows, columns, count),
    )


def seed_noise(by_fold: Floats, count: int) -> tuple[float | None, float]:
    """From each fold's and run's Pearson, A's `count` runs first. Also its degrees of freedom.

    Every fold is a training of its own, so more folds both show the noise and average it away.
    """
    sides = np.split(by_fold[~np.isnan(by_fold).any(axis=1)], [count], axis=1)
    if not (degrees := sum(side.size - len(side) for side in sides)):
        return None, math.inf
    squares = sum(np.square(side - side.mean(axis=1, keepdims=True)).sum() for side in sides)
    return math.sqrt(squares / degrees / len(by_fold)), degrees


def margin(anchors: float, seeds: float, degrees: float) -> float:
    """Student's 95% bound from two standard errors, of which the second may rest on few runs."""
    error = math.hypot(anchors, seeds)
    satterthwaite = degrees * (error / seeds) ** 4 if seeds else math.inf
    return float(stats.t.ppf(0.975, satterthwaite) * error)


def _side(names: Names) -> list[Model]:
    if isinstance(names, str) and not Path(names).exists():
        names = [name.strip() for name in names.split(",")]
    if isinstance(names, str | Path):
        names = [names]
    listed = list(names) if isinstance(names, Iterable) else []
    if not listed or not all(isinstance(name, str | Path) for name in listed):
        raise PhraseMatchError("each side is the name of a run or a stack, or a list of names.")
    first, *others = models = list(map(catalogue.find, listed))
    for other in others:
        if found := _beyond_the_seed(first, other):
            raise PhraseMatchError(
                f"{first.name} and {other.name} differ by more than their seed ({found[0]}), so "
                "they cannot stand for one side. Compare them with each other."
            )
    seeds = [model.manifest().config.seed for model in models if isinstance(model, Run)]
    if others and len(set(seeds)) < len(models):
        raise PhraseMatchError(f"the side of {first.name} has a seed twice. Name each seed once.")
    return models


def _beyond_the_seed(one: Model, other: Model) -> list[str]:
    if not (isinstance(one, Run) and isinstance(other, Run)):
        return ["a stack has no seed"] * (one != other)

    def recipe(run: Run) -> dict[str, Any]:
        manifest = run.manifest()
        origins = {"CPC titles": hash(frozenset(manifest.titles.items())), **manifest.teaching}
        origins |= {"weights": manifest.weights_digest, "own loss": manifest.own_loss}
        return {**manifest.config.recipe(), **origins, "seed": None}

    return changes(recipe(one), recipe(other))


def _shared_rows(models: list[Model]) -> tuple[pd.DataFrame, Floats]:
    records = [m.manifest() if isinstance(m, Run) else StackRecord.read(m) for m in models]
    for model, record in zip(models, records, strict=True):
        if record.data_digest != records[0].data_digest:
            raise PhraseMatchError(
                f"{model.name} was trained on other data than {models[0].name}, so their held-out "
                "rows differ. Give both to `evaluate` with one file."
            )
    tables = [read_oof(model.folder).set_index("id").sort_index() for model in models]
    columns = pd.concat([table["prediction"] for table in tables], axis=1, join="inner")
    if columns.empty:
        raise PhraseMatchError("these have no held-out row in common. Train the same fold of each.")
    return tables[0].loc[columns.index].reset_index(), columns.to_numpy()


def _cautions(models: list[Model]) -> list[str]:
    notes = []
    for model in models:
        if isinstance(model, Run):
            sample, results = model.manifest().sample, model.results()
            picked = any(result.picked_on_held_out for result in results)
            notes += [f"Fold {r.fold} of {model.name} collapsed." for r in results if r.collapsed]
        else:
            sample, picked = StackRecord.read(model).sample, StackRecord.read(model).flattered
        notes += ["These rows are the bundled SAMPLE."] * sample
        notes += [f"{model.name} is flattered: an epoch was picked on these rows."] * picked
    return list(dict.fromkeys(notes))


def _pearsons(rows: pd.DataFrame, columns: Floats) -> Floats:
    return np.array([pearson(rows["score"], column) for column in columns.T], dtype=float)


def _slices(rows: pd.DataFrame, columns: Floats, count: int) -> list[Slice]:
    anchors, targets = (map(Phrase.of, map(canonical, rows[n])) for n in ("anchor", "target"))
    covered = np.array([found.anchor_covered for found in map(overlap, anchors, targets)])
    amounts = pd.cut(covered, [-1, 0, 1 - 1e-9, 1], labels=["none", "some", "all"])
    keys: dict[str, Any] = {
        "CPC section": rows["context"].map(section_of).replace("", "none"),
        "label": (rows["score"] * 4).round() / 4,
        "anchor's words": amounts,
    }
    slices = []
    for by, key in keys.items():
        for value, part in rows.groupby(key, observed=True):
            own, labels = columns[part.index], part[["score"]].to_numpy()
            errors, found = np.sqrt(np.square(own - labels).mean(axis=0)), _pearsons(part, own)
            gain = float(found[count:].mean() - found[:count].mean())
            sides = fmean(errors[:count]), fmean(errors[count:])
            slices.append(
                Slice(by, str(value), len(part), *sides, None if np.isnan(gain) else gain)
            )
    return slices
