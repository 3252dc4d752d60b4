"""Compare plain.toml with sentence-transformers' CrossEncoder, on fold 0.

Each stage is a process of its own, and they run one after another: keep the machine idle.
A finished stage is kept in --work and not repeated, so use a new folder on another machine.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd

from phrasematch.config import Config
from phrasematch.data.contexts import DESCRIPTIONS
from phrasematch.runtime.cores import available_cores

HERE = Path(__file__).resolve().parent
QUICK_SHARE = 16


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="holds train.csv, folds.csv and cpc_titles.csv"
    )
    parser.add_argument("--work", type=Path, required=True, help="where runs and results are kept")
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"one epoch on a {QUICK_SHARE}th of the anchors: speed and memory only",
    )
    args = parser.parse_args()
    data, work = args.data.resolve(), args.work.resolve() / ("quick" if args.quick else "")
    work.mkdir(parents=True, exist_ok=True)

    rows = data / "train.csv"
    if args.quick:
        table = pd.read_csv(rows, dtype=str, keep_default_na=False)
        rows = work / "train.csv"
        table[pd.factorize(table.anchor)[0] % QUICK_SHARE == 0].to_csv(rows, index=False)

    def stage(name, script, *flags):
        result = work / f"{name}.json"
        if not result.exists():
            print(f"Running {name}", flush=True)
            options = ["--result", result, f"--threads={args.threads}", *flags]
            with (work / f"{name}.log").open("w") as log:
                command = [sys.executable, HERE / script, *options]
                subprocess.run(command, cwd=work, stdout=log, stderr=log, check=True)
        return json.loads(result.read_text())

    def training(name, script, epochs, *flags):
        files = ["--train", rows, "--folds", data / "folds.csv"]
        return stage(name, script, *files, f"--epochs={epochs}", *flags)

    official, epochs = data / "cpc_titles.csv", 1 if args.quick else 3
    peers = {
        "stock": training("stock", "stage_peer.py", epochs, "--titles", official),
        "fair": training("fair", "stage_peer.py", epochs, "--titles", DESCRIPTIONS, "--sorted"),
    }
    # Whole runs of rising length: a long run's early epochs would be judged before its decay.
    own = {}
    for epochs in [1] if args.quick else range(2, Config().epochs + 1):
        run = f"minilm-l6-{epochs}"
        own[run] = training(run, "stage_own.py", epochs)
        if own[run]["pearson"] >= max(peer["pearson"] for peer in peers.values()):
            break
    sources = ["--stock", official, "--fair", DESCRIPTIONS, f"--run={run}"]
    speeds = stage("scoring", "stage_scoring.py", *sources)
    longest = own[run]
    longest["pairs_per_second"] = speeds["phrasematch"]

    results, ratios = peers | own, {}
    for name, peer in peers.items():
        peer["pairs_per_second"] = speeds[name]
        ratios[name] = {
            "epoch, times faster": peer["epoch_seconds"] / longest["epoch_seconds"],
            "scoring, times faster": longest["pairs_per_second"] / peer["pairs_per_second"],
            "memory, share of the peer's": longest["peak_mb"] / peer["peak_mb"],
        }
        reached = [short for short in own.values() if short["pearson"] >= peer["pearson"]]
        if reached and not args.quick:
            sooner = peer["train_seconds"] / reached[0]["train_seconds"]
            ratios[name]["the peer's Pearson, times sooner"] = sooner

    table = pd.DataFrame(results).T.drop(columns=["pearson"] if args.quick else [])
    print(f"\n{args.threads} thread(s)\n{table.round(4).to_string()}")
    print(f"\nAgainst each peer\n{pd.DataFrame(ratios).round(2).to_string()}")


if __name__ == "__main__":
    main()
