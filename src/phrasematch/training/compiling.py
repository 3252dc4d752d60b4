"""Compiles the encoder's layer, once for all layers and all steps of a fold."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import torch

from phrasematch.config import Config
from phrasematch.errors import first_line
from phrasematch.features.batches import Shape
from phrasematch.model.encoder import run_block
from phrasematch.runtime.hardware import Hardware

log = logging.getLogger(__name__)


def can_compile(shape: Shape | None) -> bool:
    if not shape:
        log.warning(
            "--compile needs batches of one shape: BERT, RoBERTa, ELECTRA or DeBERTa v2 or v3, "
            "with a --row-length and no --bilstm. Training goes on without it."
        )
    return bool(shape)


class CompiledBlock:
    """Stands in for `run_block`. If `varies`, passes take different ways through the layers."""

    def __init__(self, config: Config, hardware: Hardware, varies: bool) -> None:
        # A CUDA graph is recorded for each way through the layers, and keeps its memory.
        varies |= bool(config.layer_drop or config.unfreeze or config.gradient_checkpointing)
        self.graphs = hardware.device.type == "cuda" and not varies
        self.owned = False
        torch.compiler.reset()  # or the shapes of earlier folds would count towards torch's limit
        mode = "reduce-overhead" if self.graphs else None
        self.run: Callable[..., torch.Tensor] = torch.compile(
            run_block, fullgraph=True, dynamic=False, mode=mode
        )
        log.info("Compiling the layer, which makes the first step slow.")

    def __call__(self, *given: Any) -> Any:
        try:
            return self.run(*given)
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning(
                "the layer cannot be compiled here (%s), so training goes on without. That needs "
                "a C++ compiler, and on a GPU also Triton; --no-compile skips the attempt.",
                first_line(error),
            )
            self.run, self.graphs = run_block, False
            return self.run(*given)

    def begin_pass(self, weights: Iterable[torch.Tensor]) -> None:
        """A graph's next replay overwrites its gradients, so a step's first ones are moved out."""
        if not self.graphs:
            return
        found = [(weight, weight.grad) for weight in weights if weight.grad is not None]
        if found and not self.owned:
            copies = torch._foreach_mul([gradient for _, gradient in found], 1)
            for (weight, _), copy in zip(found, copies, strict=True):
                weight.grad = copy
        self.owned = bool(found)
        torch.compiler.cudagraph_mark_step_begin()
