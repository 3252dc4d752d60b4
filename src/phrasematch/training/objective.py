"""What `Trainer` needs to know about the thing that it trains."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import torch
from torch import nn

from phrasematch.config import Config
from phrasematch.data.text import digest
from phrasematch.store.runs import Fold

Row = TypeVar("Row")
Tensors = TypeVar("Tensors")


class Objective(ABC, Generic[Row, Tensors]):
    weights: dict[str, nn.Parameter]
    """Those that learn, under the names that a checkpoint gives them."""
    epochs: list[list[list[Row]]]
    """Each epoch's batches. They depend on the data and the settings alone."""
    static = False
    """Whether every pass runs the same kernels on `tensors` of the same shapes."""

    @abstractmethod
    def seed(self, *occasion: object) -> int: ...

    @abstractmethod
    def peak_rate(self, name: str) -> float: ...

    @abstractmethod
    def begin_step(self, progress: float) -> None:
        """`progress` is the share of the steps that are done."""

    @abstractmethod
    def collate(self, batch: list[Row]) -> Tensors: ...

    @abstractmethod
    def loss(self, batch: Tensors) -> torch.Tensor:
        """A sum of `size` terms, so that every term of a step counts equally."""

    def size(self, batch: list[Row]) -> int:
        return 1

    def tensors(self, batch: Tensors) -> list[torch.Tensor]:
        """All that differs between the batches of a `static` objective."""
        raise NotImplementedError

    def attacked(self, batch: Tensors) -> Tensors:
        """The batch as FGM changes it, after its clean pass."""
        raise NotImplementedError


def seed_for(config: Config, fold: Fold, *occasion: object) -> int:
    return int(digest(config.seed, fold, *occasion), 16)
