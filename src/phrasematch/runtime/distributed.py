"""The processes that train one fold together, under `torchrun` or `accelerate launch`.

Each takes a share of every step, and their gradients are added up. The steps are those of a single
process, so a run's recipe does not depend on how many there are. DistributedDataParallel is not
used: it needs a backward pass from every process in every step, and a share may be empty.
"""

import atexit
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import distributed

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime.cores import Device
from phrasematch.runtime.hardware import choose_device

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """The main process alone reads and writes the run."""
        return self.rank == 0

    @property
    def part(self) -> slice:
        return slice(self.rank, None, self.size)

    def share(self, batches: list[list[T]]) -> list[list[T]]:
        """Whole batches as far as they go round, and a part of each that is left."""
        whole = len(batches) - len(batches) % self.size
        parts = [
            batch[(self.rank + turn) % self.size :: self.size]
            for turn, batch in enumerate(batches[whole:])
        ]
        return batches[:whole][self.part] + [part for part in parts if part]

    def sum(self, numbers: ArrayLike) -> NDArray[np.float64]:
        total = np.array(numbers, dtype=np.float64)
        if self.size > 1:
            with _connected():
                distributed.all_reduce(torch.from_numpy(total))
        return total

    def sum_gradients(self, weights: Iterable[torch.Tensor], mean: bool = False) -> None:
        if self.size == 1:
            return
        weights = list(weights)
        # A weight that no process used keeps no gradient, or AdamW would decay it.
        used = self.sum([weight.grad is not None for weight in weights])
        with _connected():
            pending = []
            for weight in compress(weights, used):
                if weight.grad is None:
                    weight.grad = torch.zeros_like(weight)
                if mean:
                    weight.grad /= self.size
                pending.append(distributed.all_reduce(weight.grad, async_op=True))
            for transfer in pending:
                transfer.wait()

    def align(self, weights: Iterable[torch.Tensor]) -> None:
        """Take the main process's weights, in case a node has another copy of the backbone."""
        if self.size > 1:
            with _connected():
                for weight in weights:
                    distributed.broadcast(weight.data, 0)

    def broadcast(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            with _connected():
                distributed.broadcast_object_list(box, 0)
        return box[0]

    def agrees(self, value: Any) -> bool:
        differs_from_main = self.broadcast(value) != value
        return bool(self.sum(differs_from_main) == 0)


SINGLE_PROCESS = World()


def launched() -> bool:
    names = {"RANK", "WORLD_SIZE", "MASTER_ADDR"}
    return names <= os.environ.keys() and os.environ["WORLD_SIZE"] != "1"


def follows() -> bool:
    return launched() and os.environ["RANK"] != "0"


def take_own_gpu() -> None:
    """Before a device is used, or every process of a node would take memory on its first GPU."""
    if launched() and _local_rank() < torch.cuda.device_count():
        torch.cuda.set_device(_local_rank())


def join(device: Device) -> World:
    """The world that a launcher has put this process in."""
    if not launched():
        return SINGLE_PROCESS
    on_gpu = choose_device(device).type == "cuda"
    if on_gpu and _local_rank() >= (count := torch.cuda.device_count()):
        raise PhraseMatchError(f"this node has {count} GPU(s). Launch one process for each.")
    if device in ("auto", "mps") and torch.backends.mps.is_available():
        raise PhraseMatchError("processes cannot share an Apple GPU. Add --device cpu.")
    if not distributed.is_initialized():
        with _connected():
            distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
        atexit.register(_leave)
    return World(distributed.get_rank(), distributed.get_world_size())


def _local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise PhraseMatchError(
            f"another process of this launch stopped or is out of reach ({first_line(error)}). "
            "See its output. The same command resumes."
        ) from None
