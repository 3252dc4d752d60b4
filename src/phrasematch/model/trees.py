"""Trees that LightGBM grows, kept as plain data and read without it.

A split is a step, so a member's score that moves by a millionth on another device could move the
result by a hundredth. Here a split on a score is a short ramp, which makes the result continuous.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.features.tabular import SCORED
from phrasematch.metrics import Floats

RAMP = 0.04
ROUNDS = 350
SETTINGS = {
    "objective": "l2",
    "learning_rate": 0.05,
    "num_leaves": 31,
    "min_data_in_leaf": 30,
    "extra_trees": True,  # random thresholds, which learn fewer single anchors by heart
    "feature_fraction": 0.4,
    "lambda_l2": 30,
    "max_bin": 63,
    "use_missing": False,
    "num_threads": 1,  # on macOS, more would crash beside those of torch
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Branch:
    feature: str
    threshold: float
    low: "Branch | float"
    high: "Branch | float"


Tree = Branch | float


def grow(features: Mapping[str, Floats], targets: Floats, seed: int = 0) -> list[Tree]:
    try:
        import lightgbm
    except OSError as error:
        remedy = "brew install libomp" if sys.platform == "darwin" else "apt install libgomp1"
        raise PhraseMatchError(
            f"LightGBM cannot be loaded ({first_line(error)}). It needs OpenMP, which pip does not "
            f"bring: `{remedy}`, or your system's like."
        ) from None

    data = lightgbm.Dataset(np.column_stack(list(features.values())), targets)
    booster = lightgbm.train({**SETTINGS, "seed": seed}, data, ROUNDS)
    return [_plain(t["tree_structure"], list(features)) for t in booster.dump_model()["tree_info"]]


def total(trees: Sequence[Tree], features: Mapping[str, Floats]) -> Floats | float:
    def value(tree: Tree) -> Floats | float:
        if not isinstance(tree, Branch):
            return tree
        past = features[tree.feature] - tree.threshold
        share = np.clip(past / RAMP + 0.5, 0, 1) if tree.feature.startswith(SCORED) else past > 0
        low = value(tree.low)
        return low + share * (value(tree.high) - low)

    return sum(map(value, trees), 0.0)


def _plain(node: dict[str, Any], names: list[str]) -> Tree:
    if "leaf_value" in node:
        return float(node["leaf_value"])
    low, high = (_plain(node[side], names) for side in ("left_child", "right_child"))
    return Branch(names[node["split_feature"]], float(node["threshold"]), low, high)
