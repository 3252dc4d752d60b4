"""The time of `train --fold 0` against an earlier commit's, with each one's own preset.

The two commands run side by side, on a core each. Keep the machine idle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from tables import record

from phrasematch.runtime import hardware


def seconds_of(preset, pairs, paths):
    command = [sys.executable, "-m", "phrasematch", "train", "--config", preset, "--fold", "0"]
    command += ["--device", "cpu", "--threads", "1", "--input", "pairs.csv"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as work:
        pairs.to_csv(Path(work, "pairs.csv"), index=False)
        start = time.perf_counter()
        subprocess.run(command, cwd=work, env=environment, check=True)
        return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--baseline", type=Path, required=True, help="where it is installed")
    parser.add_argument("--data", type=Path, required=True, help="holds train.csv")
    parser.add_argument("--share", type=float, default=1.0, help="of the anchors")
    args = parser.parse_args()
    if not (args.baseline / "phrasematch").is_dir():
        parser.error(f"nothing is installed in {args.baseline}")
    rows = pd.read_csv(args.data / "train.csv", dtype=str, keep_default_na=False)
    anchors = rows.anchor.drop_duplicates().sample(frac=args.share, random_state=0)
    rows = rows[rows.anchor.isin(anchors)]
    with ThreadPoolExecutor() as pool:
        now = pool.submit(seconds_of, args.preset, rows, [])
        before = pool.submit(seconds_of, args.preset, rows, [str(args.baseline.resolve())])
    row = {
        "Preset": f"`{args.preset}`",
        "Precision": hardware.set_up("cpu", "auto", 1).precision,
        "Rows": f"{len(rows):,}",
        "Seconds": f"{now.result():.0f}",
        "The baseline's": f"{before.result():.0f}",
        "Share": f"{now.result() / before.result():.2f}",
    }
    record("fold-time", [row], keys=3)
