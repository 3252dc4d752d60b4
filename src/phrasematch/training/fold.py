"""Trains one fold, and writes its model and its out-of-fold predictions."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from phrasematch import atomic
from phrasematch.config import Config
from phrasematch.data.groups import group_pairs
from phrasematch.hardware import Hardware, memory_advice
from phrasematch.metrics import is_collapsed, pearson
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer, save_scorer
from phrasematch.runs import FULL, Fold, FoldResult, Run
from phrasematch.training.learner import Learner
from phrasematch.training.loop import Loop
from phrasematch.training.plan import Plan, seed_for

log = logging.getLogger(__name__)

# Enough groups to tell whether a model gives every pair the same score.
COLLAPSE_GROUPS = 100


class HeldOut:
    """The rows of one fold, tokenised once."""

    def __init__(self, rows: pd.DataFrame, titles: Mapping[str, str], scorer: Scorer) -> None:
        self.rows, self.scorer = rows, scorer
        self.grouping = group_pairs(rows, titles)
        self.tokenised = scorer.tokeniser(self.grouping.groups)

    def scores(self, hardware: Hardware, orders: int) -> NDArray[np.float64]:
        return self.scorer.score(self.tokenised, hardware, orders)[self.grouping.pair_of_row]

    def predicted(self, hardware: Hardware, orders: int) -> pd.DataFrame:
        """In float32, as `predict` scores, and rounded as the file will hold them."""
        return self.rows.assign(prediction=self.scores(Hardware(hardware.device), orders).round(7))


@dataclass(frozen=True)
class FoldTrainer:
    run: Run
    config: Config
    hardware: Hardware
    pairs: pd.DataFrame
    """With a column `fold`."""
    titles: Mapping[str, str]

    def train(self, fold: Fold) -> FoldResult:
        run, config, hardware = self.run, self.config, self.hardware
        label = "full model" if fold == FULL else f"fold {fold}"
        torch.manual_seed(seed_for(config, fold, "head"))
        scorer = Scorer.pretrained(config)

        rows = self.pairs if fold == FULL else self.pairs[self.pairs["fold"] != fold]
        grouping = group_pairs(rows, self.titles)
        groups = scorer.tokeniser(grouping.groups)
        held_out = None if fold == FULL else self._held_out(fold, scorer)
        log.info("%s: training on %s rows.", label, f"{len(rows):,}")

        def validate() -> float | None:
            assert held_out is not None
            return pearson(held_out.rows["score"], held_out.scores(hardware, orders=1))

        with memory_advice(
            "Add --gradient-checkpointing, or halve --batch-tokens and double --accumulation."
        ):
            epoch, seconds = Loop(
                Learner(scorer.network, config, hardware),
                Plan(groups, scorer.layout, config, fold),
                torch.tensor(grouping.labels(rows["score"])),
                scorer.tokeniser.specials.padding,
                validate if held_out else None,
                run.checkpoint(fold),
                run.metrics(fold),
            ).run(label)

        oof = held_out.predicted(hardware, config.orders) if held_out else None
        # Judged on training rows, since a held-out fold may be too small or too uniform to tell.
        collapsed = is_collapsed(scorer.score(groups[:COLLAPSE_GROUPS], hardware, orders=1))
        result = FoldResult(
            fold,
            None if oof is None else pearson(oof["score"], oof["prediction"]),
            epoch,
            picked_on_held_out=config.keep == "best" and oof is not None,
            collapsed=collapsed,
            seconds=seconds,
        )
        save_scorer(scorer, hardware, result, run.model(fold))
        if oof is not None:
            run.write_oof(fold, oof)
        atomic.discard(run.checkpoint(fold))
        return result

    def complete(self, fold: Fold) -> None:
        """Do what is left for a fold whose model is saved, as after a kill just past the save."""
        if fold != FULL and not self.run.oof(fold).exists():
            scorer = load_scorer(self.run.model(fold), self.hardware.device)
            oof = self._held_out(fold, scorer).predicted(self.hardware, self.config.orders)
            self.run.write_oof(fold, oof)
        atomic.discard(self.run.checkpoint(fold))

    def _held_out(self, fold: Fold, scorer: Scorer) -> HeldOut:
        return HeldOut(self.pairs[self.pairs["fold"] == fold], self.titles, scorer)
