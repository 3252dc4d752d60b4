"""Runs a bundle as Kaggle would: on its own, offline, with nothing but its read-only inputs."""

import inspect
import json
import math
import os
import shutil
import site
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phrasematch.data.pairs import TEST_COLUMNS, read_pairs
from phrasematch.data.sources import SAMPLE
from phrasematch.data.submissions import read_submission
from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle.bundle import CODE_FILE, DATASET, KERNEL, PACKAGE, Address
from phrasematch.kaggle.competition import RowsToScore
from phrasematch.kaggle.script import SUBMISSION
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
INHERITED = ("PATH", "LD_", "DYLD_", "CUDA_", "NVIDIA_", "OMP_", "MKL_", "LANG", "LC_")
INHERITED_ON_WINDOWS = ("SYSTEMROOT", "USERNAME")


@dataclass(frozen=True)
class Rehearsal:
    scores: Floats
    seconds: float
    scoring_seconds: float
    """The part of `seconds` that grows with the rows. The rest starts Python and loads models."""
    device: str

    @property
    def hidden_rows(self) -> int:
        return max(HIDDEN_ROWS, len(self.scores))

    @property
    def seconds_for_hidden_file(self) -> float:
        return self.seconds + self.scoring_seconds * (self.hidden_rows / len(self.scores) - 1)


def default_pairs(count: int = 250) -> pd.DataFrame:
    """In whole groups, as the hidden file is. The visible test.csv has 36 lone pairs."""
    sample = read_pairs(SAMPLE)[TEST_COLUMNS].head(count - len(AWKWARD))
    return pd.concat([pd.DataFrame(AWKWARD, columns=TEST_COLUMNS), sample], ignore_index=True)


def rehearse(
    bundle: Path, address: Address, test: RowsToScore, stage: Path, originals: list[Path]
) -> Rehearsal:
    """`stage` is an empty folder to work in, and `originals` are paths that must not be needed."""
    inputs, working = stage / "input", stage / "working"
    mount = inputs / "datasets" / address.dataset
    shutil.copytree(bundle / DATASET, mount, copy_function=atomic.link_or_copy)
    competition = inputs / "competitions" / address.competition
    competition.mkdir(parents=True)
    for file in test.files:
        shutil.copyfile(file, competition / file.name)
    working.mkdir()
    shutil.copyfile(bundle / KERNEL / CODE_FILE, stage / CODE_FILE)

    started = time.monotonic()
    ended = subprocess.run(
        [sys.executable, stage / CODE_FILE],
        cwd=working,
        env=_environment(stage, inputs, originals),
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
    ids = test.rows["id"].tolist()
    scores = read_submission(working / SUBMISSION, ids, test.header, (0, math.inf))
    return Rehearsal(np.array(scores)[test.is_scored], seconds, status["seconds"], status["device"])


def _environment(stage: Path, inputs: Path, originals: list[Path]) -> dict[str, str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    home = stage / "home"
    home.mkdir()
    absent = [str(folder.resolve()) for folder in (PACKAGE, Path(HF_HUB_CACHE), *originals)]
    guard = f"{inspect.getsource(_guard)}\n_guard({[str(inputs.resolve())]!r}, {absent!r})\n"
    atomic.write_text(home / "sitecustomize.py", f"import os, sys\nfrom typing import Any\n{guard}")
    searched = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    libraries = [str(Path(folder).resolve()) for folder in searched]
    kept = INHERITED + INHERITED_ON_WINDOWS
    return {
        **{name: value for name, value in os.environ.items() if name.startswith(kept)},
        **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(home)),
        "KAGGLE_INPUT_DIR": str(inputs),
        "KAGGLE_KERNEL_RUN_TYPE": "Batch",
        "PYTHONIOENCODING": "utf-8",
        "PYTHONPATH": os.pathsep.join([str(home), *libraries]),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def _guard(read_only: list[str], absent: list[str]) -> None:
    """Denies the kernel what Kaggle would. Its source runs first in each of the processes."""
    changes = ("os.mkdir", "os.remove", "os.rename", "os.rmdir")

    def within(path: object, folders: list[str]) -> bool:
        if not isinstance(path, str | os.PathLike):
            return False
        real = os.path.realpath(path) + os.sep
        return any(real.startswith(folder + os.sep) for folder in folders)

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.getaddrinfo" or (
            event == "socket.connect" and isinstance(arguments[1], tuple)
        ):
            raise OSError("a kernel has no network")
        if event == "open" and within(arguments[0], absent):
            raise FileNotFoundError(f"{arguments[0]} does not exist on Kaggle")
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        if (writes and within(arguments[0], read_only)) or (
            # By its folder, since a link to an input may well be removed.
            event in changes and within(os.path.dirname(arguments[0]), read_only)  # noqa: PTH120
        ):
            raise PermissionError(f"{arguments[0]} is read-only on Kaggle")

    sys.addaudithook(check)
