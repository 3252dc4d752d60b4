"""From the raw data to a kernel bundle on two CPU cores."""

from typing import Any

from steps import follow

# Cheap partners that differ from the strong member. A competition scores whole groups.
PLAIN = {"wording_clues": False, "attention_links": False, "small_groups": 0, "orders": 2}
MEMBERS: dict[str, dict[str, Any]] = {
    "cpu-best": {"config": "cpu-best"},
    "l12": {"config": "minilm-l12", "epochs": 4, "seed": 2, **PLAIN},
    "distilroberta": {
        "config": "roberta-base",
        "backbone": "distilbert/distilroberta-base",
        "learning_rate": 1.5e-4,
        "layer_decay": 0.9,
        "epochs": 2,
        "seed": 3,
        **PLAIN,
    },
}

if __name__ == "__main__":
    follow("cpu-stack", MEMBERS, folds=["all"])
