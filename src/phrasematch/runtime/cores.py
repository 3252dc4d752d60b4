"""What can be said about the machine without torch."""

from typing import Literal

Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]


def available_cores() -> int:
    """The cores that this process may use. In a container that is fewer than it can see."""
    import joblib  # the command line starts without it

    return int(joblib.cpu_count())
