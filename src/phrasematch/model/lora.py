"""A trained backbone, stored as its low-rank difference from a pinned model on the hub."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import PreTrainedModel

from phrasematch.model.backbones import load_pretrained
from phrasematch.model.hub import pinned_folder

FILE = "lora.safetensors"


def save_difference(trained: torch.nn.Module, base: dict[str, str], rank: int, file: Path) -> None:
    """`base` has the hub's `name` and `revision`. Exact if LoRA of this rank did the training."""
    original = load_pretrained(pinned_folder(**base))[0].state_dict()
    factors = {}
    for name, weight in trained.state_dict().items():
        if not torch.equal(weight, original[name]):
            left, values, right = torch.svd_lowrank(weight - original[name], 2 * rank)
            root = values[:rank].sqrt()  # both factors then lie well within float16
            factors[f"{name}.up"] = (left[:, :rank] * root).half().contiguous()
            factors[f"{name}.down"] = (right[:, :rank] * root).T.half().contiguous()
    save_file(factors, file)


def merged(base: dict[str, str], file: Path, **changes: Any) -> tuple[PreTrainedModel, Tokenizer]:
    backbone, tokenizer, _ = load_pretrained(pinned_folder(**base), **changes)
    factors = load_file(file)
    with torch.no_grad():
        for name, weight in backbone.named_parameters():
            if f"{name}.up" in factors:
                weight.addmm_(factors[f"{name}.up"].float(), factors[f"{name}.down"].float())
    return backbone, tokenizer
