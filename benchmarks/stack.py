"""Stacks every run of runs/ on fold 0, and records each blender in results/fold-stack.csv.

No member is picked by hand, since that choice would lie outside the nested validation.
"""

import argparse
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
from scores import RUNS, run_name, trained
from tables import record

from phrasematch import stack
from phrasematch.metrics import span
from phrasematch.stacking.record import StackRecord
from phrasematch.store.stacks import Stack

# A stack takes its rows from a trained run, and this one trains in seconds.
TRAINED = "lexical"


def stacked(data):
    trained(f"--config {TRAINED}", "0", "0", data)
    files = [Path(f"{run.name}.csv") for run in sorted(RUNS.iterdir()) if run.name != TRAINED]
    for file in files:
        pd.read_csv(RUNS / file.stem / "fold0.csv.xz", dtype=str).to_csv(file, index=False)
    return StackRecord.read(Stack.named(stack(run_name(TRAINED, 0), external=files)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds train.csv and folds.csv")
    data = parser.parse_args().data.resolve()
    with tempfile.TemporaryDirectory() as work, chdir(work):
        found = stacked(data)
    rows = [
        {
            "Blender": f"`{blender.name}`",
            "Members": len(found.members),
            "Pearson": f"{blender.pearson:.4f}",
            "Gain over the best member, 95% interval": span(blender.gain_interval, "+.4f"),
            "Kept": "yes" if blender is found.kept else "",
        }
        for blender in found.blenders
    ]
    record("fold-stack", rows)
