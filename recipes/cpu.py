"""From the raw data to a kernel bundle on two CPU cores. docs/results.md has its score."""

from typing import Any

from steps import follow

# MiniLM is weak alone, but it errs otherwise than DeBERTa. Its name leaves the preset's to
# a plain `train`, which has another seed. The stack was measured without AWP.
MEMBERS: dict[str, dict[str, Any]] = {
    "cpu-best": {"config": "cpu-best"},
    "minilm": {"config": "minilm-l6", "seed": 1, "awp": 0},
}

if __name__ == "__main__":
    follow("cpu-stack", MEMBERS, folds=["all"])
