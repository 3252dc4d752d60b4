"""The state of an unfinished fold, as one safetensors file.

No random state is in it: the order of the data comes from the seed and the epoch, and dropout
from the seed and the step.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime import atomic
from phrasematch.runtime.distributed import World

CHECKPOINT_FORMAT = 2
# Of an optimizer's group: its weights, and what suits it to the machine, which may be another.
NOT_STATE = ("params", "fused", "foreach", "capturable")
TENSOR = "<tensor>"


@dataclass
class State:
    """All that training changes."""

    weights: Mapping[str, torch.Tensor]
    optimizer: torch.optim.Optimizer
    scaler: torch.GradScaler
    averages: Mapping[str, torch.Tensor]
    buffers: Callable[[], Mapping[str, torch.Tensor]]
    """Looked up each time, since a module may replace a buffer in place of changing it."""
    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, torch.Tensor] = field(default_factory=dict)
    """The weights of the best epoch so far, with `keep = "best"`."""
    callbacks: list[str] = field(default_factory=list)
    """The names of the user's callbacks that have had a hand in it, before a resume too."""

    def tensors(self) -> dict[str, torch.Tensor]:
        return {**self.weights, **self.buffers()}


def save_checkpoint(path: Path, state: State) -> None:
    parts: dict[str, Mapping[str, torch.Tensor]] = {"weights": state.tensors(), "best": state.best}
    if state.averages:
        parts["ema"] = state.averages
    # A user's optimizer may keep numbers and lists too, for a weight or for a group.
    nested: dict[str, torch.Tensor] = {}
    others = {}
    for name, weight in state.weights.items():
        kept = state.optimizer.state.get(weight, {})
        moments = {key: value for key, value in kept.items() if torch.is_tensor(value)}
        parts[f"optimiser:{name}"] = moments
        others[name] = {key: value for key, value in kept.items() if key not in moments}
    groups = [
        {key: value for key, value in group.items() if key not in NOT_STATE}
        for group in state.optimizer.param_groups
    ]

    def set_aside(value: object) -> dict[str, str]:
        if not isinstance(value, torch.Tensor):
            raise PhraseMatchError(
                f"the optimizer keeps a {type(value).__name__}, which no checkpoint can hold.",
                "Let it keep only tensors, numbers, lists and dicts, or use --no-checkpoints.",
            )
        nested[str(len(nested))] = value.clone()
        return {TENSOR: str(len(nested) - 1)}

    optimizer = json.dumps({"weights": others, "groups": groups}, default=set_aside)
    parts["nested"] = nested
    tensors = {
        f"{part}/{name}": tensor.detach().cpu().contiguous()
        for part, content in parts.items()
        for name, tensor in content.items()
    }
    record = {
        "format": CHECKPOINT_FORMAT,
        "step": state.step,
        "seconds": state.seconds,
        "history": state.history,
        "scaler": state.scaler.state_dict(),
        "optimizer": optimizer,
        "callbacks": state.callbacks,
    }
    record["checksum"] = _checksum(record, tensors)
    with atomic.staged(path) as draft:
        save_file(tensors, draft, {"record": json.dumps(record)})


def load_checkpoint(path: Path, state: State, world: World) -> None:
    """Only the main process reads the file, so that nodes need no shared disk."""
    try:
        record, tensors = _read(path) if world.is_main else ({}, {})
        record = world.broadcast(record)
        parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key in world.broadcast(list(tensors)):
            part, name = key.split("/")
            parts[part][name] = world.broadcast(tensors[key] if world.is_main else torch.empty(0))
        with torch.no_grad():
            for name, tensor in state.tensors().items():
                tensor.copy_(parts["weights"][name])
            for name, average in state.averages.items():
                average.copy_(parts["ema"][name])
        _restore_optimizer(state, record, parts)
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise PhraseMatchError(
            f"{path} cannot be resumed ({first_line(error)}). Delete it to start the fold afresh."
        ) from None
    if record["scaler"]:  # empty unless it was saved in fp16
        state.scaler.load_state_dict(record["scaler"])
    state.step, state.seconds = record["step"], record["seconds"]
    state.history, state.best = record["history"], parts["best"]
    state.callbacks = sorted({*state.callbacks, *record.get("callbacks", [])})


def _restore_optimizer(
    state: State, record: Mapping[str, Any], parts: Mapping[str, Mapping[str, torch.Tensor]]
) -> None:
    device = next(iter(state.weights.values())).device

    def put_back(entries: dict[str, Any]) -> object:
        return parts["nested"][entries[TENSOR]].to(device) if TENSOR in entries else entries

    stored = json.loads(record.get("optimizer", "{}"), object_hook=put_back)  # format 1 has none
    for name, weight in state.weights.items():
        moments = {key: value.to(device) for key, value in parts[f"optimiser:{name}"].items()}
        state.optimizer.state[weight] = moments | stored.get("weights", {}).get(name, {})
    for group, values in zip(state.optimizer.param_groups, stored.get("groups", []), strict=False):
        group.update(values)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    with safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["record"])
        if record["format"] > CHECKPOINT_FORMAT:
            raise PhraseMatchError(f"{path} has a newer format. Upgrade phrasematch.")
        # Copies, so that the file is not held open when it is replaced.
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    if record.pop("checksum", None) not in (None, _checksum(record, tensors)):
        raise ValueError("its bytes are damaged")
    return record, tensors


def _checksum(record: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> int:
    """A CRC, which is quick enough for gigabytes at every save."""
    total = zlib.crc32(json.dumps(record).encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].numpy().data, total)
    return total
