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
from tables import record

from phrasematch import read_pairs
from phrasematch.data.contexts import read_titles
from phrasematch.runtime.cores import available_cores

PARTS = 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="+", help="runs and exports in WORK")
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--parts", type=int, default=PARTS, help=f"time fewer than all {PARTS}")
arguments = parser.parse_args()
data, stage = arguments.data.resolve(), Path(__file__).resolve().parent / "contenders/scoring.py"

rows = read_pairs(data / "train.csv").merge(pd.read_csv(data / "folds.csv")).query("fold == 0")
official = pd.read_csv(data / "cpc_titles.csv").set_index("code").title
for column, titles in {"stock": official, "fair": read_titles()}.items():
    rows[column] = rows.anchor + " [SEP] " + rows.context.map(titles)
rows["part"] = pd.factorize(rows.anchor)[0] % PARTS

contenders = {f"CrossEncoder, {titles}": ["peer", titles] for titles in ("stock", "fair")}
contenders |= {f"`{name}`": ["own", name] for name in arguments.names}
os.chdir(arguments.work)
rows.to_csv("serving-rows.csv", index=False)

processes, timings = {}, []
with Path("serving.log").open("w") as log:
    for name, rest in contenders.items():
        command = [sys.executable, stage, "serving-rows.csv", str(available_cores()), *rest]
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
rates = each.rows.sum() / each.seconds.sum()
table = {
    "Pairs a second": rates.round().astype(int),
    "Against stock": (rates / rates.iloc[0]).round(1),
    "Milliseconds for one pair": (1000 * each.delay.median()).round(1),
}
record("serving", pd.DataFrame(table).reset_index(names="Model"))
