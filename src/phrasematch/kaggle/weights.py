"""Copies a run or a stack for shipping, in half precision where that leaves its scores alone."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import torch

from phrasematch.data.groups import group_pairs
from phrasematch.ensemble import Ensemble, FoldModel
from phrasematch.errors import PhraseMatchError
from phrasematch.hardware import Hardware
from phrasematch.model.storage import load_scorer, save_scorer

log = logging.getLogger(__name__)

# Half of what the whole bundle may differ by: the hidden file has many more pairs than this check.
HALF_TOLERANCE = 1e-3


def copy_models(ensemble: Ensemble, target: Path, pairs: pd.DataFrame | None, on: Hardware) -> int:
    """Return how many were halved. `pairs` judge that; without them, none is.

    Each model is saved anew, so that no stray file in its folder is shipped.
    """
    source, halved = ensemble.stored.folder, 0
    for stored in {ensemble.stored, *(one.run for one in ensemble.models)}:
        folder = target / stored.folder.relative_to(source)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(stored.folder / stored.RECORD, folder / stored.RECORD)
    for one in ensemble.models:
        halved += _copy(one, target / one.folder.relative_to(source), pairs, on)
    return halved


def _copy(model: FoldModel, target: Path, pairs: pd.DataFrame | None, on: Hardware) -> bool:
    result = model.run.result(model.fold)
    assert result is not None
    scorer = load_scorer(model.folder, on.device)
    if pairs is not None:
        grouping = group_pairs(pairs, model.manifest.titles)
        before = scorer.score_rows(grouping, on, orders=1)
        with torch.no_grad():
            for weight in scorer.network.backbone.parameters():
                weight.copy_(weight.half())
        with suppress(PhraseMatchError):  # a weight too large for float16 gives no numbers
            if abs(scorer.score_rows(grouping, on, orders=1) - before).max() <= HALF_TOLERANCE:
                save_scorer(scorer, on, result, target, half=True)
                return True
        log.info("%s stays in float32: half precision moves its scores.", model)
        scorer = load_scorer(model.folder, on.device)
    save_scorer(scorer, on, result, target)
    return False
