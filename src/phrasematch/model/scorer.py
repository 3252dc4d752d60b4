"""A network together with all that it needs to turn groups of text into scores."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from phrasematch.config import Config
from phrasematch.data.groups import Grouping
from phrasematch.errors import PhraseMatchError, TrainingFailedError
from phrasematch.faults import memory_advice
from phrasematch.hardware import Hardware
from phrasematch.model import layers
from phrasematch.model.backbones import dropouts, load_pretrained, longest_sequence
from phrasematch.model.batches import by_token_budget
from phrasematch.model.hub import untrained_backbone
from phrasematch.model.layouts import Layout
from phrasematch.model.network import Network, Parts, collate
from phrasematch.model.tokens import TokenisedGroup, Tokeniser

# A CPU is fastest while the activations fit its cache; a GPU needs more work to fill it.
SCORING_TOKENS = {"cpu": 768, "mps": 4096, "cuda": 8192}


@dataclass(frozen=True)
class Scorer:
    network: Network
    tokeniser: Tokeniser
    layout: Layout

    @classmethod
    def pretrained(cls, config: Config) -> "Scorer":
        """The backbone under a new head. Seed torch first."""
        folder = untrained_backbone(config.backbone)
        backbone, tokenizer, specials = load_pretrained(folder, **dropouts(config))
        _drop_unread_layers(backbone, config)
        length = longest_sequence(backbone, config.max_length)
        tokeniser = Tokeniser(tokenizer, specials, length, config.section_tokens)
        parts = Parts(*(getattr(config, name) for name in Parts._fields))
        return cls(
            Network(backbone, parts), tokeniser, Layout(config.layout, length, config.max_targets)
        )

    def score_rows(
        self, grouping: Grouping, hardware: Hardware, orders: int, independent: bool = False
    ) -> NDArray[np.float64]:
        scores = self.score(self.tokeniser(grouping.groups), hardware, orders, independent)
        return scores[grouping.pair_of_row]

    def score(
        self,
        groups: list[TokenisedGroup],
        hardware: Hardware,
        orders: int,
        independent: bool = False,
    ) -> NDArray[np.float64]:
        """One score in [0, 1] for each distinct pair of a whole grouping."""
        return means(self.totals(groups, hardware, orders, independent), hardware)

    def totals(
        self,
        groups: list[TokenisedGroup],
        hardware: Hardware,
        orders: int,
        independent: bool = False,
        part: slice = slice(None),
    ) -> NDArray[np.float64]:
        """Each pair's sum of scores, and their number, in a part of the batches."""
        sequences = self.layout.for_scoring(groups, orders, independent)
        totals = np.zeros((2, sum(len(group.targets) for group in groups)))
        self.network.eval()
        with (
            memory_advice(),
            torch.no_grad(),
            hardware.autocast(),
        ):
            for batched in by_token_budget(sequences, SCORING_TOKENS[hardware.device.type])[part]:
                batch = collate(batched, self.tokeniser.specials.padding, hardware.device)
                np.add.at(totals[0], batch.pairs, self.network(batch)[-1].sigmoid().cpu().numpy())
                np.add.at(totals[1], batch.pairs, 1)
        return totals


def _drop_unread_layers(backbone: torch.nn.Module, config: Config) -> None:
    family = layers.family_of(backbone)
    depth = whole = layers.depth_of(backbone, family)
    if config.encoder_only:
        if family.kind != "encoder-decoder":
            raise PhraseMatchError(
                f"{config.backbone} is not an encoder-decoder. Leave out --encoder-only."
            )
        depth = len(layers.lists_of(backbone, family)[0])
    if config.head_layer > depth:
        raise PhraseMatchError(f"there are only {depth} layers. Lower --head-layer.")
    if (kept := config.head_layer or depth) < whole:
        layers.keep(backbone, family, list(range(kept)))


def means(totals: NDArray[np.float64], hardware: Hardware) -> NDArray[np.float64]:
    if not np.isfinite(totals).all():
        raise TrainingFailedError(
            "diverged",
            f"the model gives scores that are not numbers in {hardware.precision}. Use "
            "--precision fp32; if that fails too, train again with a lower --learning-rate.",
        )
    return np.asarray(totals[0] / totals[1], dtype=np.float64)
