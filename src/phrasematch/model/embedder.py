"""A frozen backbone, which gives each phrase one vector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch.nn import functional
from transformers import PreTrainedModel

from phrasematch.features.tokens import Specials
from phrasematch.model import folders
from phrasematch.model.adapter import encode
from phrasematch.model.backbones import load_backbone, longest_sequence
from phrasematch.model.layers import family_of
from phrasematch.model.scorer import SCORING_TOKENS
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware

MOST_TOKENS = 64


@dataclass(frozen=True)
class Embedder:
    backbone: PreTrainedModel
    tokenizer: Tokenizer
    specials: Specials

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
        number = {phrase: at for at, phrase in enumerate(sorted(set(phrases)))}
        found = self.tokenizer.encode_batch(
            [f" {text}" for text in number], add_special_tokens=False
        )
        room = longest_sequence(self.backbone, MOST_TOKENS) - 2
        ids = [[self.specials.start, *one.ids[:room], self.specials.separator] for one in found]

        family, device = family_of(self.backbone), hardware.device
        backbone = torch.nn.Module.to(self.backbone, device).eval()
        vectors = np.empty((len(ids), self.backbone.config.hidden_size), dtype=np.float32)
        # Phrases of one length go together, so there is no padding.
        lengths = [len(own) for own in ids]
        ordered = sorted(range(len(ids)), key=lengths.__getitem__)
        with memory_advice(), torch.no_grad():
            for length, alike in groupby(ordered, lengths.__getitem__):
                for rows in torch.tensor(list(alike)).split(SCORING_TOKENS[device.type] // length):
                    tokens = torch.tensor([ids[row] for row in rows], device=device)
                    embedded = self.backbone.get_input_embeddings()(tokens)
                    real, segments = torch.ones_like(tokens), torch.zeros_like(tokens)
                    states = encode(backbone, family, embedded, real, segments)
                    vectors[rows.numpy()] = (
                        functional.normalize(states.float().mean(dim=1)).cpu().numpy()
                    )
        return vectors[[number[phrase] for phrase in phrases]]
