"""The two ways in which a teacher's layers guide a student's."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from phrasematch.features.batches import NO_PAIR, Batch
from phrasematch.model.encoder import Block, Route
from phrasematch.model.network import Network, Output
from phrasematch.model.scorer import Scorer

# Theseus: the chance that a student's layer runs rises from the first to 1, over the second's
# share of the steps. From then on the student trains whole.
FIRST_CHANCE, HANDOVER = 0.3, 0.5


def even_runs(depth: int, count: int) -> list[range]:
    """`depth` layers in `count` even runs."""
    return [range(*ends) for ends in pairwise(depth * at // count for at in range(count + 1))]


class HiddenStates(nn.ModuleList):
    """TinyBERT's loss: each layer's output, projected, against that of its run of the teacher's."""

    def __init__(self, student: Network, teacher: Scorer, share: float) -> None:
        own, other = (network.backbone.config.hidden_size for network in (student, teacher.network))
        super().__init__(
            nn.Identity() if own == other else nn.Linear(own, other) for _ in student.layers
        )
        self.teacher, self.share = teacher, share
        self.ends = [run[-1] for run in even_runs(len(teacher.network.layers), len(self))]

    def loss(self, batch: Batch[Tensor], pairs: Tensor, output: Output, _: Route) -> Tensor:
        with torch.no_grad():
            taught = self.teacher.network(batch).layers
        errors = [
            (project(states).float() - taught[end].float()).square().mean(dim=2)
            for project, states, end in zip(self, output.layers, self.ends, strict=True)
        ]
        real = batch.inputs.mask > 0
        mean = (torch.stack(errors).mean(dim=0) * real).sum() / real.sum()
        return self.share * (pairs != NO_PAIR).sum() * mean


class Theseus:
    """BERT-of-Theseus: in each step, some student layers give way to the teacher's."""

    def __init__(self, student: Network, teacher: Network) -> None:
        runs = even_runs(len(teacher.layers), len(student.layers))
        self.runs = [[teacher.blocks[at] for at in run] for run in runs]

    def __call__(self, progress: float) -> dict[int, list[Block]]:
        chance = FIRST_CHANCE + (1 - FIRST_CHANCE) * progress / HANDOVER
        draws = torch.rand(len(self.runs)).tolist()
        return {at: run for at, run in enumerate(self.runs) if draws[at] >= chance}
