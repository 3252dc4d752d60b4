"""Decides the device, the precision and the threads from what the machine really has."""

import logging
from dataclasses import dataclass

import torch

from phrasematch.config import Device, Precision
from phrasematch.cores import available_cores
from phrasematch.errors import PhraseMatchError, first_line

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str = "fp32"

    def autocast(self) -> torch.autocast:
        """Weights stay float32; only the arithmetic is lowered."""
        if self.precision == "fp32":
            return torch.autocast("cpu", enabled=False)
        return torch.autocast(self.device.type, DTYPES[self.precision])

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, {self.precision}"
        if self.device.type == "mps":
            return f"Apple GPU, {self.precision}"
        return f"CPU, {torch.get_num_threads()} thread(s), {self.precision}"


def set_up(device: Device, precision: Precision, threads: int) -> Hardware:
    torch.set_num_threads(threads or min(torch.get_num_threads(), available_cores()))
    chosen = choose_device(device)
    native = native_precisions(chosen)
    if precision == "auto":
        return Hardware(chosen, native[0])
    if precision not in native:
        log.warning(
            "this %s has no native %s, which can be many times slower than --precision %s.",
            chosen.type.upper(),
            precision,
            native[0],
        )
    return Hardware(chosen, precision)


def choose_device(wanted: Device) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    for kind in present if wanted == "auto" else [wanted]:
        if kind == "cpu":
            break
        if present[kind]:
            try:
                # A card too old for this build of torch is "available" until its first operation.
                (torch.ones(2, 2, device=kind) @ torch.ones(2, 2, device=kind)).sum().item()
            except RuntimeError as error:
                log.warning("the %s device does not work: %s.", kind, first_line(error))
            else:
                return torch.device(kind)
        if wanted != "auto":
            raise PhraseMatchError(f"torch finds no working {kind} device. Use --device cpu.")
    return torch.device("cpu")


def native_precisions(device: torch.device) -> list[str]:
    """What the hardware computes without emulation, the best for training first."""
    if device.type == "cuda":
        # torch.cuda.is_bf16_supported() counts emulation, and so says yes on a T4.
        major, _ = torch.cuda.get_device_capability(device)
        return ["bf16", "fp16", "fp32"][0 if major >= 8 else 1 if major == 7 else 2 :]
    if device.type == "mps":
        return ["fp32", "fp16"]
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return ["bf16", "fp32"] if has_bf16 else ["fp32"]


def gpu_gigabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return float(torch.cuda.get_device_properties(device).total_memory / 2**30)
    return torch.mps.recommended_max_memory() / 2**30 if device.type == "mps" else 0.0
