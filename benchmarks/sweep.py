"""Trains the recipes of recipes.toml, and records each held-out Pearson in results/recipes.csv.

Their predictions, settings and time go to runs/. Their models are not kept, so nothing resumes.
On a CPU a command has one thread. On a GPU the folds take turns on streams of their own, since
one alone leaves most of a large GPU idle. That has never run on a GPU.
"""

import argparse
import time
import tomllib
from itertools import chain, product
from pathlib import Path

import pandas as pd
import torch
from eighth_place import Adversary, Objective
from scores import RUNS, write_fold
from tables import record
from tqdm import tqdm

from phrasematch import read_pairs
from phrasematch.data.groups import group_pairs
from phrasematch.runtime import hardware
from phrasematch.training.fold import Split
from phrasematch.training.job import Job
from phrasematch.training.trainer import seed_for
from phrasematch.training.transfer import transferring, untrained

RECIPES = tomllib.loads(RUNS.with_name("recipes.toml").read_text())


def taken(settings, *names):
    return {name: settings.pop(name) for name in names if name in settings}


def steps_of(name, fold, data):
    """Yields after each step. At the end it writes the fold's files."""
    settings = RECIPES["base-plain"] | RECIPES[name]
    settings["compile"] = torch.cuda.is_available()  # for its CUDA graph
    of_objective = taken(settings, "token_loss", "groups_per_step")
    of_trainer = taken(settings, "awp_clamp", "awp_alone")
    titles = data / "cpc_titles.csv" if settings.pop("official_titles", False) else None
    job = Job.read(settings.pop("config"), data / "train.csv", data / "folds.csv", titles, settings)
    config, machine = job.config, hardware.set_up(job.config.device, job.config.precision, 1)
    scorer = untrained(config, job.manifest, fold)
    split = Split.of(job.pairs, job.titles, fold, scorer.tokenizer)
    torch.manual_seed(seed_for(config, fold, "tutors"))
    with transferring(scorer.network, config):
        objective = Objective(scorer, split, config, machine, **of_objective)
        trainer = Adversary(objective, config, machine, **of_trainer)
        batches, size = list(chain(*objective.epochs)), config.accumulation
        steps = [batches[at : at + size] for at in range(0, len(batches), size)]
        started = time.monotonic()
        for step in tqdm(steps, f"{name}, fold {fold}", mininterval=30):
            trainer.step(step, len(steps))
            yield
        trainer.check()
    seconds = time.monotonic() - started

    oof = split.held_out.predicted(scorer, machine, config.orders)
    pearson = oof.score.corr(oof.prediction)
    about = {"pearson": pearson, "seconds": round(seconds), "machine": str(machine)}
    about |= {"last_loss": pd.Series(e["loss"] for e in trainer.state.history[-200:]).mean()}
    about |= {"settings": config.recipe() | of_objective | of_trainer}
    about |= {"official_titles": titles is not None}
    write_fold(name, fold, oof, about)

    unseen = read_pairs(data / "validation.csv", labelled=True)
    scores = scorer.predict(group_pairs(unseen, job.titles), config.orders).scores
    row = {"Recipe": f"`{name}`", "Fold": fold, "Steps": len(steps)}
    row |= {"Minutes": round(seconds / 60), "Pearson": f"{pearson:.4f}"}
    row["`validation.csv`"] = f"{unseen.score.corr(pd.Series(scores, unseen.index)):.4f}"
    record("recipes", [row], keys=2)


def side_by_side(folds):
    streams = {fold: torch.cuda.Stream() if torch.cuda.is_available() else None for fold in folds}
    while streams:
        for fold, stream in list(streams.items()):
            with torch.cuda.stream(stream):
                if next(fold, "ended") == "ended":
                    del streams[fold]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+", choices=RECIPES)
    parser.add_argument("--folds", nargs="+", type=int, default=[0])
    parser.add_argument("--data", type=Path, required=True, help="holds train.csv and folds.csv")
    given = parser.parse_args()
    if torch.cuda.is_available():  # scoring in full float32 would outlast training
        torch.set_float32_matmul_precision("high")
    torch.compiler.reset = lambda: None  # the other folds still use what was compiled
    side_by_side([steps_of(*one, given.data) for one in product(given.recipes, given.folds)])
