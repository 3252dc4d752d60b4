"""Two ways to spend less time between kernels: a compiled layer, and a CUDA graph of a pass."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from phrasematch.errors import first_line
from phrasematch.features.batches import Shape
from phrasematch.model.encoder import run_block

log = logging.getLogger(__name__)

WARM_UP_PASSES = 2


def can_compile(shape: Shape | None) -> bool:
    if not shape:
        log.warning(
            "--compile needs batches of one shape: BERT, RoBERTa, ELECTRA or DeBERTa v2 or v3, "
            "with a --row-length and no --bilstm. Training goes on without it."
        )
    return bool(shape)


class CompiledBlock:
    """Stands in for `run_block`, and is compiled once for all layers and all steps of a fold."""

    def __init__(self) -> None:
        torch.compiler.reset()  # or the shapes of earlier folds would count towards torch's limit
        self.run: Callable[..., Tensor] = torch.compile(run_block, fullgraph=True, dynamic=False)
        log.info("Compiling the layer, which makes the first step slow.")

    def __call__(self, *args: Any) -> Any:
        try:
            return self.run(*args)
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning(
                "the layer cannot be compiled here (%s), so training goes on without. That needs "
                "a C++ compiler, and on a GPU also Triton; --no-compile skips the attempt.",
                first_line(error),
            )
            self.run = run_block
            return self.run(*args)


class GraphedPass:
    """Records a forward and backward pass as a CUDA graph, and replays it on each later batch.

    Batches are so small that a GPU would otherwise wait for Python to launch each kernel.
    """

    def __init__(
        self,
        run: Callable[[Any, Tensor], Tensor],
        tensors_of: Callable[[Any], list[Tensor]],
        weights: list[Tensor],
    ) -> None:
        self.run, self.tensors_of, self.weights = run, tensors_of, weights
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Any, share: Tensor) -> Tensor:
        """Adds to the gradients, as `run` does. The next call overwrites the loss."""
        graph = self.graph or self._record(batch, share)
        adding = self.weights[0].grad is not None
        earlier = torch._foreach_mul(self.gradients, 1) if adding else ()
        for static, tensor in zip(self.inputs, [*self.tensors_of(batch), share], strict=True):
            static.copy_(tensor)
        graph.replay()
        if adding:
            torch._foreach_add_(self.gradients, earlier)
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        return self.loss

    def _record(self, batch: Any, share: Tensor) -> torch.cuda.CUDAGraph:
        batch, share, stream = copy.deepcopy(batch), share.clone(), torch.cuda.Stream()
        self.inputs = [*self.tensors_of(batch), share]
        stream.wait_stream(torch.cuda.current_stream())
        # With random numbers of its own, or a resumed run would differ from an unbroken one.
        with torch.random.fork_rng([share.device]):
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_PASSES):  # libraries set themselves up on first use
                    self.run(batch, share)
                    for weight in self.weights:
                        weight.grad = None
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=stream):
                self.loss = self.run(batch, share)
        self.gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        self.weights = [weight for weight in self.weights if weight.grad is not None]
        for weight in self.weights:
            weight.grad = None
        return self.graph
