"""Pretraining as an objective for the trainer: batches of passages, under new masks each time."""

import random
from statistics import fmean

import numpy as np
import torch

from phrasematch.config import Config
from phrasematch.data.text import digest
from phrasematch.features.batches import by_token_budget
from phrasematch.model.network import to_device
from phrasematch.runtime.hardware import Hardware
from phrasematch.training.objective import Objective
from phrasematch.training.pretraining.passages import Passage, drawn_mask
from phrasematch.training.pretraining.tasks import Task, Text


class SelfSupervision(Objective[Passage, Text]):
    def __init__(
        self,
        task: Task,
        passages: list[Passage],
        config: Config,
        hardware: Hardware,
        padding: int,
        mask_share: float,
    ) -> None:
        self.task, self.config, self.hardware = task.to(hardware.device), config, hardware
        self.padding, self.mask_share = padding, mask_share
        self.weights = dict(task.named_parameters())
        self.epochs = [self._batches(passages, epoch) for epoch in range(config.epochs)]

    def seed(self, *occasion: object) -> int:
        return int(digest(self.config.seed, *occasion), 16)

    def peak_rate(self, name: str) -> float:
        is_new = self.weights[name] in self.task.new
        return self.config.head_learning_rate if is_new else self.config.learning_rate

    def begin_step(self, progress: float) -> None:
        self.task.train()

    def collate(self, batch: list[Passage]) -> Text:
        chance = random.Random(torch.initial_seed())
        ids, mask, chosen = np.zeros((3, len(batch), batch[0].length), dtype=np.int64)
        ids[:] = self.padding
        for row, passage in enumerate(batch):
            ids[row, : passage.length], mask[row, : passage.length] = passage.ids, 1
            chosen[row, : passage.length] = drawn_mask(passage, self.mask_share, chance)
        parts = ids, mask, np.flatnonzero(chosen)
        return Text(*(to_device(part, self.hardware.device) for part in parts))

    def loss(self, batch: Text) -> torch.Tensor:
        loss: torch.Tensor = self.task(batch)[0]
        return loss

    def held_out_loss(self, passages: list[Passage]) -> float:
        """The backbone's own, under the same masks each time."""
        self.task.eval()
        batches, losses = self._batches(passages, "held out"), []
        with torch.no_grad(), self.hardware.autocast():
            for at, batch in enumerate(batches):
                torch.manual_seed(self.seed("held out", at))
                losses.append(float(self.task(self.collate(batch))[1]))
        return fmean(losses, [sum(passage.length for passage in batch) for batch in batches])

    def _batches(self, passages: list[Passage], occasion: object) -> list[list[Passage]]:
        chance = random.Random(digest(self.config.seed, occasion))
        shuffled = chance.sample(passages, len(passages))
        batches = by_token_budget(shuffled, self.config.batch_tokens)
        return chance.sample(batches, len(batches))
