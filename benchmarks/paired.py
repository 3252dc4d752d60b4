"""Small runs that differ in one thing, each trained once, and the gain of one over the other."""

import json
import shlex
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock
from scipy import stats

from phrasematch import read_oof
from phrasematch.cli.main import main
from phrasematch.data.text import digest

SMALLEST = "sentence-transformers/paraphrase-MiniLM-L3-v2"
BASES = {
    "L3": f"--config minilm-l6 --awp 0 --epochs 2 --backbone {SMALLEST}",
    "L1": f"--config minilm-l6 --awp 0 --epochs 2 --backbone {SMALLEST} --head-layer 1",
    "L6": "--config minilm-l6 --awp 0 --epochs 2",
    "L6, long": "--config minilm-l6 --awp 0",
    "GPT-2": "--backbone distilbert/distilgpt2 --head-layer 2 --awp 0 --epochs 1",
    "Few": "--config minilm-l6 --awp 0 --awp-start 0.25 --loss mse --token-weight 1 "
    f"--backbone {SMALLEST} --input few-FOLD.csv",
}


class Outcome(NamedTuple):
    pearson: float
    seconds: float
    """Of the processor, for the whole command, so that other work does not count."""


def seconds_of(command):
    """A command runs once, in whichever process comes first."""
    name = digest(command)
    with FileLock(f".{name}.lock", timeout=0):
        file = Path(f"{name}.json")
        if not file.exists():
            start = time.process_time()
            if code := main([*shlex.split(command), "--threads", "1"]):
                raise SystemExit(code)
            file.write_text(json.dumps({"command": command, "time": time.process_time() - start}))
        return json.loads(file.read_text())["time"]


def name_of(command, fold):
    return f"run-{digest(command, fold)}"


def outcome(command, fold):
    """FOLD in the command stands for the fold's number."""
    command = command.replace("FOLD", str(fold))
    name = name_of(command, fold)
    seconds = seconds_of(f"{command} --name {name} --fold {fold} --seed {fold}")
    rows = read_oof(name)
    return Outcome(rows.score.corr(rows.prediction), seconds)


def training(flags):
    return f"train --input train.csv --folds-file folds.csv --no-checkpoints {flags}"


def gain_cells(gains):
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    return {
        "Gain": f"{gains.mean():+.4f}",
        "95% interval": f"{low:+.4f} to {high:+.4f}",
        "Folds won": f"{(gains > 0).sum()} of {len(gains)}",
    }


def link_inputs(data):
    """Short names keep the commands the same on any machine. Returns the rows, with their folds."""
    links = {"train.csv": "train.csv", "folds.csv": "folds.csv", "rated.csv": "train_rated.csv"}
    for name, target in links.items():
        if not Path(name).exists():
            Path(name).symlink_to(data / target)
    rows = pd.read_csv("train.csv", keep_default_na=False)
    return rows.assign(fold=rows.anchor.map(pd.read_csv("folds.csv", index_col="anchor").fold))
