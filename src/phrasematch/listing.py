"""Summarises the runs in the working folder."""

import logging
from typing import Any

import pandas as pd

from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import pearson
from phrasematch.runs import FULL, Run

log = logging.getLogger(__name__)

COLUMNS = ["name", "backbone", "layout", "folds", "complete", "pearson", "sample", "notes"]


def list_runs() -> pd.DataFrame:
    """One row a run. `pearson` is over the out-of-fold rows of its finished folds together."""
    rows = []
    for run in Run.all():
        try:
            rows.append(_summary(run))
        except PhraseMatchError as error:
            log.warning("%s is left out: %s", run.name, error)
    return pd.DataFrame(rows, columns=COLUMNS)


def _summary(run: Run) -> dict[str, Any]:
    manifest, results = run.manifest(), run.results()
    finished = [result.fold for result in results]
    scored = [fold for fold in finished if fold != FULL and run.oof(fold).exists()]
    oof = run.read_oof(scored) if scored else None

    notes = ["SAMPLE data"] if manifest.sample else []
    if any(result.picked_on_held_out for result in results):
        notes.append("flattered: best epoch picked on the held-out fold")
    notes += [f"fold {result.fold} collapsed" for result in results if result.collapsed]
    for fold in manifest.models:
        if fold not in finished and run.checkpoint(fold).exists():
            notes.append(f"fold {fold} unfinished")
        elif fold in finished and fold != FULL and fold not in scored:
            notes.append(f"fold {fold} has no out-of-fold file")
    return {
        "name": run.name,
        "backbone": manifest.config.backbone,
        "layout": manifest.config.layout,
        "folds": finished,
        "complete": set(manifest.folds) <= set(finished),
        "pearson": None if oof is None else pearson(oof["score"], oof["prediction"]),
        "sample": manifest.sample,
        "notes": "; ".join(notes),
    }
