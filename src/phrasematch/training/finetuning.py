"""Fine-tuning as an objective: which rows each batch holds, and what the network pays for them."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from phrasematch.config import Config
from phrasematch.features.batches import NO_PAIR, Batch, Row, Shape, by_token_budget, pack
from phrasematch.features.layouts import Sequence
from phrasematch.model.encoder import Block, Route, run_block
from phrasematch.model.layers import levels
from phrasematch.model.network import collate, to_device
from phrasematch.model.scorer import Scorer
from phrasematch.runtime.distributed import SINGLE_PROCESS, World
from phrasematch.runtime.hardware import Hardware
from phrasematch.training.compiling import CompiledBlock, can_compile
from phrasematch.training.losses import LOSSES, PairLoss, summed
from phrasematch.training.objective import Objective, seed_for
from phrasematch.training.split import Split
from phrasematch.training.tasks import further_tasks
from phrasematch.training.techniques import fgm


@dataclass(frozen=True)
class Guidance:
    """What a teacher adds to a student's training, beside its labels."""

    tasks: Mapping[str, nn.Module] = field(default_factory=dict)
    """As `further_tasks` gives them."""
    replaced: Callable[[float], Mapping[int, list[Block]]] | None = None
    """From the progress to the blocks that stand in for some of the student's layers."""
    shares_rows: bool = True
    """False if the teacher reads the student's batches, and needs each sequence in its own row."""


NO_GUIDANCE = Guidance()


class Labelled(NamedTuple):
    batch: Batch[torch.Tensor]
    pairs: torch.Tensor
    shares: torch.Tensor
    """Each slot's weight in the loss."""
    nudge: torch.Tensor | None
    """FGM's change to the embeddings. In the clean pass it is zero, and gathers their gradient."""


