"""Which of a backbone's weights learn, and from what start."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from transformers import AutoModel
from transformers.pytorch_utils import Conv1D

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.model.backbones import quietly
from phrasematch.model.layers import levels, lists_of
from phrasematch.model.network import Network
from phrasematch.runtime.extras import extra

# Fixed, so that one rate suits every rank.
LORA_ALPHA = 32
NEED_LAYERS = ("reinit_layers", "lora_rank", "freeze_layers", "unfreeze", "layer_drop")


def check_transfer(network: Network, config: Config) -> None:
    chosen, count = [name for name in NEED_LAYERS if getattr(config, name)], len(network.layers)
    if chosen and max(config.freeze_layers + config.reinit_layers, 1) > count:
        flags = " or ".join(f"--{name.replace('_', '-')}" for name in chosen)
        raise PhraseMatchError(
            f"{config.backbone} has {count} layer(s) of its own, too few for this. "
            f"Lower or leave out {flags}."
        )
    if config.lora_rank:
        extra("peft")


@contextmanager
def transferring(network: Network, config: Config) -> Iterator[None]:
    """LoRA's adapters are merged in at the end, so the saved model needs no peft."""
    check_transfer(network, config)
    if config.reinit_layers:
        _reinitialise(network, config.reinit_layers)
    adapted = _with_lora(network, config.lora_rank) if config.lora_rank else None
    network.word_embeddings.requires_grad_(not config.freeze_embeddings)
    if config.freeze_layers:
        for name, level in levels(network.backbone, network.family).items():
            if level <= config.freeze_layers:
                network.backbone.get_parameter(name).requires_grad_(False)
    yield
    if adapted:
        adapted.merge_and_unload()


def _reinitialise(network: Network, count: int) -> None:
    with quietly():  # a whole new model, since each family draws its weights in its own way
        fresh = AutoModel.from_config(network.backbone.config, trust_remote_code=False)
    new = [layer for each in lists_of(fresh, network.family) for layer in each]
    for at in range(-count, 0):
        network.layers[at].load_state_dict(new[at].state_dict())


def _with_lora(network: Network, rank: int) -> Any:
    peft, inside = extra("peft"), {module for layer in network.layers for module in layer.modules()}
    products = {
        name: module
        for name, module in network.backbone.named_modules()
        if module in inside and isinstance(module, nn.Linear | Conv1D)
    }
    settings = peft.LoraConfig(
        r=rank,
        lora_alpha=LORA_ALPHA,
        target_modules=list(products),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in products.values()),
    )
    return peft.LoraModel(network.backbone, settings, "default")
