"""AdamW with a rate that falls from the top layer to the embeddings."""

from typing import Any

import torch

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.model.network import Network


def depth_of(name: str, network: Network) -> int | None:
    """0 for the embeddings and n for the nth layer. None for what is not pretrained."""
    inner, family = name.removeprefix("backbone."), network.family
    if inner == name:
        return None
    if inner.startswith(f"{family.layers}."):
        return int(inner.removeprefix(f"{family.layers}.").split(".")[0]) + 1
    if inner.startswith(family.below_layers):
        return 0
    if inner.startswith(family.beside_first_layer):
        return 1
    raise PhraseMatchError(
        f"the backbone's parameter {inner} is in no known layer, so it has no learning rate. "
        "Use a standard model of its family."
    )


def parameter_groups(network: Network, config: Config) -> list[dict[str, Any]]:
    top = len(network.layers)
    groups: dict[tuple[int | None, bool], dict[str, Any]] = {}
    for name, parameter in network.trainable().items():
        depth, decays = depth_of(name, network), parameter.ndim > 1
        if depth is None:
            rate = config.head_learning_rate
        else:
            rate = config.learning_rate * config.layer_decay ** (top - depth)
        settings = {"lr": rate, "peak": rate, "weight_decay": config.weight_decay * decays}
        groups.setdefault((depth, decays), {"params": [], **settings})["params"].append(parameter)
    return list(groups.values())


def build_optimiser(network: Network, config: Config) -> torch.optim.AdamW:
    # The epsilon with which these backbones were pretrained.
    return torch.optim.AdamW(parameter_groups(network, config), eps=1e-6, fused=True)