class FineTuning(Objective[Row, Labelled]):
    def __init__(
        self,
        scorer: Scorer,
        split: Split,
        config: Config,
        hardware: Hardware,
        world: World = SINGLE_PROCESS,
        guidance: Guidance = NO_GUIDANCE,
        own_loss: PairLoss | None = None,
    ) -> None:
        self.scorer, self.fold, self.config, self.world = scorer, split.fold, config, world
        self.of_pairs = summed(own_loss) if own_loss else LOSSES[config.loss]
        self.device, self.guidance = hardware.device, guidance
        self.network = network = scorer.network.to(self.device)
        self.labels, self.shares = split.labels.to(self.device), split.weights.numpy()
        self.tasks = nn.ModuleDict({**guidance.tasks, **further_tasks(scorer, split, config)})
        self.weights = {
            **network.trainable(),
            **dict(self.tasks.to(self.device).named_parameters()),
        }
        world.align([*network.parameters(), *self.tasks.parameters()])
        self.levels = {
            f"backbone.{name}": at for name, at in levels(network.backbone, network.family).items()
        }
        self.blocks = network.blocks

        self.shape: Shape | None = None
        chances = [random.Random(self.seed("epoch", at)) for at in range(config.epochs)]
        epochs = [scorer.layout.for_training(split.groups, config.small_groups, c) for c in chances]
        for sequences, chance in zip(epochs, chances, strict=True):
            chance.shuffle(sequences)
        if config.row_length and network.shares_rows and guidance.shares_rows:
            self.epochs = self._in_one_shape(epochs, chances)
        else:
            self.epochs = [by_token_budget(pack(each, 0), config.batch_tokens) for each in epochs]
            for batches, chance in zip(self.epochs, chances, strict=True):
                chance.shuffle(batches)

        self.run: Callable[..., torch.Tensor] = run_block
        if config.compile and can_compile(self.shape):
            self.run = CompiledBlock()
        varies = config.layer_drop or config.unfreeze or config.gradient_checkpointing or config.fgm
        alone = guidance is NO_GUIDANCE and not own_loss and world.size == 1
        self.static = bool(self.shape and alone and not varies)

    def _in_one_shape(
        self, epochs: list[list[Sequence]], chances: list[random.Random]
    ) -> list[list[list[Row]]]:
        tokens, length = self.config.batch_tokens, self.config.row_length
        longest = max(sequence.length for sequences in epochs for sequence in sequences)
        if longest > (length := min(length, tokens)):  # fewer rows, which still fill the batch
            length = max(longest, tokens // max(tokens // longest, 1))
        count, packed = max(tokens // length, 1), [pack(each, length) for each in epochs]
        for rows, chance in zip(packed, chances, strict=True):
            chance.shuffle(rows)  # the last ones are the emptiest
        every = Shape.holding([row for rows in packed for row in rows])
        self.shape = every._replace(rows=count, length=length)
        self.pairs_per_token = self.size(packed[0]) / sum(row.length for row in packed[0])
        return [[rows[at : at + count] for at in range(0, len(rows), count)] for rows in packed]

    def seed(self, *occasion: object) -> int:
        return seed_for(self.config, self.fold, *occasion)

    def peak_rate(self, name: str) -> float:
        """It falls from the top layer to the embeddings."""
        config, level = self.config, self.levels.get(name)
        if level is None:
            return config.head_learning_rate
        rate = config.head_learning_rate if ".lora_" in name else config.learning_rate
        return rate * config.layer_decay ** (len(self.blocks) - level)

    def begin_step(self, progress: float) -> None:
        if not self.network.training:
            self.network.train()
        if self.config.unfreeze:  # ULMFiT's: the layers join at even intervals, the top one first
            top = len(self.blocks)
            for name in self.weights.keys() & self.levels.keys():
                start = self.config.unfreeze * (top - self.levels[name]) / top
                self.weights[name].requires_grad_(progress >= start)
        replaced = self.guidance.replaced(progress) if self.guidance.replaced else {}
        blocks = [replaced.get(at, [own]) for at, own in enumerate(self.blocks)]
        if chance := self.config.layer_drop:  # drawn by the host, which so knows what to launch
            draws = random.Random(torch.initial_seed())
            blocks = [each if draws.random() >= chance else [] for each in blocks]
        self.route = Route(blocks, self.config.gradient_checkpointing, self.run)

    def size(self, batch: list[Row]) -> int:
        return sum(row.scored for row in batch)

    def collate(self, batch: list[Row]) -> Labelled:
        shape = self.shape
        if shape and self.config.accumulation % self.world.size:  # processes then split batches
            part = -(-shape.rows // self.world.size)
            shape = shape._replace(rows=part) if len(batch) <= part else shape
        tensors = collate(batch, self.scorer.tokenizer.specials.padding, self.device, shape)
        nudge = None
        if self.config.fgm:
            size = *tensors.inputs.ids.shape, self.network.word_embeddings.embedding_dim
            nudge = torch.zeros(size, device=self.device, requires_grad=True)
        shares = self.shares[tensors.pairs] * (tensors.pairs != NO_PAIR)
        # A sequence counts by its tokens, as it does in batches of like length. The few pairs that
        # come alone, and that teach `--independent`, would otherwise drown among the groups.
        for at, row in enumerate(batch if self.shape else []):
            shares[at, : row.scored] *= [
                self.pairs_per_token * sequence.length / sequence.scored
                for sequence in row.sequences
                for _ in range(sequence.scored)
            ]
        pairs = to_device(tensors.pairs, self.device)
        return Labelled(tensors, pairs, to_device(shares, self.device), nudge)

    def tensors(self, batch: Labelled) -> list[torch.Tensor]:
        return [*batch.batch.inputs, batch.pairs, batch.shares]

    def attacked(self, batch: Labelled) -> Labelled:
        assert batch.nudge is not None and batch.nudge.grad is not None
        return batch._replace(nudge=fgm(batch.nudge.grad, batch.batch.inputs.mask, self.config.fgm))

    def loss(self, batch: Labelled) -> torch.Tensor:
        config, pairs = self.config, batch.pairs
        output = self.network(batch.batch, self.route, batch.nudge)
        labels = self.labels[pairs]
        labels = labels + config.label_smoothing * (0.5 - labels)
        with torch.autocast(self.device.type, enabled=False):
            passes = [self.of_pairs(each, labels, batch.shares) for each in output.logits]
        loss = torch.stack(passes).mean()
        task: Any
        for task in self.tasks.values():
            loss = loss + task.loss(batch.batch, pairs, output, self.route)
        return loss
