"""Pairs a second, and the delay for one pair, of runs and exports beside CrossEncoder.

Each contender is a process. They take turns on parts of fold 0, because a shared machine's speed
drifts by more than one short timing can bear. Keep the machine idle.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from phrasematch import read_pairs
from phrasematch.data.contexts import read_titles
from phrasematch.runtime.cores import available_cores

PARTS = 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="+", help="runs and exports in WORK; NAME:4 for four orders")
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--onnx-python", type=Path, help="the Python of requirements-onnx-peer.txt")
parser.add_argument("--parts", type=int, default=PARTS, help=f"time fewer than all {PARTS}")
arguments = parser.parse_args()
data, stage = arguments.data.resolve(), Path(__file__).resolve().with_name("stage_serving.py")

rows = read_pairs(data / "train.csv").merge(pd.read_csv(data / "folds.csv")).query("fold == 0")
official = pd.read_csv(data / "cpc_titles.csv").set_index("code").title
for column, titles in {"stock": official, "fair": read_titles()}.items():
    rows[column] = rows.anchor + " [SEP] " + rows.context.map(titles)
rows["part"] = pd.factorize(rows.anchor)[0] % PARTS

contenders = {f"CrossEncoder, {c}": [sys.executable, "peer", "torch", c] for c in ("stock", "fair")}
if arguments.onnx_python:
    python = arguments.onnx_python.absolute()
    contenders |= {
        f"CrossEncoder ONNX, {c}": [python, "peer", "onnx", c] for c in ("stock", "fair")
    }
for given in arguments.names:
    name, _, orders = given.partition(":")
    contenders[given] = [sys.executable, "own", name, orders or "1"]
os.chdir(arguments.work)
rows.to_csv("serving-rows.csv", index=False)

processes, timings = {}, []
with Path("serving.log").open("w") as log:
    for name, (python, *rest) in contenders.items():
        command = [python, stage, "serving-rows.csv", str(available_cores()), *rest]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        processes[name] = subprocess.Popen(command, text=True, **pipes)
        if not processes[name].stdout.readline():
            sys.exit(f"{name} did not start. See serving.log.")
for part in range(arguments.parts):
    for name, process in processes.items():
        print(part, file=process.stdin, flush=True)
        timings.append({"name": name, **json.loads(process.stdout.readline())})
for process in processes.values():
    process.communicate()

each = pd.DataFrame(timings).groupby("name", sort=False)
table = pd.DataFrame({"pairs_a_second": each.rows.sum() / each.seconds.sum()})
table["times_stock"] = table.pairs_a_second / table.pairs_a_second.iloc[0]
table["milliseconds_for_one"] = 1000 * each.delay.median()
table.to_csv("serving.csv")
print(table.round(1).to_string())
