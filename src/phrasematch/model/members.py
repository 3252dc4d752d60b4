"""Saves the fold of a member with trees, and loads a fold of any kind."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from phrasematch.data.groups import Group, Grouping
from phrasematch.model import folders
from phrasematch.model.embedder import Embedder
from phrasematch.model.forest import Evidence, Forest, ForestScorer
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer, staged_fold
from phrasematch.runtime import atomic
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.records import check_files, read_record, typed
from phrasematch.store.runs import MODEL_FORMAT, FoldResult, read_fold_record

FOREST = "forest.json"


def save_forest(scorer: ForestScorer, hardware: Hardware, result: FoldResult, folder: Path) -> None:
    embedder = scorer.embedder
    record = {
        "member": "frozen" if embedder else "lexical",
        "specials": embedder.specials._asdict() if embedder else None,
        "probe": {
            "group": asdict(folders.PROBE),
            "scores": _probe(scorer, folders.PROBE, hardware),
        },
    }
    with staged_fold(folder, result, record) as draft:
        atomic.write_json(draft / FOREST, {"format": MODEL_FORMAT, **asdict(scorer.forest)})
        if embedder:
            embedder.save(draft)


def load_model(folder: Path, device: torch.device) -> Scorer | ForestScorer:
    record = read_fold_record(folder)
    if "member" not in record:
        return load_scorer(folder, device)
    with folders.loading(folder, "retrain the fold"):
        check_files(folder, record)
        embedder = None
        if record["member"] == "frozen":
            embedder = Embedder.load(folder, record["specials"])
        forest = typed(Forest, read_record(folder / FOREST, MODEL_FORMAT), folder / FOREST)
        scorer = ForestScorer(forest, embedder)
        found = _probe(scorer, Group(**record["probe"]["group"]), Hardware(device))
        if not np.allclose(found, record["probe"]["scores"], rtol=0, atol=folders.PROBE_TOLERANCE):
            raise folders.changed(folder, record)
    return scorer


def _probe(scorer: ForestScorer, group: Group, hardware: Hardware) -> list[float]:
    grouping = Grouping([group], np.arange(len(group.targets)))
    evidence = Evidence(grouping, scorer.embedder, hardware)
    return list(scorer.forest.scores(evidence, independent=False).tolist())
