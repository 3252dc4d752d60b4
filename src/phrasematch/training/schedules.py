"""The learning rate at each optimizer step, as a share of its peak."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Schedule(NamedTuple):
    decay: Callable[[float], float]
    """From the share of the decay that has passed to the height above the floor."""
    floor: float = 0.0


SCHEDULES = {
    "linear": Schedule(lambda passed: 1 - passed),
    "cosine": Schedule(lambda passed: (1 + math.cos(math.pi * passed)) / 2),
    "constant": Schedule(lambda passed: 1.0),
    # ULMFiT's triangle rises from, and falls to, a 32nd of the peak.
    "slanted-triangular": Schedule(lambda passed: 1 - passed, floor=1 / 32),
}


def rate_share(name: str, step: int, steps: int, warmup: float) -> float:
    """For `step` in range(steps). It is never 0, so that no batch is wasted."""
    decay, floor = SCHEDULES[name]
    rising = round(warmup * steps)
    height = (step + 1) / rising if step < rising else decay((step - rising) / (steps - rising))
    return floor + (1 - floor) * height
