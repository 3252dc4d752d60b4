"""From a user's request to an export that has been checked against its original."""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.data.groups import group_pairs
from phrasematch.data.pairs import read_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.sources import SAMPLE
from phrasematch.data.tables import TableLike
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, validated_as
from phrasematch.exporting.graph import round_to_int8, write_graph
from phrasematch.exporting.runtime import open_export, seal
from phrasematch.metrics import pearson
from phrasematch.model.folders import write_tokenizer
from phrasematch.model.storage import load_scorer
from phrasematch.runtime import hardware
from phrasematch.runtime.console import console
from phrasematch.runtime.cores import available_cores
from phrasematch.runtime.extras import extra
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.stacking.record import held_out_rows
from phrasematch.store import catalogue
from phrasematch.store.catalogue import Model
from phrasematch.store.exports import GRAPH, Check, Export, ExportRecord
from phrasematch.store.kinds import EXPORT
from phrasematch.store.places import Place
from phrasematch.store.runs import FOLD_RECORD, read_fold_record

log = logging.getLogger(__name__)

CHECKED_ROWS = 2_000
FLOAT_LIMIT = 1e-3
# Noise of this size costs about 0.001 and 0.007 of Pearson, as scores spread by about 0.21.
INT8_AIM, INT8_LIMIT = 0.012, 0.028


@console()
def export(
    source: str | Path,
    *,
    name: str | None = None,
    fold: int | str | None = None,
    int8: bool = False,
    input: TableLike | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> str:
    """Write a run or a stack as ONNX, as `phrasematch export` does. Returns the export's name."""
    extra("onnxscript")
    model = catalogue.find(source)
    ensemble = Ensemble(model)
    models = _chosen(ensemble, fold)
    validated_as(Reading, reading, "export")
    input_pairs = None if input is None else read_pairs(input, **reading)
    if input_pairs is not None and input_pairs.empty:
        raise PhraseMatchError("the input has no pairs to check the export on. Leave out --input.")
    target = Export.named(
        f"{model.name[:95]}-{'int8' if int8 else 'onnx'}" if name is None else name
    )
    record_text = (model.folder / model.RECORD).read_text("utf-8")
    request = digest(record_text, int8, *(fold_model.identity for fold_model in models))
    place = Place(target.folder, EXPORT)
    with target.lock():
        if place.is_kept(lambda: target.record().request == request, overwrite):
            log.info(
                "%s is this very export, and is kept. --overwrite writes it again.", target.name
            )
            return target.name
        with place.staged() as draft:
            content = draft / model.name
            ensemble.copy_records(content)
            checks = []
            for fold_model in models:
                pairs = _check_rows(model, fold_model) if input_pairs is None else input_pairs
                folder = content / fold_model.folder.relative_to(model.folder)
                checks.append(_export(fold_model, folder, pairs, int8))
            Export(draft).write_record(
                ExportRecord(model.name, int8, checks, request, ratings=True)
            )
    size = sum(file.stat().st_size for file in target.folder.rglob("*"))
    log.info("Saved: models/%s, %.0f MB", target.name, size / 1e6)
    return target.name


def _chosen(ensemble: Ensemble, fold: int | str | None) -> list[FoldModel]:
    name = ensemble.stored.name
    if ensemble.externals:
        raise PhraseMatchError(f"a member of {name} is a file of predictions. Stack without it.")
    for fold_model in ensemble.models:
        config = fold_model.manifest.config
        if config.member != "network" or config.bilstm:
            part = "a BiLSTM" if config.bilstm else "trees in place of a network"
            raise PhraseMatchError(
                f"{fold_model.run.name} has {part}, which cannot be exported.",
                "Distil it into a student.",
            )
    if fold is None:
        return ensemble.models
    models = [
        fold_model for fold_model in ensemble.models if str(fold_model.fold) == str(fold).lower()
    ]
    if {fold_model.run for fold_model in models} != {
        fold_model.run for fold_model in ensemble.models
    }:
        raise PhraseMatchError(f"{name} has no usable fold {fold}. `phrasematch runs` lists them.")
    return models


def _check_rows(model: Model, fold_model: FoldModel) -> pd.DataFrame:
    """Whole anchors that the model held out, or else the bundled sample without its labels."""
    rows = held_out_rows(model)
    if rows is None or not (rows["fold"] == fold_model.fold).any():
        return read_pairs(SAMPLE)
    rows = rows[rows["fold"] == fold_model.fold]
    anchors = sorted(set(rows["anchor"]), key=digest)
    count = max(len(anchors) * CHECKED_ROWS // len(rows), 1)
    return rows[rows["anchor"].isin(anchors[:count])]


def _export(fold_model: FoldModel, folder: Path, pairs: pd.DataFrame, int8: bool) -> Check:
    machine = hardware.set_up("cpu", "fp32", threads=0)
    scorer = load_scorer(fold_model.folder, machine.device)
    grouping = group_pairs(pairs, fold_model.manifest.titles)
    expected = scorer.predict(grouping).scores

    def check() -> Check:
        exported = open_export(folder, read_fold_record(folder), available_cores())
        actual = exported.predict(grouping).scores
        lost = None
        if "score" in pairs:
            before, after = (pearson(pairs["score"], scores) for scores in (expected, actual))
            lost = None if before is None or after is None else before - after
        gaps = abs(actual - expected)
        typical = float(np.sqrt(np.mean(gaps**2)))
        return Check(str(fold_model), len(pairs), float(gaps.max()), typical, lost)

    folder.mkdir()
    shutil.copyfile(fold_model.folder / FOLD_RECORD, folder / FOLD_RECORD)
    write_tokenizer(folder, scorer.tokenizer.backend)
    write_graph(scorer, folder / GRAPH)
    result = check()
    if not result.largest_difference <= FLOAT_LIMIT:
        raise PhraseMatchError(
            f"as ONNX, the scores of {fold_model} move by up to {result.largest_difference:.4f}. "
            "Install the tested versions: pip install -r requirements-dev.txt"
        )
    if int8:
        whole = (folder / GRAPH).replace(folder / "float32.onnx")
        for careful in (False, True):
            round_to_int8(whole, folder / GRAPH, scorer, careful)
            if (result := check()).typical_difference <= INT8_AIM:
                break
        if not result.typical_difference <= INT8_LIMIT:
            raise PhraseMatchError(
                f"in int8, the scores of {fold_model} typically move by "
                f"{result.typical_difference:.3f}, which is too much.",
                "Leave out --int8, or distil it into a MiniLM first.",
            )
        for spent in (whole, *folder.glob("*.data")):
            spent.unlink()
    seal(folder)
    log.info("%s", result)
    return result
