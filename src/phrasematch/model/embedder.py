"""A frozen backbone, which gives each phrase one vector for the trees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from phrasematch.features.tokens import Specials
from phrasematch.model import folders
from phrasematch.model.adapter import encode
from phrasematch.model.backbones import load_backbone, longest_sequence
from phrasematch.model.layers import family_of
from phrasematch.model.linear import speed_up
from phrasematch.model.scorer import SCORING_TOKENS
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware

# The trees of stored `frozen` members were fitted to vectors of this many tokens.
MOST_TOKENS = 64


@dataclass(frozen=True)
class Embedder:
    backbone: PreTrainedModel
    tokenizer: Tokenizer
    specials: Specials

    def __post_init__(self) -> None:
        speed_up(self.backbone)

    @classmethod
    def load(cls, folder: Path, specials: Mapping[str, int]) -> "Embedder":
        backbone = load_backbone(folder, stored=True)
        return cls(backbone, folders.read_tokenizer(folder), Specials(**specials))

    def save(self, folder: Path) -> None:
        """The caller records `specials`."""
        self.backbone.save_pretrained(folder)
        folders.write_tokenizer(folder, self.tokenizer)

    def __call__(self, phrases: Sequence[str], hardware: Hardware) -> NDArray[np.float32]:
        """The mean state of each phrase when it is read alone, at unit length."""
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True
        number = {phrase: position for position, phrase in enumerate(sorted(set(phrases)))}
        encodings = self.tokenizer.encode_batch(
            [f" {text}" for text in number], add_special_tokens=False
        )
        room = longest_sequence(self.backbone, MOST_TOKENS) - 2
        start, separator = self.specials.start, self.specials.separator
        ids = [[start, *encoding.ids[:room], separator] for encoding in encodings]
        vectors = self._vectors(ids, hardware)
        return vectors[[number[phrase] for phrase in phrases]]

    def states(self, tokens: Tensor) -> Tensor:
        embedded = self.backbone.get_input_embeddings()(tokens)
        real, segments = torch.ones_like(tokens), torch.zeros_like(tokens)
        states: Tensor = encode(self.backbone, family_of(self.backbone), embedded, real, segments)
        return states.float()

    def _vectors(self, ids: list[list[int]], hardware: Hardware) -> NDArray[np.float32]:
        if not ids:
            return np.empty((0, self.backbone.config.hidden_size), dtype=np.float32)
        device, batches = hardware.device, []
        torch.nn.Module.to(self.backbone, device).eval()
        # Sequences of one length go together, so there is no padding.
        lengths = list(map(len, ids))
        ordered = sorted(range(len(ids)), key=lengths.__getitem__)
        with memory_advice(), torch.no_grad():
            for length, alike in groupby(ordered, lengths.__getitem__):
                size = max(1, SCORING_TOKENS[device.type] // length)
                for rows in torch.tensor(list(alike)).split(size):
                    tokens = torch.tensor([ids[row] for row in rows], device=device)
                    means = self.states(tokens).mean(dim=1)
                    batches.append(functional.normalize(means).cpu().numpy())
        return np.concatenate(batches)[np.argsort(ordered)]
