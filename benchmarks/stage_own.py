"""Train and time plain.toml. `versus_peer.py` runs this as a process."""

import argparse
import json
import shutil
import time
from pathlib import Path

import pandas as pd
from measures import peak_megabytes, record

from phrasematch import train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "folds", "result"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    name = args.result.stem
    for folder in ("models", "oof"):  # a resumed run's time would not be whole
        shutil.rmtree(Path(folder, name), ignore_errors=True)

    # float32, as the peer computes, even where this CPU would be given bf16.
    machine = {"device": "cpu", "precision": "fp32", "threads": args.threads}
    files = {"input": args.train, "folds_file": args.folds}
    start = time.perf_counter()
    train(
        0,
        config=Path(__file__).with_name("plain.toml"),
        name=name,
        epochs=args.epochs,
        **files,
        **machine,
    )
    seconds = time.perf_counter() - start
    peak = peak_megabytes()

    held_out = pd.read_csv(f"oof/{name}/fold0.csv", keep_default_na=False)
    steps = json.loads(Path("models", name, "fold0/fold.json").read_text())["result"]["seconds"]
    record(
        args.result,
        pearson=held_out.score.corr(held_out.prediction),
        epochs=args.epochs,
        train_seconds=seconds,
        step_seconds=steps,
        peak_mb=peak,
    )


if __name__ == "__main__":
    main()
