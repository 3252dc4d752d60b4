"""From the raw data to a kernel bundle on two CPU cores. docs/results.md has its score."""

from typing import Any

from steps import follow

# MiniLM is weak alone, but it errs otherwise than DeBERTa.
MEMBERS: dict[str, dict[str, Any]] = {
    "cpu-best": {"config": "cpu-best"},
    "minilm-l6": {"config": "minilm-l6"},
}

if __name__ == "__main__":
    follow("cpu-stack", MEMBERS, folds=["all"])
