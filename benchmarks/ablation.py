"""What each method adds, and what it costs, in results/ablation.csv.

A fold's runs share a seed, and so their batches and dropout. Each fold has another seed, so the
interval over folds covers both noises. Repeat the command to resume, or start it on each core.
"""

import argparse
import json
import os
import shlex
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock, Timeout
from scipy import stats
from tables import record

from phrasematch import read_oof
from phrasematch.cli.main import main
from phrasematch.data.contexts import describe, read_titles
from phrasematch.data.text import digest

SMALLEST = "sentence-transformers/paraphrase-MiniLM-L3-v2"
BASES = {
    "L3": f"--config minilm-l6 --awp 0 --epochs 2 --backbone {SMALLEST}",
    "L1": f"--config minilm-l6 --awp 0 --epochs 2 --backbone {SMALLEST} --head-layer 1",
    "L6": "--config minilm-l6 --awp 0 --epochs 2",
    "L6, long": "--config minilm-l6 --awp 0",
    "GPT-2": "--backbone distilbert/distilgpt2 --head-layer 2 --awp 0 --epochs 1",
}
PRETRAINING_ABSTRACTS = 3000


class Method(NamedTuple):
    flags: str
    base: str = "L3"
    adds: bool = True
    """Whether the flags add the method, or take it away."""


METHODS = {
    "Warm-up": Method("--warmup 0", "L6", adds=False),
    "Layer decay": Method("--layer-decay 1", "L6", adds=False),
    "The Pearson loss": Method("--loss mse", "L6", adds=False),
    "Clues": Method("--no-wording-clues", "L6", adds=False),
    "Links": Method("--no-attention-links", "L6", adds=False),
    "Contexts together": Method("--input joined.csv --row-length 384 --max-targets 128", "L6"),
    "AWP, in a short run": Method("--awp 0.002 --awp-start 0.65", "L6"),
    "EMA, in a short run": Method("--ema 0.99", "L6"),
    "AWP": Method("--awp 0.002 --awp-start 0.65", "L6, long"),
    "EMA": Method("--ema 0.99", "L6, long"),
    "A BiLSTM": Method("--bilstm"),
    "Section tokens": Method("--section-tokens"),
    "Gradual unfreezing": Method("--unfreeze 0.3"),
    "LayerDrop": Method("--layer-drop 0.1"),
    "FGM": Method("--fgm 0.2"),
    "Masked words": Method("--mlm-weight 0.002"),
    "Ratings": Method("--input rated.csv --rating-weight 0.02"),
    "Label smoothing": Method("--label-smoothing 0.1"),
    "Averaged epochs": Method("--average-epochs 2"),
    "A cosine schedule": Method("--schedule cosine"),
    "A constant rate": Method("--schedule constant"),
    "A slanted triangle": Method("--schedule slanted-triangular"),
    "LoRA": Method("--lora-rank 16"),
    "A prefix mask": Method("--prefix-mask", "GPT-2"),
    "Pretraining": Method("--backbone pretrained-on-abstracts"),
    "Word vectors": Method("--backbone vectors.txt"),
    "Distilling": Method("--student pruned", "L1"),
    "Module replacing": Method("--student theseus", "L1"),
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
    name = name_of(command, fold)
    seconds = seconds_of(f"{command} --name {name} --fold {fold} --seed {fold}")
    rows = read_oof(name)
    return Outcome(rows.score.corr(rows.prediction), seconds)


def training(flags):
    return f"train --input train.csv --folds-file folds.csv --no-checkpoints {flags}"


def with_method(method, fold):
    if method.flags.startswith("--student"):
        teacher = training(BASES["L3"])
        outcome(teacher, fold)
        flags = f"--layers 1 --epochs 2 --awp 0 --made-pairs 0.5 {method.flags}"
        return outcome(f"distill {name_of(teacher, fold)} --input train.csv {flags}", fold)
    if method.flags.endswith("vectors.txt"):  # with the settings that suit them
        return outcome(training(f"{method.flags} --awp 0"), fold)
    seconds = 0
    if method.flags.endswith("on-abstracts"):
        folder = method.flags.split()[-1]
        text = "--input abstracts.txt --epochs 1"
        seconds = seconds_of(f"pretrain --backbone {SMALLEST} {text} --output {folder}")
    trained = outcome(training(f"{BASES[method.base]} {method.flags}"), fold)
    return trained._replace(seconds=trained.seconds + seconds)


def row(name, folds):
    method = METHODS[name]
    base = pd.DataFrame(outcome(training(BASES[method.base]), fold) for fold in folds)
    changed = pd.DataFrame(with_method(method, fold) for fold in folds)
    without, having = (base, changed) if method.adds else (changed, base)
    gains = having.pearson - without.pearson
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    return {
        "Method": name,
        "Changed by": f"`{method.flags}`",
        "On": method.base,
        "Gain": f"{gains.mean():+.4f}",
        "95% interval": f"{low:+.4f} to {high:+.4f}",
        "Folds won": f"{(gains > 0).sum()} of {len(gains)}",
        "Time": f"{having.seconds.sum() / without.seconds.sum():.2f}",
    }


def write_inputs(data):
    links = {"train.csv": "train.csv", "folds.csv": "folds.csv", "rated.csv": "train_rated.csv"}
    for name, target in links.items():
        Path(name).symlink_to(data / target)
    abstracts = pd.read_csv(data / "abstracts.csv.xz").abstract
    drawn = abstracts.sample(PRETRAINING_ABSTRACTS, random_state=0)
    Path("abstracts.txt").write_text("\n".join(" ".join(text.split()) for text in drawn), "utf-8")
    # Every row gets all of its anchor's contexts, in words, so that an anchor is one group.
    rows = pd.read_csv(data / "train.csv", dtype=str, keep_default_na=False)
    words = rows.context.map(describe(rows.context, read_titles()))
    joined = words.groupby(rows.anchor).transform(lambda titles: "; ".join(sorted(set(titles))))
    rows.assign(context=joined).to_csv("joined.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--folds", nargs="+", type=int, default=range(3))
    parser.add_argument("--data", type=Path, required=True, help="holds train.csv and folds.csv")
    parser.add_argument("--work", type=Path, required=True, help="may hold vectors.txt")
    arguments = parser.parse_args()
    data = arguments.data.resolve()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    with FileLock(".inputs.lock"):
        if not Path("joined.csv").exists():
            write_inputs(data)
    for method_name in arguments.methods:
        try:
            record("ablation", [row(method_name, arguments.folds)])
        except Timeout:
            print(f"Another process is training for {method_name}. Repeat the command after it.")
