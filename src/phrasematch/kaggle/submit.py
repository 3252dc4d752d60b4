"""What the kernel's script runs: from the hidden test file to a checked submission.csv."""

import gc
import logging
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from phrasematch import parts
from phrasematch.data.groups import group_pairs
from phrasematch.data.reading import AS_IT_IS, Reading
from phrasematch.data.submissions import read_submission, write_submission
from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle.competition import RowsToScore
from phrasematch.kaggle.own_code import import_packed
from phrasematch.kaggle.script import SUBMISSION
from phrasematch.kaggle.teammates import SCRIPTS, run_scripts
from phrasematch.metrics import Floats
from phrasematch.model.predictions import predict_in_windows
from phrasematch.model.storage import load_model
from phrasematch.runtime import atomic, hardware
from phrasematch.runtime.console import console
from phrasematch.runtime.cores import available_cores
from phrasematch.runtime.processes import Worker, relay_logs
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.store import catalogue
from phrasematch.store.readings import trained_reading
from phrasematch.training.workers import environment

log = logging.getLogger(__name__)

STATUS = Path("phrasematch-status.json")


def main() -> None:
    root, model, test, deadline, reading = sys.argv[1:]
    try:
        with console():
            import_packed(Path(root))
            submit(Path(model), Path(test), float(deadline), Reading.model_validate_json(reading))
    except PhraseMatchError as error:
        sys.exit(f"error: {error}")


def submit(model: Path, test_file: Path, deadline: float, reading: Reading = AS_IT_IS) -> None:
    ensemble = Ensemble(catalogue.find(model))
    trained = trained_reading(ensemble.stored)
    test = RowsToScore.read_on_kaggle(test_file, reading, trained)
    pairs, ids = test.pairs, test.rows["id"].tolist()
    if len(pairs) < len(ids):
        log.warning("%d rows lack a phrase, and get the score 0.", len(ids) - len(pairs))

    # They come first, and so have the GPUs to themselves.
    scripts = {name: model.parents[1] / SCRIPTS / name for name in ensemble.externals}
    started = time.time()
    ensemble.externals.update(run_scripts(scripts, pairs, deadline - started))
    looked_up = ensemble.looked_up(pairs)
    script_seconds = time.time() - started
    gpus = hardware.usable_gpus() if torch.cuda.is_available() else []
    scores, model_seconds = score_models(ensemble.models, pairs, gpus, deadline)
    if not (scores or looked_up):
        raise PhraseMatchError("no model finished in time.", "Pack a smaller one.")

    result = np.zeros(len(ids))
    result[test.is_scored] = trained.scale * ensemble.combine(pairs, scores, looked_up)
    write_submission(SUBMISSION, ids, result, test.header)
    read_submission(SUBMISSION, ids, test.header, (0, trained.scale))
    missing = [str(model) for model in ensemble.models if model not in scores]
    device = f"{len(gpus)} GPU(s)" if gpus else str(hardware.set_up("auto", "fp32", threads=0))
    seconds = script_seconds + model_seconds
    atomic.write_json(STATUS, {"missing": missing, "seconds": seconds, "device": device})
    if missing:
        log.warning(
            "PARTIAL submission: the time limit is near, so it comes from %d of %d models. "
            "Missing: %s.",
            len(scores),
            len(ensemble.models),
            ", ".join(missing),
        )
    log.info("Wrote and checked %s: %s rows, scored on %s.", SUBMISSION, f"{len(ids):,}", device)


def score_models(
    models: Sequence[FoldModel], pairs: pd.DataFrame, gpus: Sequence[int], deadline: float
) -> tuple[dict[FoldModel, Floats], float]:
    """The scores of those that finish by the deadline, and a worker's mean seconds of scoring."""
    count = min(max(len(gpus), 1), len(models))
    scores, seconds = {}, 0.0
    with tempfile.TemporaryDirectory() as folder:
        files = {model: Path(folder, f"{number}.npy") for number, model in enumerate(models)}
        _run_workers(files, pairs, list(gpus), count, deadline)
        for model, file in files.items():
            if file.exists():
                scores[model] = np.load(file)
                seconds += float(file.with_suffix(".seconds").read_text("utf-8")) / count
    return scores, seconds


def _run_workers(
    files: dict[FoldModel, Path], pairs: pd.DataFrame, gpus: list[int], count: int, deadline: float
) -> None:
    threads = max(min(torch.get_num_threads(), available_cores()) // max(count, 1), 1)
    workers: list[Worker] = []
    try:
        for place in range(count):
            workers.append(Worker(environment(place, gpus, threads)))
        for worker in workers:
            worker.send(parts.carried(partial(_score_unclaimed, files, pairs)))
        while any(worker.is_open for worker in workers) and time.time() < deadline:
            relay_logs(workers, deadline - time.time())
            for worker in workers:
                if worker.has_ended and (errors := worker.errors()):
                    raise PhraseMatchError(errors[0])
    finally:
        for worker in workers:
            worker.join(0)  # there is nothing to save, and a model may hang
            worker.interrupt()


def _score_unclaimed(files: dict[FoldModel, Path], pairs: pd.DataFrame) -> None:
    """Each worker takes the next model that no other has, so that a large one holds none up."""
    for model, file in files.items():
        try:
            file.with_suffix(".claimed").touch(exist_ok=False)
        except FileExistsError:
            continue
        try:
            scores, seconds = _score(model, pairs)
        except Exception as error:  # whatever the image's libraries raise
            raise PhraseMatchError(f"{model} failed: {error}") from error
        atomic.write_text(file.with_suffix(".seconds"), str(seconds))
        atomic.write_array(file, scores)
        log.info("%s: scored in %.0f s.", model, seconds)


def _score(model: FoldModel, pairs: pd.DataFrame) -> tuple[Floats, float]:
    gc.collect()  # the last model must be gone before this one comes
    # float32 even on a T4: the scores are then those that were rehearsed.
    scorer = load_model(model.folder, hardware.set_up("auto", "fp32", threads=0))
    started = time.monotonic()
    grouping = group_pairs(pairs, model.manifest.titles)
    scores = predict_in_windows(scorer, grouping, model.manifest.config.orders).scores
    return scores, time.monotonic() - started
