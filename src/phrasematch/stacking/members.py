"""Gathers a stack's members, and refuses those whose predictions cannot be compared."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.folds import make_folds, same_folds
from phrasematch.data.pairs import read_numbers, read_training_pairs
from phrasematch.data.reading import ROLES
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, some
from phrasematch.features.tabular import OWN
from phrasematch.metrics import Floats, is_collapsed, number_anchors
from phrasematch.stacking import held_out
from phrasematch.stacking.external import Predictions
from phrasematch.stacking.record import StackRecord
from phrasematch.store import catalogue
from phrasematch.store.runs import FULL, MODELS, Fold, FoldResult, Run, anchor_key, data_digest

log = logging.getLogger(__name__)

# Where the members share only some folds, the blenders are validated on this many parts of them.
INNER_FOLDS = 5

Files = tuple[TableLike, TableLike | None]


@dataclass(frozen=True)
class Members:
    runs: list[Run]
    results: dict[str, list[FoldResult]]
    """As they were before the predictions were read."""
    tests: dict[str, Predictions | None]
    """The external members, with their predictions for test rows if they have any."""
    rows: pd.DataFrame
    """Those that all members held out, sorted by `parts` and id."""
    parts: NDArray[np.intp]
    """Each row's part in the nested validation."""
    scores: dict[str, Floats]
    shared_folds: list[int]
    """Empty if every member has every fold."""


def gather(names: Sequence[str | Path], external: Sequence[Files]) -> Members:
    runs = [_named(name) for name in names] or _all_fit()
    results, tables = {run.name: run.results() for run in runs}, dict[str, pd.DataFrame]()
    for run in runs:
        if run.name in tables:
            raise PhraseMatchError(f"two members are named {run.name}. Give each once.")
        tables[run.name] = _read(run, _sound_folds(run))
    tables, manifest = _shared_rows(tables), runs[0].manifest()
    for run in runs:
        if run.manifest().data_digest != manifest.data_digest:
            log.warning(
                "%s has other data than %s: only shared rows count.", run.name, runs[0].name
            )
    rows = tables[runs[0].name].drop(columns="prediction")
    folds = sorted(set(rows["fold"].tolist()))
    count = min(INNER_FOLDS, number_anchors(rows["anchor"])[1])
    rows["part"] = rows["fold"] if folds == manifest.folds else make_folds(rows, count)
    rows = rows.sort_values(["part", "id"])
    scores = {name: table["prediction"].to_numpy()[rows.index] for name, table in tables.items()}
    rows = rows.reset_index(drop=True)
    parts, tests = rows.pop("part").to_numpy(), dict[str, Predictions | None]()
    for given, test in external:
        # A DataFrame has no name, so it gets one by its place.
        file = Source.of(given).path or Path(f"external-{len(tests) + 1}")
        name, oof = _external_name(file, list(scores)), Predictions.read(given)
        scores[name] = oof.out_of_fold(rows, whole=len(rows) == manifest.rows)
        if not oof.has_folds_of(rows):
            log.warning(
                "%s does not show the runs' folds. With other folds, the stack's score is a little "
                "optimistic: train both with one --folds-file, and keep the column fold.",
                oof.table.origin,
            )
        _check_external(file, scores[name], rows)
        tests[name] = predictions = None if test is None else Predictions.read(test)
        if predictions:
            predictions.check_scale(scores[name].mean(), scores[name].std(), file)
    shared_folds = [] if folds == manifest.folds else folds
    return Members(runs, results, tests, rows, parts, scores, shared_folds)


def with_columns(members: Members, source: Source, names: Sequence[str]) -> Members:
    """With further columns of the table that the members were trained on."""
    if barred := {*ROLES, *map(canonical, source.reading.names.values())} & set(names):
        raise PhraseMatchError(f"{min(barred)} is a column of the pairs, and cannot be a feature.")
    pairs = read_training_pairs(source)
    if data_digest(pairs) != members.runs[0].manifest().data_digest:
        raise PhraseMatchError(
            f"{members.runs[0].name} was trained on other rows than those of {source}. Name its "
            "training data with --input."
        )
    numbers = read_numbers(source, names, "train").add_prefix(OWN).set_index(pairs["id"])
    return replace(members, rows=members.rows.join(numbers, on="id"))


