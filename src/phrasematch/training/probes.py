"""Runs a user's parts on small fixed inputs, before anything is trained.

A part that does not work is refused at once. One that works is known by what it computes, since
its source omits the values that it refers to, and a notebook's class has no source.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from phrasematch import parts
from phrasematch.config import Config
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError
from phrasematch.model.head import PairStates, TokenStates, pooled_width
from phrasematch.runtime.hardware import Hardware, choose_device
from phrasematch.training.losses import Loss
from phrasematch.training.optimizers import make_optimizer, rate_shares

# That of a small backbone, which divides among any usual number of attention heads.
WIDTH, DEPTH = 384, 12
PHRASES = [("check valve", "engineering elements; valves", "one-way tap"), ("a-2", "", "café")]


def part_probes(config: Config) -> dict[str, list[float]]:
    """Empty for a part that answers differently each time, which only its name can tell."""
    probes = {}
    for setting, probe in PROBES.items():
        name = getattr(config, setting)
        if name in parts.CHOICES[setting]:
            continue
        with parts.blamed(setting, name):
            first, second = _answers(probe, config), _answers(probe, config)
        if parts.is_own(name):
            probes[setting] = first if first == second else []
    return probes


def _answers(probe: Callable[[Config], torch.Tensor], config: Config) -> list[float]:
    device = choose_device(config.device)
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        if device.type == "cuda":
            torch.cuda.manual_seed(0)
        return probe(config).detach().flatten().nan_to_num().tolist()


class _SteadyDropout(TorchFunctionMode):
    """Draws with `rand`, which is the same on every processor. Dropout's own draws are not."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout and kwargs["training"]:
            return args[0] * (torch.rand_like(args[0]) >= kwargs["p"])
        return func(*args, **kwargs)


@torch.no_grad()
def _outputs(module: nn.Module, example: object) -> list[torch.Tensor]:
    """In prediction and in training."""
    for weight in module.parameters():  # a layer that starts at zero would hide all that feeds it
        inputs = weight.shape[-1] if weight.ndim else 1
        weight.add_((torch.rand_like(weight) - 0.5) / inputs**0.5)
    with _SteadyDropout():
        return [module.eval()(example), module.train()(example)]


def _head(config: Config) -> torch.Tensor:
    pairs = PairStates.example(WIDTH)
    outputs = _outputs(parts.find("head", config.head)(WIDTH), pairs)
    slots = tuple(pairs.target.shape[:2])
    for logits in outputs:
        if logits.ndim > 3 or logits.shape[-2:] != slots:
            raise PhraseMatchError(
                f"the head {config.head} gives the shape {tuple(logits.shape)} for {slots} pairs.",
                "Give one logit for each row and slot, as `self.linear(x)[..., 0]` does.",
            )
    return torch.cat([logits.flatten() for logits in outputs])


def _pooling(config: Config) -> torch.Tensor:
    pooling = parts.find("pooling", config.pooling)(WIDTH)
    pooled_width(pooling, WIDTH, DEPTH)
    outputs = _outputs(pooling, TokenStates.example(WIDTH, DEPTH))
    return torch.cat([phrases[0, :, :: WIDTH // 3].flatten() for phrases in outputs])


def _template(config: Config) -> torch.Tensor:
    template, texts = parts.find("template", config.template)(), []
    for anchor, context, target in PHRASES:
        needed = [template.anchor(anchor, context), template.target(target)]
        texts += [*needed, template.context(anchor, context)]
        if not all(isinstance(text, str) for text in texts) or not all(map(str.strip, needed)):
            raise PhraseMatchError(
                f"the template {config.template} must give a text from each of its methods, and "
                "only the context's may be empty."
            )
    return torch.tensor(list(bytes.fromhex(digest(*texts))), dtype=torch.float32)


def _optimizer(config: Config) -> torch.Tensor:
    weights = {"matrix": torch.arange(6.0).cos().view(2, 3), "bias": torch.arange(2.0).cos()}
    fixed = Config(optimizer=config.optimizer)  # other settings must not move the answer
    for weight in weights.values():
        weight.requires_grad_()
    optimizer = make_optimizer(weights, lambda _: 0.1, fixed, Hardware(torch.device("cpu")))
    for step in range(8):
        for weight in weights.values():
            weight.grad = (3 * weight.detach() + step).sin()
        optimizer.step()
    return torch.cat([weight.flatten() for weight in weights.values()])


def _schedule(config: Config) -> torch.Tensor:
    return torch.tensor(rate_shares(Config(schedule=config.schedule), 1000)[::25])


def _loss(config: Config) -> torch.Tensor:
    device = choose_device(config.device)  # a function may refer to a tensor that lies there
    places = torch.arange(45, device=device).view(5, 9)  # rows and slots, as in a batch
    logits, labels = (places / 4.4 - 5).requires_grad_(), places * 4 % 9 / 8
    total = Loss(config.loss, device)(logits, labels, torch.ones_like(labels), places // 9)
    [gradients] = torch.autograd.grad(total, logits)
    return torch.cat([total.view(1), gradients.flatten()])


PROBES = {
    "head": _head,
    "pooling": _pooling,
    "template": _template,
    "optimizer": _optimizer,
    "schedule": _schedule,
    "loss": _loss,
}
