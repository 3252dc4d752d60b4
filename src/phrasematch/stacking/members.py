"""Gathers a stack's members, and refuses those whose predictions cannot be compared."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.folds import blocks_of, make_folds, same_folds, split_anchors
from phrasematch.data.pairs import read_numbers, read_training_pairs
from phrasematch.data.reading import ROLES
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, quoted_list
from phrasematch.features.tabular import OWN
from phrasematch.metrics import Floats, is_collapsed, number_anchors
from phrasematch.stacking import flaws, held_out
from phrasematch.stacking.external import PredictionFile, split_off_test
from phrasematch.stacking.record import StackRecord
from phrasematch.store import catalogue
from phrasematch.store.runs import FULL, MODELS, Fold, FoldResult, Run, anchor_hash, data_digest

log = logging.getLogger(__name__)

# Where the members share only some folds, the blenders are validated on this many parts of them.
INNER_FOLDS = 5


@dataclass(frozen=True)
class Members:
    runs: list[Run]
    results: dict[str, list[FoldResult]]
    """As they were before the predictions were read."""
    tests: dict[str, PredictionFile | None]
    """The external members, with their predictions for test rows if they have any."""
    rows: pd.DataFrame
    """Those that all members held out, sorted by `parts` and id."""
    parts: NDArray[np.intp]
    """Each row's part in the nested validation."""
    scores: dict[str, Floats]
    shared_folds: list[int]
    """Empty if every member has every fold."""


def gather(names: Sequence[str | Path], external: Sequence[Sequence[TableLike]]) -> Members:
    """`external` has each external member's files: out-of-fold, and perhaps a test file."""
    members = _of_runs([_named(name) for name in names] or _all_fit())
    for files in external:
        members = _with_external(members, files)
    return members


def with_columns(members: Members, source: Source, names: Sequence[str]) -> Members:
    """With further columns of the table that the members were trained on."""
    pair_columns = {*ROLES, *map(canonical, source.reading.names.values())}
    if barred := pair_columns & set(names):
        raise PhraseMatchError(f"{min(barred)} is a column of the pairs, and cannot be a feature.")
    pairs = read_training_pairs(source)
    if data_digest(pairs) != members.runs[0].manifest().data_digest:
        raise PhraseMatchError(
            f"{members.runs[0].name} was trained on other rows than those of {source}.",
            "Name its training data with --input.",
        )
    numbers = read_numbers(source, names, "train").add_prefix(OWN).set_index(pairs["id"])
    return replace(members, rows=members.rows.join(numbers, on="id"))


def _of_runs(runs: list[Run]) -> Members:
    results = {run.name: run.results() for run in runs}
    tables: dict[str, pd.DataFrame] = {}
    for run in runs:
        if run.name in tables:
            raise PhraseMatchError(f"two members are named {run.name}.", "Give each once.")
        tables[run.name] = _read(run, _sound_folds(run))
    tables = _shared_rows(tables)
    first, manifest = runs[0], runs[0].manifest()
    for run in runs:
        if run.manifest().data_digest != manifest.data_digest:
            log.warning("%s has other data than %s: only shared rows count.", run.name, first.name)

    rows = tables[first.name].drop(columns="prediction")
    folds = sorted(set(rows["fold"].tolist()))
    has_all_folds = folds == manifest.folds
    rows["part"] = rows["fold"] if has_all_folds else _inner_parts(_with_groups(rows, runs))
    rows = rows.sort_values(["part", "id"])
    scores = {name: table["prediction"].to_numpy()[rows.index] for name, table in tables.items()}
    rows = rows.reset_index(drop=True)
    parts = rows.pop("part").to_numpy()
    return Members(runs, results, {}, rows, parts, scores, [] if has_all_folds else folds)


def _with_groups(rows: pd.DataFrame, runs: list[Run]) -> pd.DataFrame:
    """With the column `group`, if a run had --group."""
    for run in runs:
        if "group" in (grouped := run.manifest().with_groups(rows)):
            return grouped
    return rows


