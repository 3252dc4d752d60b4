"""What the kernel's script runs: from the hidden test.csv to a checked submission.csv."""

import gc
import logging
import multiprocessing
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from phrasematch.data.groups import group_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.submissions import read_submission, write_submission
from phrasematch.data.tables import Source, read_table
from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle.script import SUBMISSION
from phrasematch.kaggle.teammates import SCRIPTS, run_scripts
from phrasematch.metrics import Floats
from phrasematch.model.predictions import predict_in_windows
from phrasematch.model.storage import load_model
from phrasematch.runtime import atomic, hardware
from phrasematch.runtime.console import console
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.store import catalogue

log = logging.getLogger("phrasematch.kaggle.submit")  # run by -m, its own name is __main__

STATUS = Path("phrasematch-status.json")


def submit(model: Path, test: Path, deadline: float) -> None:
    ensemble, rows = Ensemble(catalogue.find(model)), _read(test)
    usable = ((rows["anchor"] != "") & (rows["target"] != "")).to_numpy(dtype=bool)
    if not usable.all():
        log.warning("%d rows lack a phrase, and get the score 0.", (~usable).sum())
    gpus = hardware.usable_gpus() if torch.cuda.is_available() else []
    # They come first, and so have the GPUs to themselves.
    scripts = {name: model.parents[1] / SCRIPTS / name for name in ensemble.externals}
    started = time.time()
    ensemble.externals.update(run_scripts(scripts, rows[usable], deadline - started))
    looked_up, scripted = ensemble.looked_up(rows[usable]), time.time() - started
    scores, seconds = score_models(ensemble.models, rows[usable], gpus, deadline)
    seconds += scripted
    if not (scores or looked_up):
        raise PhraseMatchError("no model finished in time. Pack a smaller one.")

    result = np.zeros(len(rows))
    result[usable] = ensemble.combine(rows[usable], scores, looked_up)
    write_submission(SUBMISSION, rows["id"], result)
    read_submission(SUBMISSION, rows["id"].tolist())
    missing = [str(one) for one in ensemble.models if one not in scores]
    device = f"{len(gpus)} GPU(s)" if gpus else hardware.set_up("auto", "fp32", threads=0)
    atomic.write_json(STATUS, {"missing": missing, "seconds": seconds, "device": str(device)})
    if missing:
        log.warning(
            "PARTIAL submission: the time limit is near, so it comes from %d of %d models. "
            "Missing: %s.",
            len(scores),
            len(ensemble.models),
            ", ".join(missing),
        )
    log.info("Wrote and checked %s: %s rows.", SUBMISSION, f"{len(rows):,}")


def score_models(
    models: Sequence[FoldModel], pairs: pd.DataFrame, gpus: Sequence[int], deadline: float
) -> tuple[dict[FoldModel, Floats], float]:
    """The scores of those that finish by the deadline, and a worker's mean seconds of scoring."""
    context, workers = multiprocessing.get_context("spawn"), min(len(gpus), len(models)) or 1
    free_gpus: SimpleQueue[int] = context.SimpleQueue()  # each worker takes one, if there are any
    for gpu in gpus:
        free_gpus.put(gpu)
    scores, seconds, others = {}, 0.0, set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, context, _take_gpu, (free_gpus,)) as pool:
        futures = {pool.submit(_score, one, pairs): one for one in models}
        try:
            with suppress(TimeoutError):
                for future in as_completed(futures, deadline - time.time()):
                    model = futures[future]
                    if error := future.exception():
                        raise PhraseMatchError(f"{model} failed: {error}") from error
                    scores[model], taken = future.result()
                    seconds += taken
                    log.info("%s: scored in %.0f s.", model, taken)
        finally:  # or the pool would wait for them. Python 3.14 has `kill_workers`.
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
    return scores, seconds / workers


def _take_gpu(free_gpus: "SimpleQueue[int]") -> None:
    if not free_gpus.empty():
        torch.cuda.set_device(free_gpus.get())


def _score(model: FoldModel, pairs: pd.DataFrame) -> tuple[Floats, float]:
    gc.collect()  # the last model must be gone before this one comes
    # float32 even on a T4: the scores are then those that were rehearsed.
    scorer = load_model(model.folder, hardware.set_up("auto", "fp32", threads=0))
    started = time.monotonic()
    grouping = group_pairs(pairs, model.manifest.titles)
    scores = predict_in_windows(scorer, grouping, model.manifest.config.orders).scores
    return scores, time.monotonic() - started


def _read(test: Path) -> pd.DataFrame:
    """Unlike `read_pairs` it takes empty phrases: nobody can mend the hidden file."""
    source = Source(test, Reading(encoding="utf-8"))
    columns = read_table(source, ("id", "anchor", "target"), ("context",)).columns
    text = {name: list(map(tidy, cells)) for name, cells in columns.items()}
    return pd.DataFrame({"context": "", **text, "id": columns["id"]})


if __name__ == "__main__":
    try:
        with console():
            submit(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
    except PhraseMatchError as error:
        sys.exit(f"error: {error}")
