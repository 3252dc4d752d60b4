"""The settings that a search varies, and the values that each may take."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from phrasematch import parts
from phrasematch.config import MACHINE_SETTINGS, Config, read_toml, validated
from phrasematch.errors import InvalidSettingsError, PhraseMatchError, suggestion

Space = dict[str, BaseDistribution]

EXAMPLE = 'learning_rate = {low = 1e-5, high = 1e-4, log = true}, loss = ["mse", "bce"]'


def default_space(base: Config) -> Space:
    """Around the preset, whose rate, decay and batch already suit the backbone's size."""

    def around(value: float, down: float, up: float) -> FloatDistribution:
        return FloatDistribution(short(value / down), short(value * up), log=True)

    tokens = base.batch_tokens
    batches = sorted({math.ceil(tokens / 2), tokens, tokens * 2})
    space: Space = {
        "learning_rate": around(base.learning_rate, 3, 2.5),
        "head_learning_rate": around(base.head_learning_rate, 5, 5),
        "layer_decay": FloatDistribution(short(min(base.layer_decay**3, 0.9)), 1),
        "warmup": FloatDistribution(0.02, 0.2),
        # Not `constant`, which looks best when trials are pruned and ends worst.
        "schedule": CategoricalDistribution(["linear", "cosine"]),
        "batch_tokens": CategoricalDistribution(batches),
        "dropout": FloatDistribution(0, 0.2),
        "weight_decay": FloatDistribution(0.001, 0.3, log=True),
        "loss": CategoricalDistribution(["mse", "bce", "pearson"]),
    }
    # A part of the user's own is the idea that they are tuning for.
    for setting in parts.SETTINGS:
        if parts.is_own(getattr(base, setting)):
            space.pop(setting, None)
    return space


def own_choices(space: Space) -> list[tuple[str, str]]:
    """The user's own parts among the choices, each with its setting."""
    found = []
    for setting, distribution in space.items():
        if setting in parts.SETTINGS and isinstance(distribution, CategoricalDistribution):
            names = map(str, distribution.choices)
            found += [(setting, name) for name in names if parts.is_own(name)]
    return found


def read_space(path: Path) -> Space:
    """It reports every problem at once."""
    if not path.is_file():
        raise PhraseMatchError(f"the space {path} is not a file. Write it as TOML: {EXAMPLE}.")
    space, problems = {}, []
    for name, entry in read_toml(path, EXAMPLE).items():
        try:
            space[name] = _distribution(name, entry)
            for setting, part in own_choices({name: space[name]}):
                parts.adopted({setting: part}, path.parent)  # which imports it
        except InvalidSettingsError as error:
            problems += error.problems
        except PhraseMatchError as error:
            problems.append(str(error))
    if problems or not space:
        listed = "\n  ".join(problems) or f"it names no setting. Write, for example: {EXAMPLE}."
        raise PhraseMatchError(f"{path}: {listed}")
    return space


def contains(distribution: BaseDistribution, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    steps = (value - distribution.low) / distribution.step if distribution.step else 0
    return bool(distribution.low <= value <= distribution.high and abs(steps - round(steps)) < 1e-8)


def size(space: Space) -> float:
    """The number of different trials."""

    def count(distribution: BaseDistribution) -> float:
        if isinstance(distribution, CategoricalDistribution):
            return len(distribution.choices)
        assert isinstance(distribution, FloatDistribution | IntDistribution)
        span, step = distribution.high - distribution.low, distribution.step
        return round(span / step) + 1 if step else math.inf

    return math.prod(map(count, space.values()))


def entries(space: Space) -> dict[str, Any]:
    """As a space's file would state it."""

    def entry(distribution: BaseDistribution) -> Any:
        if isinstance(distribution, CategoricalDistribution):
            return list(distribution.choices)
        stated = {key: getattr(distribution, key) for key in ("low", "high", "log", "step")}
        return {key: value for key, value in stated.items() if value or key in ("low", "high")}

    return {name: entry(distribution) for name, distribution in space.items()}


def short(value: float) -> float:
    """Three digits, so that a winner's settings can be read and typed."""
    return float(f"{value:.3g}")


def _distribution(name: str, entry: Any) -> BaseDistribution:
    if name not in Config.model_fields:
        raise PhraseMatchError(f"{name} is not a setting.{suggestion(name, Config.model_fields)}")
    if name == "folds" or name in MACHINE_SETTINGS:
        why = "trials must share their folds" if name == "folds" else "it only suits a machine"
        raise PhraseMatchError(f"{name} cannot be searched, since {why}. Give it as a flag.")
    if name in ("member", "start_from"):
        raise PhraseMatchError(f"{name} cannot be searched. Train each choice as a run of its own.")
    if isinstance(entry, Mapping):
        return _range(name, {key.lower(): value for key, value in entry.items()})
    choices = [_value(name, choice) for choice in entry] if isinstance(entry, list) else []
    if len(set(choices)) < 2:
        raise PhraseMatchError(
            f"{name} needs a list of two or more choices, or a range {{low = ..., high = ...}}. "
            "To hold it fixed, give it as a flag."
        )
    return CategoricalDistribution(list(dict.fromkeys(choices)))


def _range(name: str, entry: Mapping[str, Any]) -> BaseDistribution:
    kind = Config.model_fields[name].annotation
    if kind not in (int, float):
        raise PhraseMatchError(f"{name} is not a number, so it needs a list of choices.")
    if not {"low", "high"} <= entry.keys() <= {"low", "high", "log", "step"}:
        raise PhraseMatchError(
            f"{name} has {', '.join(entry) or 'nothing'}. A range has low and high, and may have "
            "log or step."
        )
    low, high = _value(name, entry["low"]), _value(name, entry["high"])
    log, step = entry.get("log", False), entry.get("step")
    if low >= high:
        raise PhraseMatchError(f"{name} runs from {low} to {high}. Make low less than high.")
    if not isinstance(log, bool) or (log and (low <= 0 or step is not None)):
        raise PhraseMatchError(f"{name}: log is true or false, and needs low above 0 and no step.")
    if step is not None:
        steps = (high - low) / step if type(step) in (int, kind) and step > 0 else 0
        if round(steps) < 1 or abs(steps - round(steps)) > 1e-8:
            raise PhraseMatchError(f"{name}: step must divide the range from {low} to {high}.")
    if kind is int:
        return IntDistribution(low, high, log=log, step=step or 1)
    return FloatDistribution(low, high, log=log, step=step)


def _value(name: str, value: Any) -> Any:
    return getattr(validated({name: value}), name)
