"""Fills the gaps in the settings that a user stated, and gives the run its default name."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phrasematch import parts
from phrasematch.config import (
    CONFIG_FORMAT,
    Config,
    ConfigSource,
    format_of,
    preset_names,
    read_settings,
    validated,
)
from phrasematch.model.families import family_named
from phrasematch.model.hub import backbone_folder, read_architecture
from phrasematch.runtime import hardware
from phrasematch.store import catalogue, migrations
from phrasematch.training.transfer import lasting_settings, start_run

log = logging.getLogger(__name__)


# A row costs a whole group's tokens there, so one batch would be a step on three or four rows.
NEIGHBOURS_ACCUMULATION = 8

# So few pairs make so few steps that the usual rates would spoil what `pretrained` knows.
FEW_PAIRS = 1000
CORRECTING_RATES = {"learning_rate": 2e-5, "head_learning_rate": 2e-5}

# A run that reaches this by its backbone is called after the backbone.
RANKED_PRESET = "cpu-best"
# It shares its backbone with another preset, which is the one that the backbone brings.
WINNER = "best"

# By a GPU's least gigabytes: the peak measured on a CPU, and a margin.
GPU_PRESETS = {14: "deberta-v3-large", 4.5: "deberta-v3-base"}


def stated_settings(source: ConfigSource | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user wrote, in a file or as flags. A preset's are not among them."""
    is_preset = source in ("", *preset_names())
    from_file = {} if source is None or is_preset else read_settings(source)
    return {**from_file, **parts.adopted(flags)}


def resolve(source: ConfigSource | None, flags: Mapping[str, Any]) -> tuple[Config, str, str]:
    """The config, the default name of its run, and the preset that filled its gaps."""
    stated = stated_settings(source, flags)
    file = None if isinstance(source, Mapping) or source in preset_names() else source
    asked = validated(stated)
    version = format_of(Path(file)) if file else CONFIG_FORMAT
    preset, base = _base(source, asked, "backbone" in stated, version)
    if asked.layout == "neighbours" and not {"batch_tokens", "accumulation"} & set(stated):
        base["accumulation"] = NEIGHBOURS_ACCUMULATION
    config = validated({**base, **stated})

    if file and "backbone" not in flags:
        name = Path(file).stem
    elif config.start_from:
        name = f"{start_run(config.start_from).name}-continued"
    elif config.backbone == validated(base).backbone and (source or preset != RANKED_PRESET):
        name = preset
    else:
        place = Path(config.backbone).expanduser().resolve()
        name = place.stem if place.is_file() else place.name
        if config.member == "frozen":
            name = f"frozen-{name}"
    valid_name = re.sub(r"[^\w.+-]+", "-", name)[:80].strip(".+-")
    return config, valid_name or "run", preset


def _base(
    source: ConfigSource | None, asked: Config, has_backbone: bool, version: int
) -> tuple[str, dict[str, Any]]:
    """What fills the gaps in the stated settings, and its name."""
    adjustments: Mapping[str, Any] = {}
    if source in preset_names():
        preset = str(source)
    elif asked.member != "network":
        preset = asked.member
    elif asked.start_from:
        run = start_run(asked.start_from)
        log.info("Settings: those of the run %s, from which it starts.", run.name)
        return run.name, lasting_settings(run.manifest())
    elif has_backbone:
        preset = preset_for_backbone(asked.backbone, version)
        log.info("Settings: those of the preset %s, which suit %s.", preset, asked.backbone)
        if not _preset_naming(asked.backbone, version):
            kind = read_architecture(backbone_folder(asked.backbone))["model_type"]
            # AWP's size does not carry from one backbone to another.
            usual = Config().model_dump(include={"awp", "awp_start"})
            adjustments = {**usual, **family_named(kind).settings}
    else:
        device = hardware.choose_device(asked.device)
        gigabytes = hardware.gpu_gigabytes(device)
        preset = preset_for_memory(gigabytes)
        machine = f"a GPU with {gigabytes:.0f} GB" if gigabytes else "a CPU"
        log.info("Preset: %s, chosen for %s. --config picks another.", preset, machine)
    return preset, {**migrations.preset(preset, read_settings(preset), version), **adjustments}


def for_corrections(config: Config, pairs: int, stated: Mapping[str, Any]) -> Config:
    is_shipped = bool(config.start_from) and start_run(config.start_from) == catalogue.PRETRAINED
    if not is_shipped or pairs >= FEW_PAIRS or CORRECTING_RATES.keys() & stated.keys():
        return config
    log.info("So few pairs are learnt at low rates. --learning-rate sets another.")
    return config.model_copy(update=CORRECTING_RATES)


def _preset_naming(backbone: str, version: int) -> str | None:
    """The preset that trains this very backbone, for a config of this format."""
    names = [name for name in preset_names() if name != WINNER]
    for name in migrations.presets_found_by_backbone(names, version):
        settings = read_settings(name)
        named = settings.get("backbone", "")
        # The hub knows RoBERTa by both names.
        if backbone in (named, named.removeprefix("FacebookAI/")) and "member" not in settings:
            return name
    return None


def preset_for_memory(gpu_gigabytes: float) -> str:
    fitting = (preset for least, preset in GPU_PRESETS.items() if gpu_gigabytes > least)
    return next(fitting, "minilm-l6")


def preset_for_backbone(backbone: str, version: int = CONFIG_FORMAT) -> str:
    """The preset of this very backbone, or else that of the nearest in family and size."""
    if preset := _preset_naming(backbone, version):
        return preset
    architecture = read_architecture(backbone_folder(backbone))
    width = architecture.get("hidden_size", 768)
    depth = architecture.get("num_hidden_layers", 12)
    if width <= 512:
        return "minilm-l6" if depth <= 6 else "minilm-l12"
    base, large = family_named(architecture["model_type"]).presets
    return large if width >= 1024 else base
