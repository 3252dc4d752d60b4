"""Gathers a stack's members, and refuses those whose predictions cannot be compared."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phrasematch.blending.external import Predictions
from phrasematch.data.folds import same_folds
from phrasematch.errors import PhraseMatchError, some
from phrasematch.metrics import Floats, is_collapsed
from phrasematch.store import catalogue
from phrasematch.store.runs import FULL, MODELS, Run, anchor_key, data_digest

log = logging.getLogger(__name__)

Files = tuple[str | Path, str | Path]


@dataclass(frozen=True)
class Members:
    runs: list[Run]
    tests: dict[str, Predictions]
    """The external members' predictions for test rows."""
    rows: pd.DataFrame
    """The training rows, sorted by fold and id."""
    scores: dict[str, Floats]


def gather(names: Sequence[str | Path], external: Sequence[Files]) -> Members:
    runs = [_named(name) for name in names] or _all_complete()
    rows, scores, tests = pd.DataFrame(), dict[str, Floats](), {}
    for run in runs:
        if run.name in scores:
            raise PhraseMatchError(f"two members are named {run.name}. Give each once.")
        _check_complete(run)
        _check_comparable(run, runs[0])
        oof = _read(run)
        if rows.empty:
            rows = oof.drop(columns="prediction").sort_values(["fold", "id"], ignore_index=True)
        scores[run.name] = oof.set_index("id")["prediction"].loc[rows["id"]].to_numpy()

    for files in external:
        oof_file, test_file = (Path(file).expanduser() for file in files)
        name = _external_name(oof_file, list(scores))
        scores[name] = Predictions.read(oof_file).out_of_fold(rows)
        tests[name] = Predictions.read(test_file)
        _check_external(oof_file, scores[name], rows, tests[name])
    return Members(runs, tests, rows, scores)


def _named(name: str | Path) -> Run:
    if Path(name).expanduser().is_file() and not (MODELS / name).is_dir():
        raise PhraseMatchError(f"{name} is a file. Give a teammate's as --external OOF TEST.")
    found = catalogue.find(name)
    if not isinstance(found, Run):
        members = some((member.name for member in found.record().members), 10)
        raise PhraseMatchError(f"{found.name} is a stack. Name its members instead: {members}.")
    return found


def _all_complete() -> list[Run]:
    complete = []
    for run in Run.all():
        try:
            _check_complete(run)
            complete.append(run)
        except PhraseMatchError as error:
            log.warning("left out: %s", error)
    if not complete:
        raise PhraseMatchError("there is no complete run here. Train one with --fold all.")
    real = [run for run in complete if not run.manifest().sample]
    if real and (samples := [run.name for run in complete if run not in real]):
        log.warning("left out: %s, trained on the bundled SAMPLE.", some(samples))
    return real or complete


def _check_complete(run: Run) -> None:
    results = {result.fold: result for result in run.results() if result.fold != FULL}
    folds = run.manifest().folds
    if missing := [str(k) for k in folds if k not in results or not run.oof(k).exists()]:
        raise PhraseMatchError(
            f"{run.name} is missing fold {', '.join(missing)}, as a model or in oof/. "
            "Repeat its `train` command with --fold all."
        )
    if collapsed := [str(fold) for fold, result in results.items() if result.collapsed]:
        raise PhraseMatchError(
            f"fold {', '.join(collapsed)} of {run.name} collapsed in training. "
            "Train it again with a lower --learning-rate or another --seed."
        )


def _check_comparable(run: Run, first: Run) -> None:
    own, other = run.manifest(), first.manifest()
    if own.data_digest != other.data_digest:
        raise PhraseMatchError(
            f"{run.name} was trained on other data ({own.source}, {own.rows:,} rows) than "
            f"{first.name} ({other.source}, {other.rows:,} rows): their ids, phrases or scores "
            "differ. Name the runs to stack."
        )
    if not same_folds(own.anchor_folds.values(), map(other.anchor_folds.get, own.anchor_folds)):
        raise PhraseMatchError(
            f"{run.name} has other folds than {first.name}. Name the runs to stack, or train "
            "them with the same --folds and --folds-file."
        )


def _read(run: Run) -> pd.DataFrame:
    manifest = run.manifest()
    oof = run.read_oof(manifest.folds)
    placed = set(zip(oof["anchor"].tolist(), oof["fold"].tolist(), strict=True))
    if data_digest(oof) != manifest.data_digest or any(
        manifest.anchor_folds.get(anchor_key(anchor)) != fold for anchor, fold in placed
    ):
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


def _check_external(file: Path, scores: Floats, rows: pd.DataFrame, test: Predictions) -> None:
    for fold, inside in rows.groupby("fold").indices.items():
        # Relative to the whole, since the file's scale is unknown.
        relative = scores[inside] / (4 * scores.std() or 1)
        if is_collapsed(relative) and rows["score"].iloc[inside].nunique() > 1:
            raise PhraseMatchError(
                f"fold {fold} of {file} collapsed: its rows all have nearly the same prediction. "
                "Stack without it."
            )
    # The stored constants scale both files, so logits in one and probabilities in the other fail.
    ratio, shift = test.values.std() / scores.std(), abs(test.values.mean() - scores.mean())
    if len(test.values) >= 30 and (not 0.4 < ratio < 2.5 or shift > 2 * scores.std()):
        raise PhraseMatchError(
            f"{test.table.origin} is on another scale than {file}: mean {test.values.mean():.3g} "
            f"and spread {test.values.std():.3g}, against {scores.mean():.3g} and "
            f"{scores.std():.3g}. Write both in the same way."
        )
