"""Trainings side by side: how many this machine should run, and with which GPU or cores."""

import _thread
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.model.hub import backbone_folder, read_architecture
from phrasematch.runtime import hardware
from phrasematch.runtime.faults import explained, memory_advice
from phrasematch.runtime.hardware import Hardware, usable_gpus
from phrasematch.training.job import Job
from phrasematch.training.transfer import start_run

log = logging.getLogger(__name__)

# Below this many rows times epochs, starting a process costs more than it saves.
WORTH_A_PROCESS = 30_000


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise PhraseMatchError(f"--workers is {workers}. Give 1 or more.")


def gpus(machine: Hardware) -> list[int]:
    return usable_gpus() if machine.device.type == "cuda" else []


def fold_workers(job: Job, machine: Hardware) -> int:
    """On a CPU, folds side by side measure faster than threads within one."""
    config = job.config
    if config.member == "lexical" or len(job.pairs) * config.epochs < WORTH_A_PROCESS:
        return 1
    if machine.device.type != "cpu" or config.threads:  # given threads are all the user will spare
        return max(len(gpus(machine)), 1)
    return max(min(torch.get_num_threads(), free_memory() // needed_memory(config)), 1)


def needed_memory(config: Config) -> int:
    """Bytes for one fold on a CPU: an estimate, and half as much again."""
    if config.start_from:  # its backbone may be long gone
        run = start_run(config.start_from)
        architecture = read_architecture(run.model(run.results()[0].fold))
    else:
        architecture = read_architecture(backbone_folder(config.backbone))
    width, depth = architecture.get("hidden_size", 1024), architecture.get("num_hidden_layers", 24)
    table = architecture.get("vocab_size", 128_000) * width
    # A trained weight has a gradient and two moments, and may have copies.
    copies = (
        4
        + bool(config.ema or config.average_epochs > 1)
        + bool(config.awp)
        + (config.keep == "best")
    )
    floats = 12 * width**2 * depth * copies + table * (1 if config.freeze_embeddings else copies)
    activations = 30 * max(config.batch_tokens, config.max_length) * width * depth
    return int(1.5 * (4 * (floats + activations) + 700e6))


def free_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    limits = [int(psutil.virtual_memory().available)]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # no such cgroup version, or a limit of "max"
            limits.append(int((cgroup / file).read_text()) - psutil.Process().memory_info().rss)
    return min(limits)


Task = Callable[[Job, Hardware], None]
MARK = "\x1e"
"""Starts a line of the worker's log, as against what a library prints."""


def side_by_side(tasks: Sequence[Task], job: Job, machine: Hardware) -> None:
    """If one fails, the others still finish, and then its error is raised."""
    threads = job.config.threads or max(torch.get_num_threads() // len(tasks), 1)
    job = job.changed(device=machine.device.type, threads=threads)
    workers: list[subprocess.Popen[bytes]] = []
    with ThreadPoolExecutor(len(tasks)) as pool:
        try:
            for place in range(len(tasks)):
                workers.append(_start(environment(place, gpus(machine), threads)))
            orders = [pickle.dumps((task, job)) for task in tasks]
            errors = list(pool.map(_follow, workers, orders))
        finally:
            for worker in workers:
                with suppress(OSError):
                    assert worker.stdin
                    worker.stdin.close()
    if any(errors):
        raise PhraseMatchError("\n".join(dict.fromkeys(filter(None, errors))))


def environment(place: int, gpus: list[int], threads: int) -> dict[str, str]:
    # The worker must import this very package, even from a clone that is not installed.
    found = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": str(threads)}
    if gpus:
        visible = found.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(max(gpus) + 1))))
        found["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpus[place % len(gpus)]].strip()
    return found


def _start(environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import _work; _work()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        # Ctrl-C must reach it once, through its input: a second one would stop it unsaved.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _follow(worker: "subprocess.Popen[bytes]", order: bytes) -> str | None:
    """Relay the worker's log until it ends. Returns its error, if any."""
    assert worker.stdin and worker.stdout
    error = None
    with suppress(OSError, ValueError):  # it died at its start, or was told to stop
        worker.stdin.write(order)
        worker.stdin.flush()
    with worker.stdout:
        for line in worker.stdout:
            printed, _, record = line.decode(errors="replace").rstrip("\r\n").partition(MARK)
            if printed:
                log.info("%s", printed)
            with suppress(ValueError):  # no record, or one that a kill cut short
                level, message = json.loads(record)
                if level >= logging.ERROR:
                    error = str(message)
                else:
                    log.log(level, "%s", message)
    if worker.wait() and not error:
        return (
            f"a worker ended with code {worker.returncode}, perhaps killed for memory. Run the "
            "command again to resume, with fewer --workers if need be."
        )
    return error


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # the parent is gone, but the state must still be saved
            os.write(1, f"{MARK}{json.dumps([record.levelno, record.getMessage()])}\n".encode())


def _work() -> None:
    package = logging.getLogger("phrasematch")
    package.addHandler(_Relay())
    package.setLevel(logging.INFO)
    package.propagate = False
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

    # On Windows, loading a library hangs while a thread waits on the standard input itself.
    lifeline = os.dup(0)

    def stop_with_parent() -> None:
        os.read(lifeline, 1)
        _thread.interrupt_main()

    try:
        task, job = pickle.load(sys.stdin.buffer)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        threading.Thread(target=stop_with_parent, daemon=True).start()
        with memory_advice("Lower --workers."):
            task(job, hardware.set_up(job.config.device, job.config.precision, job.config.threads))
    except PhraseMatchError as error:
        log.error("%s", error)
    except OSError as error:
        log.error("%s", explained(error))
    except (KeyboardInterrupt, EOFError):
        log.error("a worker was interrupted. The same command resumes.")
