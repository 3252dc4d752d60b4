"""The optimizer, and the schedule of its learning rates."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from phrasematch import parts
from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime.hardware import Hardware

# An optimizer's own arguments for these would lose against the groups' values, and do nothing.
SET_BY_GROUPS = {"lr": "learning_rate", "weight_decay": "weight_decay"}


def adamw(groups: list[dict[str, Any]], hardware: Hardware, **options: Any) -> Optimizer:
    # These backbones were pretrained with this epsilon.
    return torch.optim.AdamW(groups, **{"eps": 1e-6, "fused": hardware.fuses_optimizer, **options})


def make_optimizer(
    weights: Mapping[str, torch.Tensor],
    peak_rate: Callable[[str], float],
    config: Config,
    hardware: Hardware,
) -> Optimizer:
    """With a group for each peak rate and decay. Only matrices decay."""
    make = parts.find("optimizer", config.optimizer)
    for argument in SET_BY_GROUPS.keys() & make.keywords.keys():
        raise PhraseMatchError(
            f"the optimizer gets its {argument} layer by layer.",
            f"Leave it out, and use the setting {SET_BY_GROUPS[argument]}.",
        )
    members: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, weight in weights.items():
        decay = config.weight_decay if weight.ndim > 1 else 0.0
        members.setdefault((peak_rate(name), decay), []).append(weight)
    groups = [
        {"params": group, "lr": peak, "peak": peak, "weight_decay": decay}
        for (peak, decay), group in members.items()
    ]
    optimizer: Optimizer = make(groups, **parts.asked_for(make, hardware=hardware))
    return optimizer


# A schedule gives the rate of a step in range(steps), as a share of the peak. `warmup` counts
# steps. These are never 0, so that no batch is wasted.


def constant(step: int, steps: int, warmup: int) -> float:
    return (step + 1) / warmup if step < warmup else 1.0


def linear(step: int, steps: int, warmup: int) -> float:
    return (step + 1) / warmup if step < warmup else 1 - (step - warmup) / (steps - warmup)


def cosine(step: int, steps: int, warmup: int) -> float:
    if step < warmup:
        return (step + 1) / warmup
    passed = (step - warmup) / (steps - warmup)
    return (1 + math.cos(math.pi * passed)) / 2


def slanted_triangular(step: int, steps: int, warmup: int, floor: float = 1 / 32) -> float:
    """ULMFiT's, which rises from a floor and falls back to it."""
    return floor + (1 - floor) * linear(step, steps, warmup)


def rate_shares(config: Config, steps: int) -> list[float]:
    """For every step, worked out beforehand, so that a schedule has no state to be saved."""
    schedule = parts.find("schedule", config.schedule)
    warmup = round(config.warmup * steps)
    with parts.blamed("schedule", config.schedule):
        if "optimizer" in parts.parameters_of(schedule):
            shares = _scheduler_shares(schedule, steps, warmup, config.learning_rate)
        else:
            asked = parts.asked_for(schedule, warmup=warmup)
            shares = [float(schedule(step, steps, **asked)) for step in range(steps)]
    if not all(0 <= share < math.inf for share in shares):
        raise PhraseMatchError(
            f"the schedule {config.schedule} gives a rate below 0, or one that is not a number."
        )
    return shares


def _scheduler_shares(
    make: Callable[..., Any], steps: int, warmup: int, peak: float
) -> list[float]:
    """Runs a scheduler of torch or transformers on a stand-in for the top layer."""
    optimizer = torch.optim.AdamW([torch.zeros(1)], lr=peak)
    lengths = ("steps", "num_training_steps", "total_steps", "total_iters", "T_max")
    offered = {**dict.fromkeys(lengths, steps), "warmup": warmup, "num_warmup_steps": warmup}
    scheduler = make(optimizer=optimizer, **parts.asked_for(make, max_lr=peak, **offered))
    shares = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the stand-in takes no steps
        for _ in range(steps):
            shares.append(float(optimizer.param_groups[0]["lr"]) / peak)
            scheduler.step()
    return shares
