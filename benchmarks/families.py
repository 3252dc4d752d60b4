"""Train each family on its real weights, with the settings that `--backbone` alone picks.

Each finished run becomes a row of families.csv, and is not run again; an unfinished one resumes.
Start one process for each core: they share the runs.
"""

import argparse
import os
from pathlib import Path

from resumable import part_of_anchors, shared_work

from phrasematch import read_oof, train

RUNS = {
    "lexical": {"config": "lexical"},
    "frozen": {"config": "frozen"},
    "minilm-l6": {"config": "minilm-l6"},
    "xlm-roberta": {"backbone": "FacebookAI/xlm-roberta-base"},
    "distilbert": {"backbone": "distilbert/distilbert-base-uncased"},
    "albert": {"backbone": "albert/albert-base-v2"},
    "gpt2": {"backbone": "distilbert/distilgpt2"},
    "gpt2-prefix": {"backbone": "distilbert/distilgpt2", "prefix_mask": True},
    "llama": {"backbone": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "t5": {"backbone": "google-t5/t5-small"},
    "t5-encoder": {"backbone": "google-t5/t5-small", "encoder_only": True},
    "bart": {"backbone": "facebook/bart-base"},
    "modernbert": {"backbone": "answerdotai/ModernBERT-base"},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", metavar="RUN", help="default: all")
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".csv"))
parser.add_argument("--share", type=float, default=1.0, help="of the anchors")
parser.add_argument("--epochs", type=int, default=2)
args = parser.parse_args()
data, work, results = args.data.resolve(), args.work.resolve(), args.results.resolve()


def measure(name, settings):
    os.chdir(work)
    if name not in ("lexical", "frozen"):
        settings = {"epochs": args.epochs, "orders": 1, **settings}
    rows = part_of_anchors(data / "train.csv", args.share, work)
    own = f"{name}-{args.share}-{args.epochs}"
    oof = read_oof(
        train(0, name=own, input=rows, folds_file=data / "folds.csv", threads=1, **settings)
    )
    return {"held_out_rows": len(oof), "pearson": round(oof.score.corr(oof.prediction), 4)}


jobs = {name: RUNS[name] for name in args.only or RUNS}
print(shared_work(jobs, measure, {"share": args.share, "epochs": args.epochs}, results, work))
