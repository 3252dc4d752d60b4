"""Change one thing in minilm-l6 at a time, and give the change in Pearson and in time.

Each finished variant becomes a row of ablation.csv, and is not run again. Start one process for
each core: they share the variants. The rows may come from different processors, because time is
counted in steps of minilm-l6 that are taken in between.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from resumable import part_of_anchors, shared_work

from phrasematch import pretrain
from phrasematch.runtime import hardware
from phrasematch.training.finetuning import FineTuning
from phrasematch.training.fold import fit
from phrasematch.training.job import Job
from phrasematch.training.split import Split
from phrasematch.training.starts import untrained
from phrasematch.training.trainer import Trainer

BASE, SMALL_BASE = "minilm-l6", "minilm-l6 on a tenth of the anchors"
# `share` and `masking` are not settings: see `measure`.
VARIANTS = {
    BASE: {},
    "seed 1": {"seed": 1},
    "seed 2": {"seed": 2},
    "no warm-up": {"warmup": 0},
    "no layer decay": {"layer_decay": 1},
    "BCE loss": {"loss": "bce"},
    "Pearson loss": {"loss": "pearson"},
    "label smoothing": {"label_smoothing": 0.1},
    "EMA": {"ema": 0.995},
    "checkpoint averaging": {"average_epochs": 2},
    "head on layer 5": {"head_layer": 5},
    "mix of layers": {"layer_mix": True},
    "first token": {"pooling": "first"},
    "attention pooling": {"pooling": "attention"},
    "last, mean and max": {"pooling": "joined"},
    "BiLSTM": {"bilstm": True},
    "section tokens": {"section_tokens": True},
    "two layers frozen": {"freeze_layers": 2},
    "gradual unfreezing": {"unfreeze": 0.3},
    "top layer re-initialised": {"reinit_layers": 1},
    "LayerDrop": {"layer_drop": 0.1},
    "LoRA": {"lora_rank": 16},
    "rating head": {"rating_weight": 0.02},
    "masked-word loss": {"mlm_weight": 0.002},
    **{f"pretrained, {kind} masks": {"masking": kind} for kind in ("token", "word", "phrase")},
    "AWP": {"awp": 0.003},
    "FGM": {"fgm": 0.2},
    "pair layout": {"layout": "pair"},
    SMALL_BASE: {"share": 0.1},
    "neighbours layout": {"share": 0.1, "layout": "neighbours"},
}
YARDSTICK_EVERY = 25


class Clock:
    """The processor's time for a variant's steps, in units of one fixed step of the base."""

    def __init__(self, job, machine):
        scorer = untrained(job.config, job.manifest, "full")
        split = Split.of(job.pairs[:500], job.titles, "full", scorer.tokeniser)
        scorer.network.word_embeddings.requires_grad_(False)
        objective = FineTuning(scorer, split, job.config, machine)
        self.trainer, self.step = Trainer(objective, job.config, machine), objective.epochs[0][:1]
        self.steps, self.yardsticks, self.last = [], [], None

    def __call__(self, *_):
        if self.last is not None:
            self.steps.append(time.process_time() - self.last)
        if len(self.steps) % YARDSTICK_EVERY == 0:
            start = time.process_time()
            self.trainer.step(self.step, 10**6)
            self.yardsticks.append(time.process_time() - start)
        self.last = time.process_time()

    def units(self):
        return sum(self.steps) / pd.Series(self.yardsticks).median()


def measure(args, share=1.0, masking=None, **changes):
    def job_with(**settings):
        given = {"epochs": args.epochs, "orders": args.orders, **settings}
        return Job.read(args.config, source, args.data / "folds.csv", None, given)

    source = part_of_anchors(args.data / "train_rated.csv", share, args.work)
    base, machine = job_with(), hardware.set_up("cpu", args.precision, threads=1)
    if masking:  # on the training folds' text alone; its time is not counted
        text = args.work / f"text-{masking}.csv"
        base.pairs[base.pairs.fold != args.fold].to_csv(text, index=False)
        options = {"backbone": base.config.backbone, "masking": masking, "epochs": 1}
        changes["backbone"] = str(pretrain(text, args.work / masking, threads=1, **options))
    job, clock = job_with(**changes), Clock(base, machine)
    scorer = untrained(job.config, job.manifest, args.fold)
    split = Split.of(job.pairs, job.titles, args.fold, scorer.tokeniser)
    result, _ = fit(scorer, split, job.config, machine, "variant", watch=clock)
    return {"pearson": round(result.pearson, 4), "time": round(clock.units(), 1)}


def report(rows):
    """Against the mean of the seeds: one seed's luck would shift every change alike."""
    rows = rows[["pearson", "time"]].astype(float)
    seeds = rows.reindex([BASE, "seed 1", "seed 2"])
    bases = [[SMALL_BASE] if "share" in VARIANTS[name] else seeds.index for name in rows.index]
    base = pd.DataFrame([rows.reindex(names).mean() for names in bases], index=rows.index)
    table = rows.assign(change=rows.pearson - base.pearson, time=rows.time / base.time)
    print(table[["pearson", "change", "time"]].round({"change": 3, "time": 2}).to_string())
    print(f"Standard deviation between {seeds.pearson.count()} seeds: {seeds.pearson.std():.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="VARIANT", help="default: all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("--config", default=BASE)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--orders", type=int, default=1)
    parser.add_argument("--fold", type=int, default=1)
    parser.add_argument("--precision", default="bf16", help="fp32 for a CPU without AVX-512 BF16")
    args = parser.parse_args()
    method = {k: getattr(args, k) for k in ("config", "epochs", "orders", "fold", "precision")}
    jobs = {name: VARIANTS[name] for name in args.only or VARIANTS}
    report(shared_work(jobs, lambda _, own: measure(args, **own), method, args.results, args.work))


if __name__ == "__main__":
    main()
