"""The networks that the recipe trains."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from learning import RATINGS
from safetensors.torch import load_file, save_file

from phrasematch.config import Config
from phrasematch.model.network import Network
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import lora_factors, merge_lora
from phrasematch.training.transfer import transferring

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BASE, LARGE = "cross-encoder/nli-deberta-v3-base", "cross-encoder/nli-deberta-v3-large"
PINNED_BASE = {"name": BASE, "revision": "6c749ce3425cd33b46d187e45b92bbf96ee12ec7"}
BASE_RANK = 24
# Of 6 and 1,536. That is a third of the arithmetic.
FAST_LAYERS, FAST_NEURONS = 4, 512


def new_scorer(backbone: str, isolated: float, dropout: float = 0.0) -> Scorer:
    return Scorer.pretrained(Config(backbone=backbone, isolated=isolated, dropout=dropout))


def larger_student() -> Scorer:
    return new_scorer(BASE, isolated=0.6)


def fast_student() -> Scorer:
    """A part of MiniLM: layers that are evenly spread, each with its strongest neurons."""
    scorer = new_scorer(MINILM, isolated=1)
    places = np.linspace(0, scorer.network.depth - 1, FAST_LAYERS).round().astype(int).tolist()
    scorer.network.keep_layers(places)
    scorer.network.backbone.config.intermediate_size = FAST_NEURONS
    for layer in scorer.network.layers:
        _keep_strongest_neurons(layer, FAST_NEURONS)
    return scorer


def _keep_strongest_neurons(layer: Any, count: int) -> None:
    first, second = layer.intermediate["dense"], layer.output.dense
    strengths = first.weight.norm(dim=1) * second.weight.norm(dim=0) * first.bias.exp()
    kept = strengths.topk(count).indices
    first.weight.data, first.bias.data = first.weight.data[kept], first.bias.data[kept]
    second.weight.data = second.weight.data[:, kept].contiguous()
    first.out_features = second.in_features = count


def trained(student: Scorer, file: str) -> Scorer:
    """The file has weights under the network's names, or LoRA's factors in place of some."""
    weights, network = load_file(file), student.network
    network.set_ratings(RATINGS)
    merge_lora(network.backbone, weights)
    missing = network.load_state_dict(weights, strict=False).missing_keys
    assert all(name.startswith("backbone.") for name in missing)
    return student


@contextmanager
def adapting(network: Network, file: str, start: str | None = None) -> Iterator[None]:
    """LoRA learns in the backbone's place, from the factors in `start`. They are then saved."""
    original, earlier = copy.deepcopy(network.backbone), load_file(start) if start else {}
    if earlier:
        network.set_ratings(RATINGS)
        network.load_state_dict(earlier, strict=False)
    with transferring(network, Config(lora_rank=BASE_RANK)):
        for name, layer in network.backbone.named_modules():
            if f"{name}.weight.up" in earlier:
                up, down = earlier[f"{name}.weight.up"], earlier[f"{name}.weight.down"]
                layer.lora_A["default"].weight.data = down.float()
                layer.lora_B["default"].weight.data = up.float() / layer.scaling["default"]
        yield
    weights = network.cpu().state_dict()
    added = {name: weight for name, weight in weights.items() if not name.startswith("backbone.")}
    save_file(lora_factors(network.backbone, original, BASE_RANK) | added, file)


def between(first: Scorer, second: Scorer, share: float) -> Scorer:
    """The first, with its weights moved that share of the way to the second's."""
    others = second.network.state_dict()
    for name, weight in first.network.state_dict().items():
        weight.lerp_(others[name], share)
    return first
