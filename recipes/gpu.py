"""From the raw data to a kernel bundle on a GPU. Its score is measured on one fold, on a CPU."""

from typing import Any

import cpu
from steps import follow

# The stack was measured with this variant of `best`, which alone scores the same within noise.
MEMBERS: dict[str, dict[str, Any]] = {
    "best-mix": {"config": "best", "layer_mix": True, "pooling": "attention", "ema": 0.99},
    **cpu.MEMBERS,
}

if __name__ == "__main__":
    follow("gpu-stack", MEMBERS, folds=["all"])
