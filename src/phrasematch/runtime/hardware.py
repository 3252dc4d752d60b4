"""Decides the device, the precision and the threads from what the machine really has."""

import ctypes
import logging
import os
import platform
import re
import subprocess
import warnings
from dataclasses import dataclass

import torch

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime.cores import Device, Precision, available_cores

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# NVIDIA's least driver for each major version of CUDA.
LEAST_DRIVER = {11: 450, 12: 525, 13: 580}
OTHER_BUILDS = "https://pytorch.org/get-started/locally/"


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str = "fp32"

    def autocast(self) -> torch.autocast:
        """Weights stay float32; only the arithmetic is lowered."""
        if self.precision == "fp32":
            return torch.autocast("cpu", enabled=False)
        return torch.autocast(self.device.type, DTYPES[self.precision])

    @property
    def fuses_optimizer(self) -> bool:
        """Before torch 2.13, fused AdamW on an Apple GPU does not take fp16's gradient scale."""
        scales_on_mps = self.device.type == "mps" and self.precision == "fp16"
        return not scales_on_mps or torch.__version__ >= "2.13"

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


def keep_freed_memory() -> None:
    """glibc would hand each step's memory back, and the next would fault it in page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, set_option = -1, -3, ctypes.CDLL(None).mallopt
        set_option(trim_threshold, 2**31 - 1)
        set_option(mmap_threshold, 2**25)  # the largest that it takes


def choose_device(wanted: Device) -> torch.device:
    for kind in ("cuda", "mps") if wanted == "auto" else [wanted]:
        if kind == "cpu" or (fault := _fault(kind)) is None:
            return torch.device(kind)
        if wanted != "auto":
            cause = fault or f"torch finds no {kind} device."
            raise PhraseMatchError(cause, "Use --device cpu to go on without it.")
        if fault:
            log.warning("the CPU is used: %s", fault)
    return torch.device("cpu")


def usable_gpus() -> list[int]:
    """The CUDA devices that this build of torch has code for. Asking takes no memory on them."""
    built = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()]
    oldest = min(built, default=0)
    usable = []
    for gpu in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(gpu)
        if 10 * major + minor >= oldest:
            usable.append(gpu)
    return usable


def _fault(kind: str) -> str | None:
    """None if the device works, nothing if there is none, and else the cause and the remedy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's own run to many lines
        if not (torch.cuda if kind == "cuda" else torch.backends.mps).is_available():
            return _why_cuda_is_missing() if kind == "cuda" else ""
        try:
            # A card too old for this build of torch is "available" until its first operation.
            (torch.ones(2, 2, device=kind) @ torch.ones(2, 2, device=kind)).sum().item()
        except RuntimeError as error:
            return (
                f"the {kind} device does not work ({first_line(error)}). Free it, or install a "
                f"build of torch that supports it: {OTHER_BUILDS}"
            )
    return None


def _why_cuda_is_missing() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # hidden on purpose
        return ""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    if done.returncode or not (match := re.match(r"(.+), ((\d+)[\d.]*)", done.stdout)):
        if "mismatch" in done.stdout + done.stderr:
            return "NVIDIA's driver was updated and is not loaded. Restart the machine."
        return ""
    card, driver, cuda = match[1], match[2], torch.version.cuda
    if cuda is None:
        return (
            f"this torch ({torch.__version__}) was built without CUDA, and cannot use the {card}. "
            f"Install a CUDA build: {OTHER_BUILDS}"
        )
    cuda_major = int(cuda.partition(".")[0])
    least = LEAST_DRIVER.get(cuda_major, 0)
    if int(match[3]) < least:
        return (
            f"the driver of the {card} ({driver}) is too old for this torch's CUDA {cuda}. Update "
            f"it to {least} or later, or install torch for an earlier CUDA: {OTHER_BUILDS}"
        )
    return (
        f"torch's CUDA {cuda} does not find the {card}. Check CUDA_VISIBLE_DEVICES and, in a "
        "container, that it was started with the GPU."
    )


def native_precisions(device: torch.device) -> list[str]:
    """What the hardware computes without emulation, the best for training first."""
    if device.type == "cuda":
        # torch.cuda.is_bf16_supported() counts emulation, and so says yes on a T4.
        major, _ = torch.cuda.get_device_capability(device)
        if major >= 8:
            return ["bf16", "fp16", "fp32"]
        return ["fp16", "fp32"] if major == 7 else ["fp32"]
    if device.type == "mps":
        return ["fp32", "fp16"]
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return ["bf16", "fp32"] if has_bf16 else ["fp32"]


def gpu_gigabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return float(torch.cuda.get_device_properties(device).total_memory / 2**30)
    return torch.mps.recommended_max_memory() / 2**30 if device.type == "mps" else 0.0
