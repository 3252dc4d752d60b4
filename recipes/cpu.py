"""From the raw data to a kernel bundle on two CPU cores. docs/results.md has its score."""

from typing import Any

from steps import follow

# The last two are weak alone, but they err otherwise than DeBERTa.
MEMBERS: dict[str, dict[str, Any]] = {
    "cpu-best": {"config": "cpu-best"},
    "minilm-l6": {"config": "minilm-l6"},
    "frozen-mpnet": {"config": "frozen", "backbone": "sentence-transformers/all-mpnet-base-v2"},
}

if __name__ == "__main__":
    follow("cpu-stack", MEMBERS, folds=["all"])
