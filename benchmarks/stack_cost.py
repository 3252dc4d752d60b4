"""Time and peak memory of `phrasematch stack` with ten members, validation included.

The members are copies of the complete runs in WORK, with seeded noise on their predictions so that
each earns a weight. Their scores mean nothing.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from itertools import cycle
from pathlib import Path

import numpy as np
from made_up import replace_predictions
from measures import peak_megabytes

from phrasematch import list_runs, read_oof
from phrasematch.runtime import atomic
from phrasematch.store.runs import Run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--members", type=int, default=10)
arguments = parser.parse_args()
work, chance = arguments.work.resolve(), np.random.default_rng(0)

with chdir(work):
    sources = list_runs().query("complete and layout != 'stack'")["name"].tolist()
with tempfile.TemporaryDirectory(dir=work) as temporary, chdir(temporary):
    for at, source in zip(range(arguments.members), cycle(sources)):
        copy, oof = Run.named(f"{source}-{at}"), read_oof(work / "models" / source)
        shutil.copytree(work / "models" / source, copy.folder, copy_function=atomic.link_or_copy)
        oof["prediction"] += chance.normal(0, 0.05, len(oof))
        for fold, rows in oof.groupby("fold"):
            replace_predictions(copy, fold, rows)
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "phrasematch", "stack"], check=True)
    seconds = time.monotonic() - started
print(f"{seconds:.1f} s, {peak_megabytes(resource.RUSAGE_CHILDREN):.0f} MB at the peak")
