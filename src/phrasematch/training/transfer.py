"""Which of a backbone's layers learn, when, and from what start. A method is a row of `METHODS`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import AutoModel
from transformers.pytorch_utils import Conv1D

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.extras import extra
from phrasematch.hardware import Hardware
from phrasematch.model.backbones import quietly
from phrasematch.model.folders import PROBE
from phrasematch.model.layers import levels, lists_of, states_of
from phrasematch.model.scorer import Scorer
from phrasematch.training.techniques import Tutor

# Fixed, so that one rate suits every rank.
LORA_ALPHA = 32


class Method(Tutor):
    def __init__(self, scorer: Scorer, value: Any) -> None:
        self.scorer, self.network, self.value = scorer, scorer.network, value

    def by_level(self) -> list[tuple[int, nn.Parameter]]:
        known = levels(self.network.backbone, self.network.family)
        return [(known[name], weight) for name, weight in self.network.backbone.named_parameters()]


class Reinitialise(Method):
    @contextmanager
    def attached(self) -> Iterator[None]:
        with quietly():  # a whole new model, since each family draws its weights in its own way
            fresh = AutoModel.from_config(self.network.backbone.config, trust_remote_code=False)
        new = [layer for each in lists_of(fresh, self.network.family) for layer in each]
        for at in range(-self.value, 0):
            self.network.layers[at].load_state_dict(new[at].state_dict())
        del fresh, new
        yield


class Adapters(Method):
    """LoRA. They are merged in at the end, so the saved model is ordinary and needs no peft."""

    @contextmanager
    def attached(self) -> Iterator[None]:
        peft, backbone = extra("peft"), self.network.backbone
        inside = {module for layer in self.network.layers for module in layer.modules()}
        products = {
            name: module
            for name, module in backbone.named_modules()
            if module in inside and isinstance(module, nn.Linear | Conv1D)
        }
        settings = peft.LoraConfig(
            r=self.value,
            lora_alpha=LORA_ALPHA,
            target_modules=list(products),
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in products.values()),
        )
        adapted = peft.LoraModel(backbone, settings, "default")
        yield
        adapted.merge_and_unload()


class Freeze(Method):
    @contextmanager
    def attached(self) -> Iterator[None]:
        for level, weight in self.by_level():
            if level <= self.value:
                weight.requires_grad_(False)
        yield


class Unfreeze(Method):
    """ULMFiT's: the top layer learns from the start, and the others join at even intervals."""

    def begin_step(self, progress: float) -> None:
        if not hasattr(self, "waiting"):  # only now is it settled which weights learn at all
            self.waiting = [entry for entry in self.by_level() if entry[1].requires_grad]
        top = len(self.network.layers)
        for level, weight in self.waiting:
            weight.requires_grad_(progress >= self.value * (top - level) / top)


class LayerDrop(Method):
    @contextmanager
    def attached(self) -> Iterator[None]:
        layers, self.forms = self.network.layers, dict[nn.Module, Any]()
        with ExitStack() as stack:
            for layer in layers:
                note = layer.register_forward_hook(lambda m, _, out: self.forms.update({m: out}))
                stack.enter_context(note)
            device = self.network.word_embeddings.weight.device
            self.scorer.score(self.scorer.tokeniser([PROBE]), Hardware(device), orders=1)
        with ExitStack() as stack:
            for layer in layers:
                stack.callback(setattr, layer, "forward", layer.forward)
                layer.forward = partial(self._perhaps, layer, layer.forward)
            yield

    def _perhaps(
        self, layer: nn.Module, own: Callable[..., Any], states: Any, *rest: Any, **named: Any
    ) -> Any:
        """A skipped layer must still answer in its family's form."""
        if not layer.training or torch.rand(()) >= self.value:
            return own(states, *rest, **named)
        form = self.forms[layer]
        if form is states_of(form):
            return states
        if any(part is not None for part in form[1:]):  # T5 hands its position bias on
            form = own(states, *rest, **named)
        return states, *form[1:]


# By their settings, in the order in which they are attached.
METHODS: dict[str, type[Method]] = {
    "reinit_layers": Reinitialise,
    "lora_rank": Adapters,
    "freeze_layers": Freeze,
    "unfreeze": Unfreeze,
    "layer_drop": LayerDrop,
}


def transfer_methods(scorer: Scorer, config: Config) -> list[Tutor]:
    chosen = {name: value for name in METHODS if (value := getattr(config, name))}
    count = len(scorer.network.layers)
    if chosen and max(config.freeze_layers + config.reinit_layers, 1) > count:
        flags = " or ".join(f"--{name.replace('_', '-')}" for name in chosen)
        raise PhraseMatchError(
            f"{config.backbone} has {count} layer(s) of its own, too few for this. "
            f"Lower or leave out {flags}."
        )
    if config.lora_rank:
        extra("peft")
    return [METHODS[name](scorer, value) for name, value in chosen.items()]
