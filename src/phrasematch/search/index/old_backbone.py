"""The backbone of an index of formats 1 to 3, as the first module of a sentence transformer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from phrasematch.model.backbones import longest_sequence
from phrasematch.model.embedder import Embedder
from phrasematch.model.layers import family_of
from phrasematch.search.index.torch_retriever import MOST_TOKENS


class OldBackbone(nn.Module):
    def __init__(self, folder: Path, specials: Mapping[str, int], own_template: bool) -> None:
        super().__init__()
        self.embedder = Embedder.load(folder, specials)
        self.backbone: Any = self.embedder.backbone  # as a submodule, it moves to the device
        self.width = self.backbone.config.hidden_size
        self.longest = longest_sequence(self.backbone, MOST_TOKENS)
        self.skips_decoder = own_template and family_of(self.backbone).kind == "encoder-decoder"

    def forward(self, features: dict[str, Any]) -> dict[str, Any]:
        ids = features["input_ids"]
        if self.skips_decoder:
            states = self.backbone.encoder(input_ids=ids)[0].float()
        else:
            states = self.embedder.states(ids)
        return {**features, "token_embeddings": states}