def _shared_rows(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    kept = dict(zip(tables, held_out.shared(list(tables.values())), strict=True))
    first, *others = kept
    if number_anchors(kept[first]["anchor"])[1] < 2:
        each = [
            f"{name} has {', '.join(map(str, t['fold'].unique()))}" for name, t in tables.items()
        ]
        raise PhraseMatchError(
            f"the members share no held-out rows of two anchors or more. Of the folds, "
            f"{'; '.join(each)}. Train the same fold of each, on the same data."
        )
    for name in others:
        if not same_folds(kept[name]["fold"], kept[first]["fold"]):
            raise PhraseMatchError(
                f"{name} has other folds than {first}. Name the runs to stack, or train them with "
                "the same --folds and --folds-file, and with added rows as --extra."
            )
    return kept


def _named(name: str | Path) -> Run:
    if Path(name).expanduser().is_file() and not (MODELS / name).is_dir():
        raise PhraseMatchError(f"{name} is a file. Give a teammate's as --external OOF [TEST].")
    model = catalogue.find(name)
    if model == catalogue.PRETRAINED:
        raise PhraseMatchError(
            "pretrained has seen every training anchor of the competition, so it has no "
            "out-of-fold predictions. For your own pairs, stack a run with --start-from pretrained."
        )
    if not isinstance(model, Run):
        members = some((member.name for member in StackRecord.read(model).members), 10)
        raise PhraseMatchError(f"{model.name} is a stack. Name its members instead: {members}.")
    return model


def _all_fit() -> list[Run]:
    """The complete runs if there are any, since one fold of another would cost them their rest."""
    missing = {}
    for run in Run.all():
        try:
            missing[run] = sorted(set(run.manifest().folds) - set(_sound_folds(run)))
        except PhraseMatchError as error:
            log.warning("left out: %s", error)
    if not missing:
        raise PhraseMatchError("there is no run with a finished fold here. Train one first.")
    runs = [run for run, folds in missing.items() if not folds] or list(missing)
    for run in sorted(missing.keys() - runs, key=lambda run: run.name):
        log.warning(
            "left out: %s is missing fold %s. Name the members to stack on their shared folds.",
            run.name,
            ", ".join(map(str, missing[run])),
        )
    real = [run for run in runs if not run.manifest().sample]
    if real and (samples := [run.name for run in runs if run not in real]):
        log.warning("left out: %s, trained on the bundled SAMPLE.", some(samples))
    return real or runs


def _sound_folds(run: Run) -> list[Fold]:
    results = {result.fold: result for result in run.results() if result.fold != FULL}
    if not results:
        raise PhraseMatchError(f"{run.name} has held out no fold. Train one, such as --fold 0.")
    if missing := [str(fold) for fold in results if not run.oof(fold).exists()]:
        raise PhraseMatchError(
            f"{run.name} is missing fold {', '.join(missing)} in oof/. Repeat its `train` command, "
            "which writes the file again."
        )
    if collapsed := [str(fold) for fold, result in results.items() if result.collapsed]:
        raise PhraseMatchError(
            f"fold {', '.join(collapsed)} of {run.name} collapsed in training. "
            "Train it again with a lower --learning-rate or another --seed."
        )
    return list(results)


def _read(run: Run, folds: list[Fold]) -> pd.DataFrame:
    manifest, oof = run.manifest(), run.read_oof(folds)
    placed = set(zip(oof["anchor"].map(anchor_key), oof["fold"].tolist(), strict=True))
    expected = {(key, fold) for key, fold in manifest.anchor_folds.items() if fold in folds}
    whole = folds == manifest.folds
    if placed != expected or (whole and data_digest(oof) != manifest.data_digest):
        raise PhraseMatchError(
            f"the files in {run.oof_folder} no longer hold the rows and folds that {run.name} was "
            "trained on. Delete them and repeat its `train` command, which writes them again."
        )
    for fold, scores in oof.groupby("fold")["prediction"]:
        if is_collapsed(scores) and oof["score"][scores.index].nunique() > 1:
            raise PhraseMatchError(
                f"fold {fold} of {run.name} collapsed: its rows all have nearly the same "
                "prediction. Stack without it, or train it again."
            )
    return oof


def _external_name(file: Path, taken: list[str]) -> str:
    """Teammates' files are often all called oof.csv, and then their folders tell them apart."""
    folded = [name.casefold() for name in taken]
    for text in (file.stem, f"{file.resolve().parent.name}-{file.stem}"):
        name = re.sub(r"\W+", "-", text).strip("-")[:100]
        if name and name.casefold() not in folded:
            return name
    raise PhraseMatchError(f"two members are named {file.stem}. Rename {file}.")


def _check_external(file: Path, scores: Floats, rows: pd.DataFrame) -> None:
    for fold, inside in rows.groupby("fold").indices.items():
        # Relative to the whole, since the file's scale is unknown.
        relative = scores[inside] / (4 * scores.std() or 1)
        if is_collapsed(relative) and rows["score"].iloc[inside].nunique() > 1:
            raise PhraseMatchError(
                f"fold {fold} of {file} collapsed: its rows all have nearly the same prediction. "
                "Stack without it."
            )
