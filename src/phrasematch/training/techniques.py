"""AWP, FGM and two averages of the weights."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch

from phrasematch.config import Config

Weights = Mapping[str, torch.Tensor]


@contextmanager
def awp(weights: Iterable[torch.Tensor], size: float) -> Iterator[None]:
    """For a while, each matrix is moved uphill by `size` times its own norm."""
    # In place, since a CUDA graph knows the weights by their addresses.
    matrices, gradients = [], []
    for weight in weights:
        if weight.ndim > 1 and weight.grad is not None:
            matrices.append(weight.detach())
            gradients.append(weight.grad)
    originals = torch._foreach_mul(matrices, 1)
    norms = torch.stack(torch._foreach_norm(matrices))
    slopes = torch.stack(torch._foreach_norm(gradients))
    factors = _finite(size * norms / slopes).unbind()
    torch._foreach_addcmul_(matrices, gradients, factors)
    try:
        yield
    finally:
        torch._foreach_copy_(matrices, originals)


def fgm(gradient: torch.Tensor, sequences: torch.Tensor, size: float) -> torch.Tensor:
    """What moves each sequence's embeddings uphill by a norm of `size`.

    It acts on the embedded sequence and not on the table, so it works with frozen embeddings.
    """
    together = (sequences[:, :, None] == sequences[:, None, :]).float()
    norms = (together @ gradient.square().sum(dim=2, keepdim=True)).sqrt()
    return size * _finite(gradient / norms)


class Average:
    """A mean of the weights over some steps, which becomes the model."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.values = {name: weight.detach().clone() for name, weight in weights.items()}

    def share(self, step: int, steps: int) -> float:
        """That of the weights after this step."""
        raise NotImplementedError

    @torch.no_grad()
    def update(self, step: int, steps: int) -> None:
        if share := self.share(step, steps):
            torch._foreach_lerp_(list(self.values.values()), list(self.weights.values()), share)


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


def average_for(weights: Weights, config: Config) -> Average | None:
    if config.average_epochs > 1:
        return EpochAverage(weights, config.average_epochs, config.epochs)
    return EMA(weights, config.ema) if config.ema else None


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


def _finite(values: torch.Tensor) -> torch.Tensor:
    """A zero or overflowed gradient moves nothing."""
    return values.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
