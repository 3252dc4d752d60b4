"""Opens the retriever of an index of formats 1 to 3.

Its folder has a backbone as a fold stores one, and its record says how states become a vector.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from phrasematch.model.folders import read_tokenizer
from phrasematch.runtime.extras import extra
from phrasematch.search.index.passages import TextEncoder, TextSettings
from phrasematch.search.index.retriever import WEIGHTS, Retriever, fits_graph

if TYPE_CHECKING:
    from phrasematch.runtime.hardware import Hardware


@dataclass(frozen=True)
class OldRecord:
    """The defaults are what format 1 did."""

    specials: dict[str, int]
    own_template: bool = False
    """Whether the tokenizer adds the special tokens."""
    max_seq_length: int = 256
    query_prompt: str = " "
    document_prompt: str = " "
    include_prompt: bool = True
    poolings: list[str] = field(default_factory=lambda: ["mean"])
    layers: list[str] = field(default_factory=list)
    """After the pooling: "Linear", whose weights are named for its place, or an activation."""
    truncate_dim: int | None = None

    def fits_graph(self, folder: Path) -> bool:
        is_mean = self.poolings == ["mean"] and self.include_prompt
        is_plain = set(self.layers) <= {"Normalize"} and not self.truncate_dim
        return is_mean and is_plain and fits_graph(folder)

    def in_graph(self, folder: Path, threads: int) -> TextEncoder:
        weights = {}
        for name, weight in load_file(folder / WEIGHTS).items():  # transformers' first names
            weights[name.replace(".gamma", ".weight").replace(".beta", ".bias")] = weight
        return Retriever(weights, self._tokenizer(folder), self._settings(512), threads)

    def in_torch(self, folder: Path, hardware: "Hardware") -> TextEncoder:
        from safetensors.torch import load_file as load_tensors
        from torch import nn

        from phrasematch.search.index.old_backbone import OldBackbone
        from phrasematch.search.index.torch_retriever import TorchRetriever

        modules = extra("sentence_transformers").sentence_transformer.modules
        backbone = OldBackbone(folder, self.specials, self.own_template)
        steps = [backbone, modules.Pooling(backbone.width, self.poolings, self.include_prompt)]
        dense = load_tensors(folder / "dense.safetensors") if "Linear" in self.layers else {}
        for position, layer in enumerate(self.layers):
            if layer == "Normalize":
                steps.append(modules.Normalize())
            elif layer == "Linear":  # which its activation always follows
                weight, bias = dense[f"{position}.weight"], dense.get(f"{position}.bias")
                activation = getattr(nn, self.layers[position + 1])()
                outputs, inputs = weight.shape
                has_bias = bias is not None
                steps.append(modules.Dense(inputs, outputs, has_bias, activation, weight, bias))
        settings, tokenizer = self._settings(backbone.longest), self._tokenizer(folder)
        model = nn.Sequential(*steps)
        return TorchRetriever(model, tokenizer, settings, hardware, self.truncate_dim)

    def _settings(self, longest: int) -> TextSettings:
        length = min(self.max_seq_length, longest)
        return TextSettings(length, self.query_prompt, self.document_prompt)

    def _tokenizer(self, folder: Path) -> Tokenizer:
        tokenizer = read_tokenizer(folder)
        if not self.own_template:
            specials = [(name, self.specials[name]) for name in ("start", "separator")]
            template = TemplateProcessing(single="start $A separator", special_tokens=specials)
            tokenizer.post_processor, tokenizer.encode_special_tokens = template, True
        return tokenizer
