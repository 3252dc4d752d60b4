"""The two ways in which a teacher's layers guide a student's."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from phrasematch.model.batches import Batch
from phrasematch.model.layers import states_of
from phrasematch.model.network import Network
from phrasematch.training.techniques import Tutor, adopted

# Theseus: the chance that a student's layer runs rises from the first to 1, over the second's
# share of the steps. From then on the student trains whole.
FIRST_CHANCE, HANDOVER = 0.3, 0.5


def blocks(depth: int, count: int) -> list[range]:
    """`depth` layers in `count` even runs."""
    return [range(*ends) for ends in pairwise(depth * at // count for at in range(count + 1))]


class HiddenStates(Tutor):
    """TinyBERT's loss: each layer's output, projected, against that of its block of the teacher."""

    def __init__(self, student: Network, teacher: Network, weight: float) -> None:
        self.student, self.teacher, self.weight = student, teacher, weight
        widths = [network.backbone.config.hidden_size for network in (student, teacher)]
        self.projections = nn.ModuleList(
            nn.Identity() if widths[0] == widths[1] else nn.Linear(*widths) for _ in student.layers
        )
        ends = [block[-1] for block in blocks(len(teacher.layers), len(student.layers))]
        self.watched = [*student.layers, *(teacher.layers[end] for end in ends)]
        self.states: dict[nn.Module, torch.Tensor] = {}

    @contextmanager
    def attached(self) -> Iterator[None]:
        def keep(layer: nn.Module, _: object, output: Any) -> None:
            self.states[layer] = states_of(output)

        with ExitStack() as stack:
            for layer in self.watched:
                stack.enter_context(layer.register_forward_hook(keep))
            stack.enter_context(adopted(self.student, "projections", self.projections))
            yield

    def loss(self, batch: Batch[torch.Tensor]) -> torch.Tensor:
        count, real = len(self.projections), batch.inputs.mask.bool()
        own = [self.states[layer] for layer in self.watched[:count]]
        with torch.no_grad():
            self.teacher(batch)
        losses = [
            functional.mse_loss(project(states[real]).float(), self.states[layer][real].float())
            for project, states, layer in zip(
                self.projections, own, self.watched[count:], strict=True
            )
        ]
        return self.weight * len(batch.pairs) * torch.stack(losses).mean()


class Theseus(Tutor):
    """BERT-of-Theseus: in each step, some student layers give way to the teacher's blocks."""

    def __init__(self, student: Network, teacher: Network) -> None:
        self.student = student
        self.blocks = [
            [teacher.layers[at] for at in block]
            for block in blocks(len(teacher.layers), len(student.layers))
        ]
        self.own = [True] * len(self.blocks)

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for at, layer in enumerate(self.student.layers):
                stack.callback(setattr, layer, "forward", layer.forward)
                layer.forward = partial(self._either, at, layer.forward)
            yield

    def begin_step(self, progress: float) -> None:
        chance = FIRST_CHANCE + (1 - FIRST_CHANCE) * progress / HANDOVER
        self.own = (torch.rand(len(self.blocks)) < chance).tolist()

    def _either(
        self, at: int, own: Callable[..., Any], states: Any, *rest: Any, **named: Any
    ) -> Any:
        if self.own[at] or not self.student.training:
            return own(states, *rest, **named)
        for layer in self.blocks[at]:
            output = layer(states, *rest, **named)
            states = states_of(output)
        return output
