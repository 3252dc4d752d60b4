"""Training techniques, each a small object: AWP, FGM and two averages of the weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from phrasematch.model.batches import Batch

Weights = Mapping[str, torch.Tensor]


class Adversary:
    """Watches a step's clean pass, then makes a second pass over the same batches harder."""

    start = 0.0
    """Share of the training that passes before it joins in."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        yield

    @contextmanager
    def attacking(self) -> Iterator[None]:
        yield


class Tutor:
    """Changes a network, or adds to its loss, for as long as it trains."""

    @contextmanager
    def attached(self) -> Iterator[None]:
        """From before the optimiser is built until the training ends."""
        yield

    def begin_step(self, progress: float) -> None:
        pass

    def loss(self, batch: Batch[torch.Tensor]) -> torch.Tensor | float:
        """Asked after the network's pass over the batch. A sum over its rows, as the losses are."""
        return 0.0


class AWP(Adversary):
    """Moves each matrix uphill by `size` times its own norm."""

    def __init__(self, weights: Weights, size: float, start: float) -> None:
        self.matrices = [weight for weight in weights.values() if weight.ndim > 1]
        self.size, self.start = size, start

    @contextmanager
    def attacking(self) -> Iterator[None]:
        with torch.no_grad():
            moved = {
                str(index): weight + self.size * weight.norm() * _direction(weight.grad)
                for index, weight in enumerate(self.matrices)
                if weight.grad is not None
            }
        with substituted({index: self.matrices[int(index)] for index in moved}, moved):
            yield


class FGM(Adversary):
    """Moves each sequence's embeddings uphill by a norm of `size`.

    It acts on the embedded sequence and not on the table, so it works with frozen embeddings.
    """

    def __init__(self, inputs: nn.Module, size: float) -> None:
        self.inputs, self.size = inputs, size
        self.probes: list[torch.Tensor] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        def probe(_: nn.Module, __: object, embedded: torch.Tensor) -> torch.Tensor:
            self.probes.append(torch.zeros_like(embedded, requires_grad=True))
            return embedded + self.probes[-1]

        self.probes = []
        with self.inputs.register_forward_hook(probe):
            yield

    @contextmanager
    def attacking(self) -> Iterator[None]:
        def push(_: nn.Module, __: object, embedded: torch.Tensor) -> torch.Tensor:
            gradient = self.probes.pop(0).grad
            assert gradient is not None
            return embedded + self.size * _direction(gradient, dim=(1, 2))

        with self.inputs.register_forward_hook(push):
            yield


class Average:
    """A mean of the weights over some steps, which becomes the model."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.average = {name: weight.detach().clone() for name, weight in weights.items()}

    def share(self, step: int, steps: int) -> float:
        """That of the weights after this step."""
        raise NotImplementedError

    @torch.no_grad()
    def update(self, step: int, steps: int) -> None:
        if share := self.share(step, steps):
            for name, weight in self.weights.items():
                self.average[name].lerp_(weight, share)


class EMA(Average):
    """A moving average. Its decay warms up, so the start is soon forgotten."""

    def __init__(self, weights: Weights, decay: float) -> None:
        super().__init__(weights)
        self.decay = decay

    def share(self, step: int, steps: int) -> float:
        return 1 - min(self.decay, (1 + step) / (10 + step))


class EpochAverage(Average):
    """The plain mean of the last `count` of `epochs` evenly spaced checkpoints."""

    def __init__(self, weights: Weights, count: int, epochs: int) -> None:
        super().__init__(weights)
        self.count, self.epochs = count, epochs

    def share(self, step: int, steps: int) -> float:
        ends = [steps * (self.epochs - back) // self.epochs for back in range(self.count)][::-1]
        if step < ends[0]:
            return 1
        return 1 / (1 + ends.index(step + 1)) if step + 1 in ends else 0


@contextmanager
def adopted(network: nn.Module, name: str, module: nn.Module) -> Iterator[None]:
    """As part of the network for a while, a module is optimised and checkpointed with it."""
    network.add_module(name, module)
    try:
        yield
    finally:
        delattr(network, name)


@contextmanager
def substituted(weights: Weights, values: Weights) -> Iterator[None]:
    """Give the weights other values for a while. They come back bit for bit."""
    originals = {name: weights[name].data for name in values}
    try:
        for name, value in values.items():
            weights[name].data = value
        yield
    finally:
        for name, original in originals.items():
            weights[name].data = original


def _direction(gradient: torch.Tensor, dim: tuple[int, ...] | None = None) -> torch.Tensor:
    """Unit length, whatever the loss scale. A zero or overflowed gradient moves nothing."""
    norm = torch.linalg.vector_norm(gradient, dim=dim, keepdim=True)
    return torch.nan_to_num(gradient / norm, nan=0.0, posinf=0.0, neginf=0.0)
