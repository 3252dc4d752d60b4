"""Trainings side by side: how many this machine should run, and with which GPU or cores."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import torch

from phrasematch import parts
from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.model.hub import backbone_folder, read_architecture
from phrasematch.runtime import hardware
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware, usable_gpus
from phrasematch.runtime.memory import free_memory
from phrasematch.runtime.processes import run_in_processes
from phrasematch.training.job import Job
from phrasematch.training.transfer import start_run

# Below this many rows times epochs, starting a process costs more than it saves.
WORTH_A_PROCESS = 30_000

WorkerTask = Callable[[Job, Hardware], None]


def side_by_side(tasks: Sequence[WorkerTask], job: Job, machine: Hardware) -> None:
    """Each gets a process, with a GPU or a share of the cores."""
    threads = job.config.threads or max(torch.get_num_threads() // len(tasks), 1)
    job = job.changed(device=machine.device.type, threads=threads)
    run_in_processes(
        [parts.carried(partial(_run, task, job)) for task in tasks],
        [environment(place, gpus(machine), threads) for place in range(len(tasks))],
    )


def _run(task: WorkerTask, job: Job) -> None:
    with memory_advice("Lower --workers."):
        task(job, hardware.set_up(job.config.device, job.config.precision, job.config.threads))


def environment(place: int, gpus: list[int], threads: int) -> dict[str, str]:
    variables = {"OMP_NUM_THREADS": str(threads)}
    if gpus:
        gpu = gpus[place % len(gpus)]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu].strip() if visible else str(gpu)
    return variables


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise PhraseMatchError(f"--workers is {workers}. Give 1 or more.")


def allowed_workers(workers: int | None, local_code: Sequence[str]) -> int | None:
    """`local_code` names what no other process could run, such as a notebook's class."""
    if not local_code:
        return workers
    if workers not in (None, 1):
        raise PhraseMatchError(
            f"only this process has your {' and '.join(local_code)}.",
            "Omit `workers` to train in one process.",
        )
    return 1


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
