"""Runs a bundle as Kaggle would: on its own, offline, with nothing but its read-only inputs."""

import json
import os
import shutil
import site
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from phrasematch.data.pairs import TEST_COLUMNS, read_pairs
from phrasematch.data.sources import SAMPLE
from phrasematch.data.submissions import read_submission
from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle import guard
from phrasematch.kaggle.bundle import CODE_FILE, DATASET, KERNEL, PACKAGE, Address
from phrasematch.kaggle.script import COMPETITION, SUBMISSION
from phrasematch.kaggle.submit import STATUS
from phrasematch.metrics import Floats
from phrasematch.runtime import atomic

HIDDEN_ROWS = 12_000
# What has broken other people's kernels: ids and phrases that read as numbers or as missing.
AWKWARD = [
    ("0012e45", "null", "nan", "F16"),
    ("1957000000000072", "null", 'a "quoted", phrase', "F16"),
    ("NA", "größe", "µm", "A61"),
]
# Nothing else of the user's environment gets in, so neither a credential nor a cache does.
INHERITED = (
    *("PATH", "LD_", "DYLD_", "CUDA_", "NVIDIA_", "OMP_", "MKL_", "LANG", "LC_"),
    *("SYSTEMROOT", "USERNAME"),
)


@dataclass(frozen=True)
class Rehearsal:
    scores: Floats
    seconds: float
    scoring_seconds: dict[str, float]
    """By device."""

    @property
    def seconds_for_hidden_file(self) -> float:
        scoring = max(self.scoring_seconds.values(), default=0)
        return self.seconds + scoring * (HIDDEN_ROWS / len(self.scores) - 1)


def default_pairs(count: int = 250) -> pd.DataFrame:
    """In whole groups, as the hidden file is. The visible test.csv has 36 lone pairs."""
    sample = read_pairs(SAMPLE)[TEST_COLUMNS].head(count - len(AWKWARD))
    return pd.concat([pd.DataFrame(AWKWARD, columns=TEST_COLUMNS), sample], ignore_index=True)


def rehearse(
    bundle: Path, address: Address, pairs: pd.DataFrame, stage: Path, model: Path
) -> Rehearsal:
    """`stage` is an empty folder to work in, and `model` the folder that must not be needed."""
    inputs, working = stage / "input", stage / "working"
    mount = inputs / "datasets" / address.dataset
    shutil.copytree(bundle / DATASET, mount, copy_function=atomic.link_or_copy)
    rows = pairs[TEST_COLUMNS].itertuples(index=False, name=None)
    atomic.write_csv(inputs / "competitions" / COMPETITION / "test.csv", TEST_COLUMNS, rows)
    working.mkdir()
    shutil.copyfile(bundle / KERNEL / CODE_FILE, stage / CODE_FILE)

    started = time.monotonic()
    ended = subprocess.run(
        [sys.executable, stage / CODE_FILE],
        cwd=working,
        env=_environment(stage, inputs, model),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    seconds = time.monotonic() - started
    status = {} if ended.returncode else json.loads((working / STATUS).read_text("utf-8"))
    if not status or status["missing"]:
        ending = "\n  ".join(ended.stdout.strip().splitlines()[-8:])
        raise PhraseMatchError(f"the kernel failed its rehearsal. Its log ends:\n  {ending}")
    scores = read_submission(working / SUBMISSION, pairs["id"].tolist())
    return Rehearsal(np.array(scores), seconds, status["seconds"])


def _environment(stage: Path, inputs: Path, model: Path) -> dict[str, str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    home = stage / "home"
    home.mkdir()
    shutil.copyfile(guard.__file__, home / "sitecustomize.py")
    absent = [str(Path(folder).resolve()) for folder in (PACKAGE, HF_HUB_CACHE, model)]
    libraries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {
        **{name: value for name, value in os.environ.items() if name.startswith(INHERITED)},
        **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(home)),
        "KAGGLE_INPUT_DIR": str(inputs),
        "KAGGLE_KERNEL_RUN_TYPE": "Batch",
        "PYTHONIOENCODING": "utf-8",
        "PYTHONPATH": os.pathsep.join([str(home), *(str(Path(p).resolve()) for p in libraries)]),
        "PYTHONUSERBASE": site.getuserbase(),
        guard.VARIABLE: json.dumps({"read_only": [str(inputs.resolve())], "absent": absent}),
    }
