"""Summarises the runs and stacks in the working folder."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.config import preset_names, read_settings, validated
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import pearson
from phrasematch.runtime.console import as_command
from phrasematch.stacking.held_out import keyed
from phrasematch.stacking.record import StackRecord, held_out_rows
from phrasematch.store import catalogue
from phrasematch.store.catalogue import Model
from phrasematch.store.exports import Export
from phrasematch.store.notes import NOTE, Note, why_unfinished
from phrasematch.store.runs import FULL, Manifest, Run, Stored, data_digest
from phrasematch.store.stacks import Stack

log = logging.getLogger(__name__)

DESCRIPTION = ["name", "backbone", "layout", "folds", "complete", "pearson", "sample"]
HISTORY = ["preset", "changes", "date", "seconds", "bytes", "note", "leaderboard"]
UNSCORED = {"pearson": None, "rows": 0, "rows_digest": ""}


def list_runs() -> pd.DataFrame:
    """One row a run, stack or export. `pearson` is over all of its out-of-fold rows together.

    Two figures can be compared only if their `rows_digest` is the same. `pearson_on` has a run's
    Pearson for every `rows_digest` here whose rows it held out, such as a one-fold experiment's.
    """
    rows, oofs = [], {}
    for model in (*catalogue.everything(), *Export.all()):
        try:
            if isinstance(model, Export):
                rows.append(_of_export(model))
                continue
            oof = held_out_rows(model)
            rows.append(summary(model, oof))
            if oof is not None:
                oofs[model.name] = oof
        except PhraseMatchError as error:
            log.warning("%s is left out: %s", model.name, error)

    row_of_name = {row["name"]: row for row in rows}
    for row in rows:
        row["pearson_on"] = {}
    for digest, tables in by_row_set(oofs).items():
        for name, table in tables.items():
            row_of_name[name]["pearson_on"][digest] = pearson(table["score"], table["prediction"])
    columns = [*DESCRIPTION, "notes", "rows", "rows_digest", *HISTORY, "pearson_on"]
    return pd.DataFrame(rows, columns=columns)


def by_row_set(oofs: Mapping[str, pd.DataFrame]) -> dict[str, dict[str, pd.DataFrame]]:
    """For each set of rows that some run held out, the largest first: by name, the predictions
    for just those rows of every run that held them all out."""
    tables = {name: keyed(oof) for name, oof in oofs.items()}
    row_sets = {_rows_digest(table): table.index for table in tables.values()}
    largest_first = sorted(row_sets, key=lambda digest: (-len(row_sets[digest]), digest))
    predictions = {}
    for digest in largest_first:
        keys = row_sets[digest]
        predictions[digest] = {
            name: table.loc[keys] for name, table in tables.items() if keys.isin(table.index).all()
        }
    return predictions


def best_first(score: float | None) -> float:
    """A key for sorting Pearsons, which puts an undefined one last."""
    return math.inf if score is None else -score


def read_oof(name: str | Path) -> pd.DataFrame:
    """The out-of-fold rows of a run's finished folds, or a stack's nested predictions."""
    model = catalogue.find(name)
    if (rows := held_out_rows(model)) is None:
        raise PhraseMatchError(
            f"{model.name} has no out-of-fold file in {model.oof_folder}. "
            "Repeat the command that made it."
        )
    return rows


def summary(model: Model, oof: pd.DataFrame | None) -> dict[str, Any]:
    facts = _of_run(model) if isinstance(model, Run) else _of_stack(model)
    notes = ["SAMPLE data", *facts["notes"]] if facts["sample"] else facts["notes"]
    for fold in facts["folds"]:
        if fold != FULL and not model.oof(fold).exists():
            notes.append(f"fold {fold} has no out-of-fold file")
    facts |= {"name": model.name, "notes": "; ".join(notes), **_of_folder(model)}
    return facts | (UNSCORED if oof is None else scored(oof))


def scored(oof: pd.DataFrame) -> dict[str, Any]:
    score = pearson(oof["score"], oof["prediction"])
    return {"pearson": score, "rows": len(oof), "rows_digest": _rows_digest(oof)}


def _rows_digest(oof: pd.DataFrame) -> str:
    return data_digest(oof.assign(id=""))


def callbacks_of(run: Run) -> list[str]:
    return sorted({name for result in run.results() for name in result.callbacks})


def _of_folder(stored: Stored) -> dict[str, Any]:
    stats = []
    for file in stored.folder.rglob("*"):
        with suppress(FileNotFoundError):  # a fold that is training moves its files
            if file.is_file() and file.name != NOTE:
                stats.append(file.stat())
    written = datetime.fromtimestamp(max(stat.st_mtime for stat in stats))
    note = Note.of(stored)
    return {
        "date": written.isoformat(" ", "minutes"),
        "bytes": sum(stat.st_size for stat in stats),
        "note": note.text,
        "leaderboard": note.leaderboard,
    }


def _against_preset(manifest: Manifest) -> tuple[str, str]:
    """Its preset, or else the nearest, and the flags that lead from it to the run."""
    recipe = manifest.config.recipe()
    changed_from = {}
    for name in preset_names():
        preset = validated(read_settings(name)).recipe()
        if preset["member"] == recipe["member"]:
            changed_from[name] = {
                key: value for key, value in recipe.items() if value != preset[key]
            }

    def distance(name: str) -> tuple[bool, int]:
        return "backbone" in changed_from[name], len(changed_from[name])

    nearest = (
        manifest.preset if manifest.preset in changed_from else min(changed_from, key=distance)
    )
    words = [_as_flag(key, value) for key, value in changed_from[nearest].items()]
    words += [f"--extra {file}" for file in manifest.extra]
    return nearest, " ".join(words)


def _as_flag(setting: str, value: object) -> str:
    flag = setting.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return as_command([f"--{flag}", str(value)])


def _of_run(run: Run) -> dict[str, Any]:
    manifest, results = run.manifest(), run.results()
    finished = [result.fold for result in results]
    notes = [f"student of {manifest.teaching['teacher']}"] if manifest.teaching else []
    if start := manifest.config.start_from:
        notes.append(f"started from {start}")
    if callbacks := callbacks_of(run):
        notes.append(f"callbacks: {', '.join(callbacks)}")
    if any(result.picked_on_held_out for result in results):
        notes.append("optimistic: best epoch picked on the held-out fold")
    notes += [f"fold {result.fold} collapsed" for result in results if result.collapsed]
    for fold in manifest.models:
        if fold not in finished and (reason := why_unfinished(run, fold)):
            notes.append(f"fold {fold} {reason}")
    preset, changes = _against_preset(manifest)
    backbone, layout = manifest.config.outline()
    return {
        "backbone": backbone,
        "layout": layout,
        "folds": finished,
        "complete": set(manifest.folds) <= set(finished),
        "sample": manifest.sample,
        "preset": preset,
        "changes": changes,
        "seconds": sum(result.seconds for result in results),
        "notes": notes,
    }


def _of_export(export: Export) -> dict[str, Any]:
    record, content = export.record(), export.content()
    facts = _of_run(content) if isinstance(content, Run) else _of_stack(content)
    notes = ["SAMPLE data"] if facts["sample"] else []
    notes.append(f"{'int8' if record.int8 else 'float32'} export of {record.source}")
    return {
        **facts,
        **UNSCORED,
        **_of_folder(export),
        "name": export.name,
        "notes": "; ".join(notes),
    }


def _of_stack(stack: Stack) -> dict[str, Any]:
    record = StackRecord.read(stack)
    notes = [f"blender {record.blender}"]
    if record.picked_on_held_out:
        notes.append("optimistic: a member's epoch picked on the held-out fold")
    members = [stack.member(name) for name in record.blend.terms if name not in record.externals]
    for name in record.blend.terms:
        run = Run(stack.folder.parent / name)
        beside = name not in record.externals and (run.folder / Run.RECORD).exists()
        if beside and run.results() != stack.member(name).results():
            notes.append(f"holds an earlier {name}")
    return {
        "backbone": " + ".join(record.blend.terms),
        "layout": "stack",
        "folds": record.scored_folds,
        "complete": not record.shared_folds,
        "sample": record.sample,
        "preset": "",
        "changes": "",
        "seconds": sum(result.seconds for run in members for result in run.results()),
        "notes": notes,
    }
