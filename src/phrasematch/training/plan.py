"""Which sequences each optimiser step sees. It depends on the data and the settings alone."""

import random
from dataclasses import dataclass

from phrasematch.config import Config
from phrasematch.data.text import digest
from phrasematch.model.batches import by_token_budget
from phrasematch.model.layouts import Layout, Sequence
from phrasematch.model.tokens import TokenisedGroup
from phrasematch.store.runs import Fold

Step = list[list[Sequence]]
"""The batches whose gradients are added up."""


@dataclass(frozen=True)
class Plan:
    groups: list[TokenisedGroup]
    layout: Layout
    config: Config
    fold: Fold

    def seed(self, *occasion: object) -> int:
        return seed_for(self.config, self.fold, *occasion)

    def epoch(self, epoch: int) -> list[Step]:
        chance = random.Random(self.seed("epoch", epoch))
        sequences = self.layout.for_training(self.groups, self.config.small_groups, chance)
        chance.shuffle(sequences)  # or sequences of equal length would always meet the same ones
        batches = by_token_budget(sequences, self.config.batch_tokens)
        chance.shuffle(batches)
        size = self.config.accumulation
        return [batches[at : at + size] for at in range(0, len(batches), size)]


def seed_for(config: Config, fold: Fold, *occasion: object) -> int:
    return int(digest(config.seed, fold, *occasion), 16)
