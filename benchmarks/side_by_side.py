"""What two processes gain over one, for trials and for folds, and a search's memory over time.

It times whole commands on MiniLM and a part of the real anchors. Run nothing else meanwhile.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

from phrasematch import read_pairs


def command(*arguments):
    words = [
        *arguments,
        "--config",
        Path(__file__).resolve().with_name("plain.toml"),
        "--device",
        "cpu",
    ]
    return [sys.executable, "-m", "phrasematch", *map(str, words)]


def timed(work, *arguments):
    started = time.perf_counter()
    subprocess.run(command(*arguments), cwd=work, check=True, capture_output=True)
    return time.perf_counter() - started


def write_part(pairs, every, work):
    part = pairs[pairs["anchor"].isin(sorted(set(pairs["anchor"]))[::every])]
    (work / "input").mkdir()
    part.to_csv(work / "input/train.csv", index=False)
    print(f"{len(part):,} rows")


def trials(pairs, work):
    """Every trial is the same work. One worker goes before and after, as machines drift."""
    write_part(pairs, 4, work)
    (work / "space.toml").write_text("learning_rate = {low = 1e-4, high = 5e-4}")
    rates = {1: [], 2: []}
    for turn, (workers, each) in enumerate([(1, 2), (2, 4), (1, 2)]):
        count = workers * each
        flags = f"--trials {count} --workers {workers} --name s{turn} --threads 1 --epochs 1"
        seconds = timed(work, "tune", *flags.split(), "--space", "space.toml", "--no-pruning")
        table = pd.read_csv(work / f"studies/s{turn}/trials.csv")
        ends, starts = (pd.to_datetime(table[f"datetime_{at}"]) for at in ("complete", "start"))
        searching = (ends.max() - starts.min()).total_seconds()
        rates[workers].append(3600 * count / searching)
        print(
            f"{workers} worker(s), {count} trials: {rates[workers][-1]:.1f} an hour from the first "
            f"trial's start to the last one's end; {seconds - searching:.0f} s more for the command"
        )
    print(f"Two workers against one: {rates[2][0] / (sum(rates[1]) / 2):.2f} times")


def folds(pairs, work):
    write_part(pairs, 2, work)
    seconds = {}
    for workers in (1, 2):
        flags = f"--fold all --folds 2 --epochs 2 --orders 1 --workers {workers} --name w{workers}"
        seconds[workers] = timed(work, "train", *flags.split())
        print(f"Two folds, {workers} at a time: {seconds[workers]:.0f} s")
    print(f"Side by side against in turn: {seconds[1] / seconds[2]:.2f} times as fast")


def memory(pairs, work):
    write_part(pairs, 32, work)
    search = command("tune", "--trials", 30, "--epochs", 1, "--threads", 1)
    sizes = []
    with subprocess.Popen(search, cwd=work, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if line.startswith(f"trial {len(sizes)}: "):  # a trial's first line
                sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
    print("MB at the start of each trial:", " ".join(f"{size:.0f}" for size in sizes))


def main():
    parts = {part.__name__: part for part in (trials, folds, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="A folder with train.csv.")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    pairs = read_pairs(arguments.data / "train.csv", labelled=True)
    for name in [arguments.only] if arguments.only else parts:
        print(f"== {name}")
        with tempfile.TemporaryDirectory() as work:
            parts[name](pairs, Path(work))


if __name__ == "__main__":
    main()
