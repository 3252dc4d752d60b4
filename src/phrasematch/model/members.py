"""See `storage`."""

from dataclasses import replace
from pathlib import Path

import torch

from phrasematch.model import storage
from phrasematch.model.forest import ForestScorer
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.runs import FoldResult, read_fold_record


def save_forest(scorer: ForestScorer, hardware: Hardware, result: FoldResult, folder: Path) -> None:
    storage.save_forest(replace(scorer, hardware=hardware), result, folder)


def load_model(
    folder: Path, device: torch.device, precision: str = "fp32"
) -> Scorer | ForestScorer:
    if "member" in read_fold_record(folder):
        return storage.load_model(folder, Hardware(device, precision))
    return replace(load_scorer(folder, device), precision=precision)
