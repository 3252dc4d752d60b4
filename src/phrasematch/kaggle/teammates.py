"""A teammate's script, which predicts for an external member where its test file cannot."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from phrasematch.data.pairs import TEST_COLUMNS
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source
from phrasematch.errors import PhraseMatchError, quoted_list
from phrasematch.runtime import atomic
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.stacking.external import PredictionFile
from phrasematch.stacking.record import StackRecord

SCRIPTS, ENTRY = "scripts", "predict.py"
Scripts = str | Path | Iterable[str | Path] | Mapping[str, str | Path]


def named_scripts(stated: Scripts, ensemble: Ensemble) -> dict[str, Path]:
    """A script or a folder for each external member. A lone member need not be named."""
    members, model = list(ensemble.externals), ensemble.stored.name
    if isinstance(stated, Mapping):
        stated = [f"{name}={path}" for name, path in stated.items()]
    scripts = {}
    for entry in map(str, [stated] if isinstance(stated, str | Path) else stated):
        name, _, place = entry.partition("=")
        if not place or name not in members:
            if len(members) != 1:
                raise PhraseMatchError(
                    f"--script {entry} fits no external member that {model} uses.",
                    f"Write MEMBER=PATH for {quoted_list(members)}."
                    if members
                    else "Leave it out.",
                )
            name, place = members[0], entry
        path = Path(place).expanduser().resolve()
        if not (path / ENTRY if path.is_dir() else path).is_file():
            raise PhraseMatchError(f"{place} is neither a script nor a folder with {ENTRY}.")
        scripts[name] = path
    for name in members:
        if name not in scripts:
            raise PhraseMatchError(
                f"the member {name} of {model} is a file of predictions, which cannot score "
                f"Kaggle's hidden rows. Name a script that does, with --script {name}=PATH, or "
                "stack without it."
            )
    return scripts


def script_files(scripts: Mapping[str, Path]) -> dict[str, Path]:
    """By their paths in a bundle. Hidden files and Kaggle's own may hold a credential."""
    files = {}
    for name, path in scripts.items():
        if path.is_file():
            files[f"{SCRIPTS}/{name}/{ENTRY}"] = path
        for file in sorted(path.rglob("*")):
            inner = file.relative_to(path)
            is_private = any(part.startswith((".", "__pycache__")) for part in inner.parts)
            if file.is_file() and not is_private and file.name != "kaggle.json":
                files[f"{SCRIPTS}/{name}/{inner.as_posix()}"] = file
    return files


def run_scripts(
    scripts: Mapping[str, Path], pairs: pd.DataFrame, seconds: float | None = None
) -> dict[str, PredictionFile]:
    """Each is called as `python SCRIPT test.csv predictions.csv`, in its own folder."""
    predictions = {}
    for name, path in scripts.items():
        script = path / ENTRY if path.is_dir() else path
        with tempfile.TemporaryDirectory() as folder:
            test, output = Path(folder, "test.csv"), Path(folder, "predictions.csv")
            atomic.write_csv(test, TEST_COLUMNS, pairs[TEST_COLUMNS].to_numpy().tolist())
            # In a kernel the script is a link, so Python would not look beside it.
            paths = filter(None, [str(script.parent), os.environ.get("PYTHONPATH")])
            try:
                ended = subprocess.run(
                    [sys.executable, script, test, output],
                    cwd=script.parent,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                    timeout=seconds,
                )
            except subprocess.TimeoutExpired:
                raise PhraseMatchError(f"the script of {name} did not finish in time.") from None
            if ended.returncode or not output.exists():
                last = (ended.stderr.strip().splitlines() or ["it wrote no file"])[-1]
                raise PhraseMatchError(
                    f"the script of {name} failed ({last}). It gets the path of a test file, and "
                    "the path at which to write id,prediction."
                )
            written = PredictionFile.read(Source(output, Reading(encoding="utf-8")))
        written.table.origin = f"what the script of {name} wrote"
        written.locate(pairs, "It must predict every row that it is given.")
        predictions[name] = written
    return predictions


def check_scales(predictions: Mapping[str, PredictionFile], ensemble: Ensemble) -> None:
    for name, written in predictions.items():
        assert isinstance(ensemble.record, StackRecord)
        term = ensemble.record.blend.terms[name]
        written.check_scale(term.centre, term.spread, "its out-of-fold file")
