"""Whether what another commit stores, for each family, opens here with the same scores.

The baseline trains the tests' small models, stacks and exports them, and leaves folds unfinished.
This code then scores the same rows and finishes those folds.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import pandas as pd

import phrasematch
from phrasematch import Matcher

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import tiny

QUICK = {"input": "train.csv", "folds": 2, "epochs": 1, "batch_tokens": 128, "device": "cpu"}
RATES = {"learning_rate": 3e-3, "head_learning_rate": 3e-3, "precision": "fp32"}
MODELS = {family: {"backbone": family} for family in tiny.FAMILIES} | {
    "mixed": {"backbone": "deberta-v3", "layer_mix": True, "bilstm": True, "pooling": "joined"},
    "neighbours": {"backbone": "roberta", "layout": "neighbours", "section_tokens": True},
}
UNFINISHED = {
    "plain": {"backbone": "deberta-v3"},
    "lora": {"backbone": "bert", "lora_rank": 2, "rating_weight": 0.1, "mlm_weight": 0.1},
    "averaged": {"backbone": "gpt2", "ema": 0.9, "awp": 0.01, "keep": "best"},
}


def train(name, settings, fold=0):
    return phrasematch.train(fold, name=name, **QUICK | RATES | settings)


def scores(name):
    matcher, rows = Matcher.load(name, device="cpu"), tiny.pairs(3)
    return pd.concat([matcher.predict(rows, independent=alone) for alone in (False, True)])


def store():
    tiny.pairs(10).assign(rating=lambda rows: 4 * rows.score).to_csv("train.csv", index=False)
    for family in tiny.FAMILIES:
        tiny.build(family, Path(family))
    names = [
        train(name, own, "all" if name in ("bert", "t5") else 0) for name, own in MODELS.items()
    ]
    names += [
        phrasematch.stack(["bert", "t5"], blender="lightgbm"),
        phrasematch.export("deberta-v3"),
    ]
    pd.DataFrame({name: scores(name) for name in names}).to_csv("scores.csv", index=False)
    after_a_checkpoint = "phrasematch.training.trainer.Trainer._write_metrics"
    stop = mock.patch(after_a_checkpoint, side_effect=KeyboardInterrupt)
    for name, settings in UNFINISHED.items():
        with stop, suppress(KeyboardInterrupt):
            train(name, settings | {"epochs": 3})


def check():
    stored = pd.read_csv("scores.csv")
    gaps = {name: abs(scores(name).to_numpy() - stored[name]).max() for name in stored}
    print(f"The largest difference of a score:\n{pd.Series(gaps).to_string()}")
    for name, settings in UNFINISHED.items():
        before = Path(f"models/{name}/fold0.checkpoint").exists()
        oof = phrasematch.read_oof(train(name, settings | {"epochs": 3}))
        print(f"{name}: had a checkpoint: {before}; ends at {oof.score.corr(oof.prediction):.3f}")
    sys.exit(not max(gaps.values()) <= 1e-4)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--baseline", type=Path, help="where 0ccf0c8 is installed")
baseline = parser.parse_args().baseline
logging.getLogger("phrasematch").setLevel(logging.ERROR)
if os.environ.get("AS_THE_BASELINE"):
    store()
elif not baseline:
    parser.error("give --baseline")
else:
    there = os.environ | {"PYTHONPATH": str(baseline.resolve()), "AS_THE_BASELINE": "1"}
    script = Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        subprocess.run([sys.executable, script], env=there, check=True)
        check()
