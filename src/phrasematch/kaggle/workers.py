"""Scores fold models side by side, one process and one model to a device, until a deadline.

Only the workers import torch, so that a crash or a hang in it cannot take the submission along.
"""

import gc
import logging
import multiprocessing
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass

import pandas as pd

from phrasematch.data.groups import group_pairs
from phrasematch.errors import first_line
from phrasematch.metrics import Floats
from phrasematch.stacking.ensemble import FoldModel

log = logging.getLogger(__name__)

CPU = "cpu"


@dataclass(frozen=True)
class Scored:
    model: FoldModel
    scores: Floats
    device: str
    seconds: float
    """Of scoring alone, which is the part that grows with the rows."""


def score_all(
    models: Sequence[FoldModel],
    pairs: pd.DataFrame,
    deadline: float,
    devices: Sequence[str] | None = None,
) -> Iterator[Scored]:
    """Yield models as they finish. One that fails on a GPU is tried on the CPU, then left out.

    Raises TimeoutError at the deadline, once the workers are stopped.
    """
    others = set(multiprocessing.active_children())
    pools = [_worker()]
    try:
        try:
            devices = devices or pools[0].submit(_find_devices).result(_left(deadline))
        except BrokenExecutor:
            log.warning("looking for a GPU crashed, so the CPU is used.")
            devices, pools = [CPU], [_worker()]
        waiting, retries = deque(models), deque[FoldModel]()
        lanes = [*((device, waiting) for device in devices), (CPU, retries)]
        pools += [_worker() for _ in lanes[1:]]  # a process starts only with its first model
        running: dict[Future[Scored], tuple[int, FoldModel]] = {}
        while waiting or retries or running:
            busy = {lane for lane, _ in running.values()}
            for lane, (device, queue) in enumerate(lanes):
                if queue and lane not in busy:
                    model = queue.popleft()
                    running[pools[lane].submit(_score, model, pairs, device)] = lane, model
            done, _ = wait(running, _left(deadline), FIRST_COMPLETED)
            if not done:
                raise TimeoutError
            for future in done:
                lane, model = running.pop(future)
                if (error := future.exception()) is None:
                    yield future.result()
                    continue
                device = lanes[lane][0]
                log.warning("%s failed on %s: %s.", model, device, first_line(error))
                if device != CPU:
                    retries.append(model)
                pools[lane].shutdown()  # its process may be dead, or its CUDA state spoilt
                pools[lane] = _worker()
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        for pool in pools:
            pool.shutdown(cancel_futures=True)


def _left(deadline: float) -> float:
    return max(deadline - time.time(), 0)


def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _find_devices() -> list[str]:
    from phrasematch.runtime.hardware import choose_device, usable_gpus

    kind = choose_device("auto").type
    return [f"cuda:{at}" for at in usable_gpus()] if kind == "cuda" else [kind]


def _score(model: FoldModel, pairs: pd.DataFrame, device: str) -> Scored:
    import torch

    from phrasematch.model.members import load_model
    from phrasematch.runtime import hardware

    gc.collect()  # the last model must be gone before this one comes
    hardware.set_up("cpu", "fp32", threads=0)
    # float32 even on a T4: the scores are then those that were rehearsed.
    machine = hardware.Hardware(torch.device(device))
    scorer = load_model(model.folder, machine.device)
    started = time.monotonic()
    grouping = group_pairs(pairs, model.manifest.titles)
    scores = scorer.score_rows(grouping, machine, model.manifest.config.orders)
    return Scored(model, scores, device, time.monotonic() - started)
