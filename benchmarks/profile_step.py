"""Where a training step's time goes on a CPU. `speed.py` has its speed."""

import argparse
from pathlib import Path

import torch
from stage_speed import Present

from phrasematch import read_pairs
from phrasematch.runtime import hardware
from phrasematch.training.defaults import resolve

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="holds train.csv")
parser.add_argument("--config", default="minilm-l6")
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--compile", action="store_true")
arguments = parser.parse_args()

config, _ = resolve(arguments.config, {"compile": arguments.compile})
pairs = read_pairs(arguments.data / "train.csv", labelled=True)
training = Present(pairs, config, hardware.set_up("cpu", "fp32", threads=0))
training.step(training.batches[-1])
with torch.profiler.profile() as profile:
    for batch in training.batches[: arguments.steps]:
        training.step(batch)

operations = sorted(profile.key_averages(), key=lambda op: -op.self_cpu_time_total)
total = sum(op.self_cpu_time_total for op in operations)
for op in operations[:16]:
    print(f"{op.self_cpu_time_total / total:6.1%}  {op.key}")
