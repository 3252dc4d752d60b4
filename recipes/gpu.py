"""From the raw data to a kernel bundle on a GPU. Its score is measured on one fold, on a CPU."""

from typing import Any

from steps import follow

# This stack was measured with a MiniLM that has no AWP, and so a name of its own.
MEMBERS: dict[str, dict[str, Any]] = {
    "best": {"config": "best"},
    "cpu-best": {"config": "cpu-best"},
    "minilm": {"config": "minilm-l6", "seed": 1, "awp": 0},
}

if __name__ == "__main__":
    follow("gpu-stack", MEMBERS, folds=["all"])
