"""Trains variants over folds and seeds, and records each held-out Pearson in results/TABLE.csv.

Each run's predictions, settings and time go to runs/, so that blends can be studied without it.

A variant is `train`'s flags. Repeat the command to resume. Each run has one thread, so start the
command once for each core: they share the runs. `phrasematch compare` in WORK judges a difference.
"""

import argparse
import json
import os
import re
import shlex
from itertools import product
from pathlib import Path

from filelock import FileLock, Timeout
from tables import record

from phrasematch import read_oof
from phrasematch.cli.main import main
from phrasematch.store.runs import Run

RUNS = Path(__file__).resolve().with_name("runs")


def run_name(variant, seed):
    return re.sub(r"\W+", "-", variant.replace("--config", ""))[-90:].strip("-") + f"-{seed}"


def trained(variant, seed, fold, data):
    """False if another process is training it."""
    name = run_name(variant, seed)
    rows = ["--input", str(data / "train.csv"), "--folds-file", str(data / "folds.csv")]
    flags = ["--name", name, "--seed", str(seed), "--fold", str(fold), "--threads", "1"]
    try:
        with FileLock(f".{name}.{fold}.lock", timeout=0):
            if code := main(["train", *rows, *flags, *shlex.split(variant)]):
                raise SystemExit(code)
    except Timeout:
        return False
    return True


def pearson(variant, seed, fold):
    rows = read_oof(run_name(variant, seed)).query(f"fold == {fold}")
    return rows.score.corr(rows.prediction)


def write_fold(name, fold, oof, about):
    """Ids and predictions alone, since the phrases and labels are not ours to pass on."""
    (folder := RUNS / name).mkdir(parents=True, exist_ok=True)
    oof[["id", "prediction"]].round(4).to_csv(folder / f"fold{fold}.csv.xz", index=False)
    (folder / f"fold{fold}.json").write_text(json.dumps(about, indent=1) + "\n")


def keep(run, fold, **more):
    result, manifest = run.result(fold), run.manifest()
    about = {"pearson": result.pearson, "seconds": round(result.seconds), **more}
    about |= {"revisions": manifest.revisions, "settings": manifest.settings}
    write_fold(run.name, fold, run.read_oof([fold]), about)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("variants", nargs="+", help='such as "--config minilm-l6 --order-free"')
    parser.add_argument("--data", type=Path, required=True, help="holds train.csv and folds.csv")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--folds", nargs="+", default=["0", "1"])
    parser.add_argument("--seeds", nargs="+", default=["0", "1"])
    given = parser.parse_args()
    data = given.data.resolve()
    given.work.mkdir(parents=True, exist_ok=True)
    os.chdir(given.work)

    for variant, seed, fold in product(given.variants, given.seeds, given.folds):
        if trained(variant, seed, fold, data):
            found = {"Variant": f"`{variant}`", "Fold": fold, "Seed": seed}
            found["Pearson"] = f"{pearson(variant, seed, fold):.4f}"
            record(given.table, [found], keys=3)
            keep(Run.named(run_name(variant, seed)), int(fold))
