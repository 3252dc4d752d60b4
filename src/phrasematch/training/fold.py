"""Trains one fold, and writes its model and its out-of-fold predictions."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import pandas as pd
import torch

from phrasematch.config import Config
from phrasematch.data.groups import group_pairs
from phrasematch.metrics import is_collapsed, pearson
from phrasematch.model.forest import ForestScorer
from phrasematch.model.members import load_model
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import check_reloads, save_scorer
from phrasematch.runtime import atomic
from phrasematch.runtime.distributed import SINGLE_PROCESS, World
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.runs import FULL, Fold, FoldResult, Run
from phrasematch.training.finetuning import NO_GUIDANCE, FineTuning, Guidance
from phrasematch.training.job import Job
from phrasematch.training.losses import PairLoss
from phrasematch.training.objective import seed_for
from phrasematch.training.split import Split, with_predictions
from phrasematch.training.starts import untrained
from phrasematch.training.tasks import Ratings
from phrasematch.training.tracking import Callback, trackers
from phrasematch.training.trainer import Files, Trainer
from phrasematch.training.transfer import check_transfer, transferring

log = logging.getLogger(__name__)

# Enough groups to tell whether a model gives every pair the same score.
COLLAPSE_GROUPS = 100
COLLAPSE_ROWS = 20
MEMORY_ADVICE = "Add --gradient-checkpointing, or halve --batch-tokens and double --accumulation."


def fit(
    scorer: Scorer,
    split: Split,
    config: Config,
    hardware: Hardware,
    label: str,
    *,
    world: World = SINGLE_PROCESS,
    guidance: Guidance = NO_GUIDANCE,
    own_loss: PairLoss | None = None,
    callbacks: Sequence[Callback] = (),
    files: Files | None = None,
    watch: Callable[[float, Trainer], None] | None = None,
) -> tuple[FoldResult, pd.DataFrame | None]:
    """Train in memory, for `train` and `tune` alike. Also returns the held-out predictions."""
    held_out, validate = split.held_out, None
    if held_out and (files or config.keep == "best"):  # or nothing would read an epoch's score
        validate = partial(held_out.quick_pearson, scorer, hardware, world)
    torch.manual_seed(seed_for(config, split.fold, "tutors"))
    with memory_advice(MEMORY_ADVICE), transferring(scorer.network, config):
        objective = FineTuning(scorer, split, config, hardware, world, guidance, own_loss)
        trainer = Trainer(objective, config, hardware, world, callbacks)
        epoch, seconds = trainer.fit(label, files, validate, watch), trainer.state.seconds
    if config.rating_weight:
        scorer.network.set_ratings(split.rating_names, cast(Ratings, objective.tasks["ratings"]))

    oof = held_out.predicted(scorer, hardware, config.orders, world) if held_out else None
    # Judged on training rows, since a held-out fold may be too small or too uniform to tell.
    collapsed = is_collapsed(scorer.score(split.groups[:COLLAPSE_GROUPS], hardware, orders=1))
    if oof is not None and len(oof) >= COLLAPSE_ROWS and not is_collapsed(oof["score"]):
        collapsed |= is_collapsed(oof["prediction"])  # a few stray training rows can hide it
    result = FoldResult(
        split.fold,
        None if oof is None else pearson(oof["score"], oof["prediction"]),
        epoch,
        picked_on_held_out=config.keep == "best" and oof is not None,
        collapsed=collapsed,
        seconds=seconds,
    )
    return result, oof


class Start(NamedTuple):
    scorer: Scorer
    split: Split
    guidance: Guidance = NO_GUIDANCE


@dataclass(frozen=True)
class FoldTrainer:
    run: Run
    job: Job
    hardware: Hardware
    world: World = SINGLE_PROCESS

    def check(self, fold: Fold) -> None:
        """Refuse what could not start, without the slow parts of starting."""
        check_transfer(untrained(self.job.config, self.job.manifest, fold).network, self.job.config)

    def start(self, fold: Fold) -> Start:
        scorer = untrained(self.job.config, self.job.manifest, fold)
        return Start(scorer, Split.of(self.job.pairs, self.job.titles, fold, scorer.tokenizer))

    def train(self, fold: Fold) -> FoldResult:
        run, job, hardware = self.run, self.job, self.hardware
        label = "full model" if fold == FULL else f"fold {fold}"
        scorer, split, guidance = self.start(fold)
        if scorer.network.adapter and self.world.is_main:
            check_reloads(scorer, run.model(fold))
        log.info("%s: training on %s rows.", label, f"{split.rows:,}")
        files = Files(run.checkpoint(fold), run.metrics(fold))
        own = [partial(_of_fold, callback, fold) for callback in job.callbacks]
        name = f"{run.name}-{run.model(fold).name}"
        with trackers(job.config, name, self.world.is_main) as tracking:
            result, oof = fit(
                *(scorer, split, job.config, hardware, label),
                world=self.world,
                guidance=guidance,
                own_loss=job.own_loss,
                callbacks=[*own, *tracking],
                files=files,
            )
        if self.world.is_main:
            save_scorer(scorer, hardware, run.tied(result, oof), run.model(fold))
            if oof is not None:
                run.write_oof(fold, oof)
            self.complete(fold)
        return result

    def complete(self, fold: Fold) -> None:
        """Do what is left for a fold whose model is saved, as after a kill just past the save."""
        run = self.run
        if fold != FULL and not run.oof(fold).exists():
            model = load_model(run.model(fold), self.hardware.device)
            run.write_oof(fold, self.predicted(model, fold))
        atomic.discard(run.checkpoint(fold))
        atomic.discard(run.soft_labels(fold))

    def predicted(self, model: Scorer | ForestScorer, fold: Fold) -> pd.DataFrame:
        job = self.job
        rows = job.pairs[job.pairs["fold"] == fold]
        grouping, exact = group_pairs(rows, job.titles), Hardware(self.hardware.device)
        return with_predictions(rows, model.score_rows(grouping, exact, job.config.orders))


def _of_fold(callback: Callback, fold: Fold, entry: dict[str, Any]) -> None:
    callback({**entry, "fold": fold})
