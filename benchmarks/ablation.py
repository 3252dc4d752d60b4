"""What each method adds, and what it costs, in results/ablation.csv.

A fold's runs share a seed, and so their batches and dropout. Each fold has another seed, so the
interval over folds covers both noises. Repeat the command to resume, or start it on each core.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from command_line import absolute
from filelock import FileLock, Timeout
from paired import BASES, SMALLEST, gain_cells, link_inputs, name_of, outcome, seconds_of, training
from tables import record

from phrasematch.data.contexts import describe, read_titles

PRETRAINED, PRETRAINING_ABSTRACTS = "pretrained-on-abstracts", 3000


def on_its_base(method, fold):
    return outcome(training(f"{BASES[method.base]} {method.flags}"), fold)


def with_its_own_settings(method, fold):
    return outcome(training(f"{method.flags} --awp 0"), fold)


def after_pretraining(method, fold):
    text = "--input abstracts.txt --epochs 1"
    seconds = seconds_of(f"pretrain --backbone {SMALLEST} {text} --output {PRETRAINED}")
    trained = on_its_base(method, fold)
    return trained._replace(seconds=trained.seconds + seconds)


def distilled(method, fold):
    teacher = training(BASES["L3"])
    outcome(teacher, fold)
    flags = f"--layers 1 --epochs 2 --awp 0 --made-pairs 0.5 {method.flags}"
    return outcome(f"distill {name_of(teacher, fold)} --input train.csv {flags}", fold)


class Method(NamedTuple):
    flags: str
    base: str = "L3"
    adds: bool = True
    """Whether the flags add the method, or take it away."""
    run: Callable = on_its_base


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
    "Pretraining": Method(f"--backbone {PRETRAINED}", run=after_pretraining),
    "Word vectors": Method("--backbone vectors.txt", run=with_its_own_settings),
    "Distilling": Method("--student pruned", "L1", run=distilled),
    "Module replacing": Method("--student theseus", "L1", run=distilled),
    "AWP in a quarter of the steps": Method("--awp 0.004 --awp-every 4", "Few"),
    "FGM, on few rows": Method("--fgm 0.2", "Few"),
    "FGM, too large": Method("--fgm 1", "Few"),
    "LayerDrop, on few rows": Method("--layer-drop 0.1", "Few"),
    "Masked words, on few rows": Method("--mlm-weight 0.02", "Few"),
}


def row(name, folds):
    method = METHODS[name]
    base = pd.DataFrame(outcome(training(BASES[method.base]), fold) for fold in folds)
    changed = pd.DataFrame(method.run(method, fold) for fold in folds)
    without, having = (base, changed) if method.adds else (changed, base)
    return {
        "Method": name,
        "Changed by": f"`{method.flags}`",
        "On": method.base,
        **gain_cells(having.pearson - without.pearson),
        "Time": f"{having.seconds.sum() / without.seconds.sum():.2f}",
    }


def write_inputs(data):
    rows = link_inputs(data)
    abstracts = pd.read_csv(data / "abstracts.csv.xz").abstract
    drawn = abstracts.sample(PRETRAINING_ABSTRACTS, random_state=0)
    Path("abstracts.txt").write_text("\n".join(" ".join(text.split()) for text in drawn), "utf-8")
    # Every row gets all of its anchor's contexts, in words, so that an anchor is one group.
    words = rows.context.map(describe(rows.context, read_titles()))
    joined = words.groupby(rows.anchor).transform(lambda titles: "; ".join(sorted(set(titles))))
    rows.assign(context=joined).drop(columns="fold").to_csv("joined.csv", index=False)
    for fold in rows.fold.unique():
        few = rows[rows.fold.isin([fold, (fold + 1) % rows.fold.nunique()])]
        few.drop(columns="fold").to_csv(f"few-{fold}.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--folds", nargs="+", type=int, default=range(3))
    parser.add_argument(
        "--data", type=absolute, required=True, help="holds train.csv and folds.csv"
    )
    parser.add_argument("--work", type=Path, required=True, help="may hold vectors.txt")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    with FileLock(".inputs.lock"):
        if not Path("few-0.csv").exists():
            write_inputs(arguments.data)
    for method_name in arguments.methods:
        try:
            record("ablation", [row(method_name, arguments.folds)])
        except Timeout:
            print(f"Another process is training for {method_name}. Repeat the command after it.")
