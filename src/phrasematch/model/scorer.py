"""A network together with all that it needs to turn groups of text into scores."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from phrasematch.config import Config
from phrasematch.data.groups import Grouping
from phrasematch.errors import PhraseMatchError, TrainingFailedError
from phrasematch.features.batches import NO_PAIR, by_token_budget, pack
from phrasematch.features.layouts import Layout
from phrasematch.features.tokens import Arrangement, GroupTokenizer, TokenizedGroup
from phrasematch.model import layers
from phrasematch.model.backbones import dropouts, load_pretrained, longest_sequence
from phrasematch.model.hub import untrained_backbone
from phrasematch.model.network import Network, Parts, collate
from phrasematch.model.predictions import Predictions
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware
from phrasematch.runtime.turns import pause

# A CPU is fastest while the activations fit its cache; a GPU needs more work to fill it.
SCORING_TOKENS = {"cpu": 768, "mps": 4096, "cuda": 8192}
# Short sequences share rows of this length. A longer row would spend its attention on the walls.
SCORING_ROW = 64


@dataclass(frozen=True)
class Scorer:
    network: Network
    tokenizer: GroupTokenizer
    layout: Layout
    precision: str = "fp32"
    """That of `predict`."""

    @classmethod
    def pretrained(cls, config: Config, revision: str | None = None) -> "Scorer":
        """The backbone under a new head. Seed torch first."""
        folder = untrained_backbone(config.backbone, revision)
        backbone, backend, specials = load_pretrained(folder, **dropouts(config))
        _drop_unread_layers(backbone, config)
        length = longest_sequence(backbone, config.max_length)
        network = Network(backbone, Parts(**config.model_dump(include=set(Parts._fields))))
        tokenizer = GroupTokenizer(
            backend, specials, length, config.section_tokens, network.arrangement, config.template
        )
        layout = Layout(config.layout, length, config.max_targets, config.row_length)
        return cls(network, tokenizer, layout)

    def arrange(self, wanted: Arrangement) -> None:
        """For a model that is about to be trained further."""
        self.network.parts = self.network.parts._replace(**wanted._asdict())
        self.network.check_parts()
        self.tokenizer.arrangement = self.network.arrangement

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.network.word_embeddings.weight.device, self.precision)

    def predict(
        self, grouping: Grouping, orders: int = 1, independent: bool = False
    ) -> Predictions:
        groups = self.tokenizer(grouping.groups)
        totals = self.totals(groups, self.hardware, orders, independent)
        ratings = dict(zip(self.network.rating_names, totals[2:] / totals[1], strict=True))
        return Predictions(means(totals, self.hardware), ratings).take(grouping.pair_of_row)

    def score(
        self,
        groups: list[TokenizedGroup],
        hardware: Hardware,
        orders: int,
        independent: bool = False,
    ) -> NDArray[np.float64]:
        """One score in [0, 1] for each distinct pair of a whole grouping."""
        return means(self.totals(groups, hardware, orders, independent), hardware)

    def totals(
        self,
        groups: list[TokenizedGroup],
        hardware: Hardware,
        orders: int,
        independent: bool = False,
        part: slice = slice(None),
    ) -> NDArray[np.float64]:
        """Each pair's sum of scores, their number, and then its sum for each rating."""
        network, device = self.network, hardware.device
        if network.training:  # or each call would walk through all its modules
            network.eval()
        sequences = self.layout.for_scoring(groups, orders, independent)
        sequences.sort(key=lambda sequence: -sequence.length)
        rows = pack(sequences, SCORING_ROW if network.shares_rows else 0)
        padded = not network.family.leaks_padding
        outputs = []  # left on the device, which then works while the next batch is made
        with memory_advice(), torch.no_grad(), hardware.autocast():
            for batched in by_token_budget(rows, SCORING_TOKENS[device.type], padded)[part]:
                pause()
                batch = collate(batched, self.tokenizer.specials.padding, device)
                output = network(batch)
                scores = output.logits[-1, ..., None].sigmoid()
                values = [scores, torch.ones_like(scores)]
                if network.ratings:
                    values.append(network.ratings(output.features).float().softmax(dim=2))
                outputs.append((batch.pairs, torch.cat(values, dim=2)))
        count = sum(len(group.targets) for group in groups)
        totals = np.zeros((2 + len(network.rating_names), count))
        for pairs, results in outputs:
            real = pairs != NO_PAIR
            np.add.at(totals.T, pairs[real], results.cpu().numpy()[real])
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
    if not np.isfinite(totals[0]).all():
        raise TrainingFailedError(
            "diverged",
            f"the model gives scores that are not numbers in {hardware.precision}. Use "
            "--precision fp32; if that fails too, train again with a lower --learning-rate.",
        )
    return np.asarray(totals[0] / totals[1], dtype=np.float64)
