"""Copies a run or a stack for shipping, in half precision where that leaves its scores alone."""

import logging
from contextlib import suppress
from pathlib import Path

import pandas as pd
import torch

from phrasematch.data.groups import group_pairs
from phrasematch.errors import PhraseMatchError
from phrasematch.model.forest import ForestScorer
from phrasematch.model.members import load_model, save_forest
from phrasematch.model.storage import load_scorer, save_scorer
from phrasematch.runtime.hardware import Hardware
from phrasematch.stacking.ensemble import Ensemble, FoldModel

log = logging.getLogger(__name__)

# Half of what the whole bundle may differ by: the hidden file has many more pairs than this check.
HALF_TOLERANCE = 1e-3


def copy_models(ensemble: Ensemble, target: Path, pairs: pd.DataFrame | None, on: Hardware) -> int:
    """Return how many were halved. `pairs` judge that; without them, none is.

    Each model is saved anew, so that no stray file in its folder is shipped.
    """
    source, halved = ensemble.stored.folder, 0
    ensemble.copy_records(target)
    for one in ensemble.models:
        halved += _copy(one, target / one.folder.relative_to(source), pairs, on)
    return halved


def _copy(model: FoldModel, target: Path, pairs: pd.DataFrame | None, on: Hardware) -> bool:
    scorer = load_model(model.folder, on.device)
    if isinstance(scorer, ForestScorer):
        save_forest(scorer, on, model.result, target)
        return False
    if pairs is not None:
        grouping = group_pairs(pairs, model.manifest.titles)
        before = scorer.score_rows(grouping, on, orders=1)
        with torch.no_grad():
            for weight in scorer.network.backbone.parameters():
                weight.copy_(weight.half())
        with suppress(PhraseMatchError):  # a weight too large for float16 gives no numbers
            if abs(scorer.score_rows(grouping, on, orders=1) - before).max() <= HALF_TOLERANCE:
                save_scorer(scorer, on, model.result, target, half=True)
                return True
        log.info("%s stays in float32: half precision moves its scores.", model)
        scorer = load_scorer(model.folder, on.device)
    save_scorer(scorer, on, model.result, target)
    return False
