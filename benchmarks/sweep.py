"""Trains several folds at once on one GPU, and keeps their predictions but not their models.

Each argument is JSON with a `name`, a `fold` and `settings`, which may be eighth_place.py's too.
The folds take turns on streams of their own, since one alone leaves most of a large GPU idle. Give
them `compile`, for its CUDA graph. This has run only on a CPU, on a cut of the data.
"""

import argparse
import json
import time
from itertools import chain
from pathlib import Path

import pandas as pd
import torch
from eighth_place import Adversary, Objective

from phrasematch import read_pairs
from phrasematch.data.groups import group_pairs
from phrasematch.runtime import hardware
from phrasematch.training.fold import Split
from phrasematch.training.job import Job
from phrasematch.training.trainer import seed_for
from phrasematch.training.transfer import transferring, untrained


def taken(settings, *names):
    return {name: settings.pop(name) for name in names if name in settings}


def steps_of(record, data, output):
    """Yields after each step. At the end it writes the fold's files, and returns the model."""
    settings, fold = dict(record["settings"]), record["fold"]
    of_objective = taken(settings, "token_loss", "groups_per_step")
    of_trainer = taken(settings, "awp_clamp", "awp_alone")
    titles = data / "cpc_titles.csv" if settings.pop("official_titles", False) else None
    unused = settings.pop("without_fold", None)
    job = Job.read(settings.pop("config"), data / "train.csv", data / "folds.csv", titles, settings)
    config, machine = job.config, hardware.set_up(job.config.device, job.config.precision, 1)
    scorer = untrained(config, job.manifest, fold)
    split = Split.of(job.pairs[job.pairs.fold != unused], job.titles, fold, scorer.tokenizer)
    torch.manual_seed(seed_for(config, fold, "tutors"))
    with transferring(scorer.network, config):
        objective = Objective(scorer, split, config, machine, **of_objective)
        trainer = Adversary(objective, config, machine, **of_trainer)
        batches, size = list(chain(*objective.epochs)), config.accumulation
        steps = [batches[at : at + size] for at in range(0, len(batches), size)]
        started = time.monotonic()
        for step in steps:
            trainer.step(step, len(steps))
            yield trainer.state.step, len(steps)
        trainer.check()
    seconds = time.monotonic() - started

    name = f"{record['name']}.{fold}"
    oof = split.held_out.predicted(scorer, machine, config.orders)
    oof[["id", "prediction"]].round(4).to_csv(output / f"{name}.oof.csv", index=False)
    unseen = group_pairs(read_pairs(data / "validation.csv"), job.titles)
    scores = pd.DataFrame({"prediction": scorer.predict(unseen, config.orders).scores})
    scores.round(4).to_csv(output / f"{name}.validation.csv", index=False)
    record |= {
        "pearson": round(oof.score.corr(oof.prediction), 4),
        "last_loss": round(pd.Series(e["loss"] for e in trainer.state.history[-200:]).mean(), 4),
        "steps": len(steps),
        "tokens": sum(row.length for batch in batches for row in batch),
        "seconds": round(seconds),
        "machine": str(machine),
        "recipe": config.recipe(),
    }
    (output / f"{name}.json").write_text(json.dumps(record))
    return scorer


def side_by_side(folds):
    streams = {fold: torch.cuda.Stream() if torch.cuda.is_available() else None for fold in folds}
    while streams:
        for fold, stream in list(streams.items()):
            with torch.cuda.stream(stream):
                if next(fold, "ended") == "ended":
                    del streams[fold]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="+", type=json.loads)
    parser.add_argument("--data", type=Path, required=True, help="holds train.csv and folds.csv")
    parser.add_argument("--output", type=Path, required=True)
    given = parser.parse_args()
    given.output.mkdir(parents=True, exist_ok=True)
    torch.set_float32_matmul_precision("high")  # scoring in full float32 would outlast training
    torch.compiler.reset = lambda: None  # the other folds still use what was compiled
    side_by_side([steps_of(record, given.data, given.output) for record in given.records])
