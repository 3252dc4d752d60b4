"""Trains one fold, and writes its model and its out-of-fold predictions."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pandas as pd
import torch

from phrasematch import atomic
from phrasematch.config import Config
from phrasematch.hardware import Hardware, memory_advice
from phrasematch.metrics import is_collapsed, pearson
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer, save_scorer
from phrasematch.runs import FULL, Fold, FoldResult, Run
from phrasematch.training.job import Job
from phrasematch.training.learner import Learner
from phrasematch.training.loop import Files, Loop
from phrasematch.training.plan import Plan, seed_for
from phrasematch.training.split import HeldOut, Split
from phrasematch.training.teams import ALONE, Team
from phrasematch.training.techniques import Tutor

log = logging.getLogger(__name__)

# Enough groups to tell whether a model gives every pair the same score.
COLLAPSE_GROUPS = 100
MEMORY_ADVICE = "Add --gradient-checkpointing, or halve --batch-tokens and double --accumulation."


def untrained(config: Config, fold: Fold) -> Scorer:
    torch.manual_seed(seed_for(config, fold, "head"))
    return Scorer.pretrained(config)


def fit(
    scorer: Scorer,
    split: Split,
    config: Config,
    hardware: Hardware,
    label: str,
    *,
    team: Team = ALONE,
    tutors: Sequence[Tutor] = (),
    files: Files | None = None,
    watch: Callable[[float, Learner], None] | None = None,
) -> tuple[FoldResult, pd.DataFrame | None]:
    """Train in memory, for `train` and `tune` alike. Also returns the held-out predictions."""
    held_out, validate = split.held_out, None
    if held_out and (files or config.keep == "best"):  # or nothing would read an epoch's score
        validate = partial(held_out.quick_pearson, scorer, hardware, team)
    with memory_advice(MEMORY_ADVICE), ExitStack() as stack:
        for tutor in tutors:
            stack.enter_context(tutor.attached())
        learner = Learner(scorer.network, config, hardware, team, tutors)
        plan = Plan(split.groups, scorer.layout, config, split.fold)
        loop = Loop(learner, plan, split.labels, scorer.tokeniser.specials.padding, validate, files)
        epoch, seconds = loop.run(label, (lambda done: watch(done, learner)) if watch else None)

    oof = held_out.predicted(scorer, hardware, config.orders, team) if held_out else None
    # Judged on training rows, since a held-out fold may be too small or too uniform to tell.
    collapsed = is_collapsed(scorer.score(split.groups[:COLLAPSE_GROUPS], hardware, orders=1))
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
    tutors: Sequence[Tutor] = ()


@dataclass(frozen=True)
class FoldTrainer:
    run: Run
    job: Job
    hardware: Hardware
    team: Team = ALONE

    def check(self, fold: Fold) -> None:
        """Refuse what could not start, without the slow parts of starting."""
        untrained(self.job.config, fold)

    def start(self, fold: Fold) -> Start:
        scorer = untrained(self.job.config, fold)
        return Start(scorer, Split.of(self.job.pairs, self.job.titles, fold, scorer.tokeniser))

    def train(self, fold: Fold) -> FoldResult:
        run, job, hardware = self.run, self.job, self.hardware
        label = "full model" if fold == FULL else f"fold {fold}"
        scorer, split, tutors = self.start(fold)
        log.info("%s: training on %s rows.", label, f"{split.rows:,}")
        files = Files(run.checkpoint(fold), run.metrics(fold))
        result, oof = fit(
            scorer, split, job.config, hardware, label, team=self.team, tutors=tutors, files=files
        )
        if self.team.leads:
            save_scorer(scorer, hardware, result, run.model(fold))
            if oof is not None:
                run.write_oof(fold, oof)
            self.complete(fold)
        return result

    def complete(self, fold: Fold) -> None:
        """Do what is left for a fold whose model is saved, as after a kill just past the save."""
        run, job = self.run, self.job
        if fold != FULL and not run.oof(fold).exists():
            scorer = load_scorer(run.model(fold), self.hardware.device)
            held_out = HeldOut(job.pairs[job.pairs["fold"] == fold], job.titles, scorer.tokeniser)
            run.write_oof(fold, held_out.predicted(scorer, self.hardware, job.config.orders))
        atomic.discard(run.checkpoint(fold))
        atomic.discard(run.lesson(fold))
