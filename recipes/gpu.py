"""From the raw data to a kernel bundle on a GPU. Its score is measured on one fold, on a CPU."""

from typing import Any

import cpu
from steps import follow

MEMBERS: dict[str, dict[str, Any]] = {"best": {"config": "best"}, **cpu.MEMBERS}

if __name__ == "__main__":
    follow("gpu-stack", MEMBERS, folds=["all"])
