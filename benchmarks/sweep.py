"""Trains several folds at once on one GPU, and keeps their predictions but not their models.

Each argument is JSON with a `name`, a `fold` and `settings`, which may be eighth_place.py's too.
The folds take turns on streams of their own, since one alone leaves most of a large GPU idle. Give
them `compile`, for its CUDA graph. This has run only on a CPU, on a cut of the data.
"""

import argparse
import json
import time
from dataclasses import replace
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
    """Yields after each step, and writes the fold's files at the end."""
    settings, fold = dict(record["settings"]), record["fold"]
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
        batches, size = (
            [batch for epoch in objective.epochs for batch in epoch],
            config.accumulation,
        )
        steps = [batches[at : at + size] for at in range(0, len(batches), size)]
        for step in steps:
            trainer.step(step, len(steps))
            if trainer.state.step == 1:
                started = time.monotonic()
            yield
        trainer.check()
    seconds = time.monotonic() - started

    def pearson(rows):
        return round(rows.score.corr(rows.prediction), 4)

    name, held_out = f"{record['name']}.{fold}", split.held_out
    with trainer.averaged():
        oof = held_out.predicted(scorer, machine, config.orders)
        scorer = replace(scorer, precision=machine.precision)
        alone = scorer.predict(held_out.grouping, independent=True).scores
        in_four = held_out.predicted(scorer, machine, 4) if config.layout == "packed" else oof
        unseen = read_pairs(data / "validation.csv")
        scores = scorer.predict(group_pairs(unseen, job.titles), config.orders).scores
    oof.assign(four=in_four.prediction)[["id", "prediction", "four"]].round(4).to_csv(
        output / f"{name}.oof.csv", index=False
    )
    pd.DataFrame({"prediction": scores.round(4)}).to_csv(output / f"{name}.validation.csv")
    record |= {
        "pearson": pearson(oof),
        "in_four_orders": pearson(in_four),
        "independent": pearson(oof.assign(prediction=alone)),
        "last_loss": round(pd.Series(e["loss"] for e in trainer.state.history[-200:]).mean(), 4),
        "steps": len(steps),
        "tokens": sum(row.length for batch in batches for row in batch),
        "seconds": round(seconds),
        "machine": str(machine),
        "recipe": config.recipe(),
    }
    (output / f"{name}.json").write_text(json.dumps(record))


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
