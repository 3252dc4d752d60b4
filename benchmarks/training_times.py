"""Estimate each model's minutes of training steps in one sitting, from an epoch on a few anchors.

The runs that it leaves in WORK have the shapes of the real ones, so serving.py can time them.
Keep the machine idle.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from resumable import part_of_anchors

from phrasematch import export, train
from phrasematch.data.contexts import DESCRIPTIONS
from phrasematch.runtime.cores import available_cores
from phrasematch.store.runs import Run

SHARE = 0.1
# With their passes over as many rows as the training folds have. A student's epoch is three.
OWN = {
    "like-minilm-l6": ({"config": "minilm-l6"}, 8),
    "like-cpu-best": ({"config": "cpu-best"}, 4),
    "like-fast": ({"config": "minilm-l6", "head_layer": 3}, 6),
    "like-fastest": ({"config": "minilm-l6", "head_layer": 1}, 8),
}
PEER_EPOCHS = 3
AS_THE_PEER = {"device": "cpu", "precision": "fp32"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
arguments = parser.parse_args()
data, stage = arguments.data.resolve(), Path(__file__).resolve().with_name("stage_peer.py")
os.chdir(arguments.work)

few, folds, seconds = part_of_anchors(data / "train.csv", SHARE, Path()), data / "folds.csv", {}
peers = {"stock": [data / "cpc_titles.csv"], "fair": [DESCRIPTIONS, "--sorted"]}
for name, titles in peers.items():
    if not (result := Path(f"like-{name}.json")).exists():
        flags = ["--train", few, "--folds", folds, "--result", result, "--titles", *titles]
        machine = f"--threads={available_cores()}"
        subprocess.run([sys.executable, stage, "--epochs=1", machine, *flags], check=True)
    seconds[f"CrossEncoder, {name}"] = PEER_EPOCHS * json.loads(result.read_text())["epoch_seconds"]
for name, (settings, passes) in OWN.items():
    train(0, name=name, input=few, folds_file=folds, epochs=1, orders=1, **AS_THE_PEER, **settings)
    seconds[name] = passes * Run.named(name).result(0).seconds
export("like-fast", int8=True)

part, whole = (
    len(pd.read_csv(table).merge(pd.read_csv(folds)).query("fold != 0"))
    for table in (few, data / "train.csv")
)
minutes = pd.Series(seconds) * whole / part / 60
print(pd.DataFrame({"minutes": minutes, "against_stock": minutes / minutes.iloc[0]}).round(3))