def _inner_parts(rows: pd.DataFrame) -> list[int]:
    """Of whole anchors, or whole groups if the runs had --group."""
    return make_folds(rows, max(min(INNER_FOLDS, len(set(blocks_of(rows)))), 2))


def _shared_rows(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    shared = dict(zip(tables, held_out.shared(list(tables.values())), strict=True))
    first, *others = shared
    _, anchor_count = number_anchors(shared[first]["anchor"])
    if anchor_count < 2:
        folds = [
            f"{name} has {', '.join(map(str, table['fold'].unique()))}"
            for name, table in tables.items()
        ]
        raise PhraseMatchError(
            "the members share no held-out rows of two anchors or more. Of the folds, "
            f"{'; '.join(folds)}.",
            "Train the same fold of each, on the same data.",
        )
    for name in others:
        if not same_folds(shared[name]["fold"], shared[first]["fold"]):
            raise PhraseMatchError(
                f"{name} has other folds than {first}.",
                "Name the runs to stack, or train them with the same --folds and --folds-file, "
                "and with added rows as --extra.",
            )
    return shared


def _named(name: str | Path) -> Run:
    if Path(name).expanduser().is_file() and not (MODELS / name).is_dir():
        raise PhraseMatchError(f"{name} is a file.", "Give a teammate's as --external OOF [TEST].")
    model = catalogue.find(name)
    if model == catalogue.PRETRAINED:
        raise PhraseMatchError(
            "pretrained has seen every training anchor of the competition, so it has no "
            "out-of-fold predictions.",
            "For your own pairs, stack a run with --start-from pretrained.",
        )
    if not isinstance(model, Run):
        members = quoted_list((member.name for member in StackRecord.read(model).members), 10)
        raise PhraseMatchError(f"{model.name} is a stack.", f"Name its members instead: {members}.")
    return model


def _all_fit() -> list[Run]:
    """The complete runs if there are any, since one fold of another would cost them their rest."""
    missing_folds = {}
    for run in Run.all():
        try:
            missing_folds[run] = sorted(set(run.manifest().folds) - set(_sound_folds(run)))
        except PhraseMatchError as error:
            log.warning("left out: %s", error)
    if not missing_folds:
        raise PhraseMatchError("there is no run with a finished fold here.", "Train one first.")
    complete = [run for run, folds in missing_folds.items() if not folds]
    runs = complete or list(missing_folds)
    for run, folds in missing_folds.items():
        if run not in runs:
            log.warning(
                "left out: %s is missing fold %s. Name the members to stack on their shared folds.",
                run.name,
                ", ".join(map(str, folds)),
            )
    real = [run for run in runs if not run.manifest().sample]
    samples = [run.name for run in runs if run not in real]
    if real and samples:
        log.warning("left out: %s, trained on the bundled SAMPLE.", quoted_list(samples))
    return real or runs


def _sound_folds(run: Run) -> list[Fold]:
    results = {result.fold: result for result in run.results() if result.fold != FULL}
    if not results:
        raise PhraseMatchError(f"{run.name} has held out no fold.", "Train one, such as --fold 0.")
    if missing := [str(fold) for fold in results if not run.oof(fold).exists()]:
        raise PhraseMatchError(
            f"{run.name} is missing fold {', '.join(missing)} in oof/.",
            "Repeat its `train` command, which writes the file again.",
        )
    if collapsed := [str(fold) for fold, result in results.items() if result.collapsed]:
        raise PhraseMatchError(
            f"fold {', '.join(collapsed)} of {run.name} collapsed in training.",
            "Train it again with a lower --learning-rate or another --seed.",
        )
    return list(results)


def _read(run: Run, folds: list[Fold]) -> pd.DataFrame:
    manifest, oof = run.manifest(), run.read_oof(folds)
    placed = set(zip(oof["anchor"].map(anchor_hash), oof["fold"].tolist(), strict=True))
    expected = {(key, fold) for key, fold in manifest.anchor_folds.items() if fold in folds}
    has_all_folds = folds == manifest.folds
    if placed != expected or (has_all_folds and data_digest(oof) != manifest.data_digest):
        raise PhraseMatchError(
            f"the files in {run.oof_folder} no longer hold the rows and folds that {run.name} was "
            "trained on.",
            "Delete them and repeat its `train` command, which writes them again.",
        )
    if split := split_anchors(oof["anchor"], oof["fold"]):
        raise PhraseMatchError(
            f"{run.name} has spellings of the anchor {quoted_list(split, 3)} in several folds, so "
            "its score is too high.",
            "Train it again with --overwrite, which keeps them together.",
        )
    for fold, rows in oof.groupby("fold"):
        if is_collapsed(rows["prediction"]) and rows["score"].nunique() > 1:
            raise _collapsed(fold, run.name)
    return oof


def _with_external(members: Members, files: Sequence[TableLike]) -> Members:
    rows = members.rows
    is_whole = len(rows) == members.runs[0].manifest().rows
    # A teammate who has the same table calls its ids what the user does.
    id_name = {"id": members.runs[0].manifest().columns.get("id", "id")}
    sources = [replace(Source.of(file), remembered=id_name) for file in files]
    oof_files, test_file = split_off_test(sources, rows, is_whole)
    oof = PredictionFile.read(oof_files)
    scores = oof.out_of_fold(rows, is_whole)
    _check_earned(oof, scores, _with_groups(rows, members.runs))
    test = None
    if test_file is not None:
        test = PredictionFile.read(test_file)
        test.check_scale(scores.mean(), scores.std(), oof.table.origin)
    name = _external_name(oof_files, members)
    return replace(
        members, scores={**members.scores, name: scores}, tests={**members.tests, name: test}
    )


def _check_earned(oof: PredictionFile, scores: Floats, rows: pd.DataFrame) -> None:
    origin, folds = oof.table.origin, oof.folds(rows)
    if folds is not None and (split := split_anchors(rows["anchor"], folds)):
        raise PhraseMatchError(
            flaws.describe_split(origin, len(split)),
            "A blend would trust it too much. Stack without it, or train it with your folds.",
        )
    if folds is not None and "group" in rows:
        fold_counts = rows.assign(fold=folds).groupby("group")["fold"].nunique()
        if count := int((fold_counts > 1).sum()):
            raise PhraseMatchError(
                f"the folds of {origin} split {count:,} of the groups that the runs keep whole.",
                "Stack without it, or train it with your folds.",
            )
    filled = flaws.unpredicted(scores, rows, folds)
    if filled.any():
        raise PhraseMatchError(
            flaws.describe_filler(origin, scores, filled),
            "Stack without it, or with runs that have only the folds that it has.",
        )
    # Relative to the whole, since the file's scale is unknown.
    relative = rows.assign(prediction=scores / (4 * scores.std() or 1))
    for fold, fold_rows in relative.groupby("fold"):
        if is_collapsed(fold_rows["prediction"]) and fold_rows["score"].nunique() > 1:
            raise _collapsed(fold, origin)
    if folds is None or not same_folds(folds, rows["fold"]):
        log.warning(
            "%s does not show the runs' folds. With other folds, the stack's score is a little "
            "optimistic: train both with one --folds-file, and keep the column fold.",
            origin,
        )


def _collapsed(fold: object, member: str) -> PhraseMatchError:
    return PhraseMatchError(
        f"fold {fold} of {member} collapsed: its rows all have nearly the same prediction.",
        "Stack without it, or train it again.",
    )


def _external_name(files: Sequence[Source], members: Members) -> str:
    """Teammates' files are often all called oof.csv, and then their folders tell them apart."""
    # A DataFrame has no name, so it gets one by its place.
    file = files[0].path or Path(f"external-{len(members.tests) + 1}")
    stem = file.stem
    if len(files) > 1 and files[0].path:
        stem = re.sub(r"(?i)([\W_]f|[\W_]?fold)?[\W_]?\d+$", "", stem)  # the fold's number
    taken = {name.casefold() for name in members.scores}
    for text in (stem, f"{file.resolve().parent.name}-{stem}"):
        name = re.sub(r"\W+", "-", text).strip("-")[:100]
        if name and name.casefold() not in taken:
            return name
    raise PhraseMatchError(f"two members are named {stem}.", f"Rename {file}.")
