"""The state of an unfinished fold, as one safetensors file.

No random state is in it: the order of the data comes from the seed and the epoch, and dropout
from the seed and the step.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from phrasematch import atomic
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.training.stepper import Stepper

CHECKPOINT_FORMAT = 1


@dataclass
class State:
    """How far a fold has come."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, torch.Tensor] = field(default_factory=dict)
    """The weights of the best epoch so far, with `keep = "best"`."""


def save_checkpoint(path: Path, stepper: Stepper, state: State) -> None:
    parts: dict[str, Mapping[str, torch.Tensor]] = {"weights": stepper.weights, "best": state.best}
    if stepper.mean:
        parts["ema"] = stepper.averages
    for name, weight in stepper.weights.items():
        parts[f"optimiser:{name}"] = stepper.optimiser.state.get(weight, {})
    tensors = {
        f"{part}/{name}": tensor.detach().contiguous()
        for part, content in parts.items()
        for name, tensor in content.items()
    }
    record = {
        "format": CHECKPOINT_FORMAT,
        "step": state.step,
        "seconds": state.seconds,
        "history": state.history,
        "scaler": stepper.scaler.state_dict(),
    }
    with atomic.staged(path) as draft:
        try:
            save_file(tensors, draft, {"record": json.dumps(record)})
        except SafetensorError as error:
            raise OSError(f"{path}: {first_line(error)}") from None


def load_checkpoint(path: Path, stepper: Stepper) -> State:
    """Only a team's leader reads the file, so that its nodes need no shared disk."""
    team = stepper.team
    try:
        record, tensors = _read(path) if team.leads else ({}, {})
        record = team.from_leader(record)
        parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key in team.from_leader(list(tensors)):
            part, name = key.split("/")
            parts[part][name] = team.from_leader(tensors[key] if team.leads else torch.empty(0))
        with torch.no_grad():
            for name, weight in stepper.weights.items():
                weight.copy_(parts["weights"][name])
                moments = parts[f"optimiser:{name}"].items()
                stepper.optimiser.state[weight] = {k: v.to(weight.device) for k, v in moments}
                if stepper.mean:
                    stepper.averages[name].copy_(parts["ema"][name])
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise PhraseMatchError(
            f"{path} cannot be resumed ({first_line(error)}). Delete it to start the fold afresh."
        ) from None
    if record["scaler"]:  # empty unless it was saved in fp16
        stepper.scaler.load_state_dict(record["scaler"])
    return State(record["step"], record["seconds"], record["history"], parts["best"])


def _read(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    with safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["record"])
        if record["format"] > CHECKPOINT_FORMAT:
            raise PhraseMatchError(f"{path} is from a later release. Upgrade phrasematch.")
        # Copies, so that the file is not held open when it is replaced.
        return record, {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
