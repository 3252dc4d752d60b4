"""AdamW with a rate that falls from the top layer to the embeddings."""

from typing import Any

import torch

from phrasematch.config import Config
from phrasematch.model.layers import levels
from phrasematch.model.network import Network


def parameter_groups(network: Network, config: Config) -> list[dict[str, Any]]:
    top = len(network.layers)
    known = {f"backbone.{n}": at for n, at in levels(network.backbone, network.family).items()}
    groups: dict[tuple[int | None, bool, bool], dict[str, Any]] = {}
    for name, parameter in network.trainable().items():
        level, decays = known.get(name), parameter.ndim > 1
        is_new = level is None or ".lora_" in name
        rate = config.head_learning_rate if is_new else config.learning_rate
        rate *= 1 if level is None else config.layer_decay ** (top - level)
        settings = {"lr": rate, "peak": rate, "weight_decay": config.weight_decay * decays}
        group = groups.setdefault((level, is_new, decays), {"params": [], **settings})
        group["params"].append(parameter)
    return list(groups.values())


def build_optimiser(network: Network, config: Config) -> torch.optim.AdamW:
    # The epsilon with which these backbones were pretrained.
    return torch.optim.AdamW(parameter_groups(network, config), eps=1e-6, fused=True)
