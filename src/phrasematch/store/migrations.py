"""Upgrades what earlier formats stored, as it is read. No other module knows of them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from phrasematch.config import Config
from phrasematch.data.folds import balanced_folds
from phrasematch.data.text import canonical

# A record that lacks one of these settings means this value, whatever the default is today.
FIRST_DEFAULTS: dict[str, Any] = {
    "wording_clues": False,
    "attention_links": False,
    "separators": True,
    "row_length": 0,
    "orders": 4,
    "epochs": 8,
    "learning_rate": 3e-4,
    "layer_decay": 0.9,
}
_FIRST_PARTS = {
    **dict.fromkeys(("wording_clues", "attention_links", "section_tokens", "order_free"), False),
    **dict.fromkeys(("prefix_mask", "layer_mix", "bilstm"), False),
    "isolated": 0.0,
    "separators": True,
    "pooling": "auto",
    "head": "auto",
    "template": "plain",
    "ratings": [],
}

# The presets that filled the gaps of a config file of format 1 or 2.
_COLUMNS = ("learning_rate", "layer_decay", "epochs", "batch_tokens", "attention_dropout", "warmup")
_FIRST_PRESETS = {
    "bert-for-patents": (2e-5, 0.97, 6, 1024, 0.1),
    "deberta-v3-base": (5e-5, 0.95, 6, 1024, 0.1),
    "deberta-v3-large": (2e-5, 0.97, 6, 1024, 0.1),
    "deberta-v3-small": (8e-5, 0.9, 6, 1024, 0.1),
    "electra-base": (5e-5, 0.95, 6, 1024, 0.1),
    "electra-large": (2e-5, 0.95, 6, 1024, 0.1, 0.2),
    "minilm-l12": (2e-4, 0.95, 6),
    "minilm-l6": (),
    "roberta-base": (8e-5, 0.93, 3),
    "roberta-large": (2e-5, 0.97, 6, 1024, 0.1, 0.15),
}
# Those that differed for format 3.
_THIRD_PRESETS: dict[str, dict[str, Any]] = {
    "deberta-v3-small": {"learning_rate": 8e-5, "layer_decay": 0.9},
    "deberta-v3-base": {"learning_rate": 5e-5, "layer_decay": 0.93},
    "deberta-v3-large": {
        **{"learning_rate": 2e-5, "layer_decay": 0.96, "loss": "pearson"},
        **{"orders": 2, "row_length": 192, "batch_tokens": 576},
    },
}

# What graphs of export format 1 call an input.
GRAPH_INPUTS = {"circles": "neighbourhoods"}


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Of a run or a study. Trees record only the few settings that they read."""
    if stored.get("member", "network") != "network":
        return dict(stored)
    return {**FIRST_DEFAULTS, **stored}


def with_parts(record: Mapping[str, Any]) -> dict[str, Any]:
    """Model format 5 and study format 1 kept a user's loss beside the settings, by a bare name."""
    upgraded = dict(record)
    name, probe = upgraded.pop("own_loss", ""), upgraded.pop("own_loss_probe", [])
    if name and isinstance(upgraded.get("settings"), dict):
        upgraded["settings"] = {**upgraded["settings"], "loss": f"__main__.{name}"}
        upgraded["part_probes"] = {"loss": probe}
    return upgraded


def fold(record: Mapping[str, Any]) -> dict[str, Any]:
    return dict(record) if "member" in record else {**_FIRST_PARTS, **record}


def preset(name: str, today: Mapping[str, Any], version: int) -> dict[str, Any]:
    """As it was for a config file of this format, which must go on meaning the same."""
    if version == 3 and name in _THIRD_PRESETS:
        return {"backbone": today["backbone"], **_THIRD_PRESETS[name]}
    if version > 2 or name not in _FIRST_PRESETS:
        return dict(today)
    then = {**FIRST_DEFAULTS, **dict(zip(_COLUMNS, _FIRST_PRESETS[name], strict=False))}
    if version == 2:
        then |= {"wording_clues": True, "attention_links": True}
        if name == "minilm-l6":
            then |= {"learning_rate": 4e-4, "layer_decay": 0.85}
    return {"backbone": today["backbone"], **then}


def presets_found_by_backbone(names: list[str], version: int) -> list[str]:
    """Up to config format 4, the backbones of two presets did not bring those presets' settings."""
    return (
        names
        if version > 4
        else [name for name in names if name not in ("nli-deberta-v3-large", "cpu-best")]
    )


def first_folds(pairs: pd.DataFrame, count: int) -> list[int]:
    """The folds of model formats 1 to 5, in which each spelling was an anchor of its own."""
    spellings = [canonical(anchor) for anchor in pairs["anchor"].tolist()]
    return balanced_folds(spellings, pairs["score"], count)


def hashed_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Those that go into a stored hash, which neither a new setting nor a new default may move."""
    first = Config(**FIRST_DEFAULTS).model_dump()
    return {name: value for name, value in stored.items() if value != first[name]}
