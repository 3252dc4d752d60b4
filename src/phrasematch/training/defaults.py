"""Works out a run's settings and name: a flag beats the config file, which beats the default."""

import logging
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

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
from phrasematch.store import migrations
from phrasematch.training.starts import lasting_settings, start_run

log = logging.getLogger(__name__)

# A row costs a whole group's tokens there, so one batch would be a step on three or four rows.
NEIGHBOURS_ACCUMULATION = 8

# By a GPU's least gigabytes: the peak measured on a CPU, and a margin.
GPU_PRESETS = {14: "best", 3.5: "cpu-best"}


def stated_settings(source: ConfigSource | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user wrote, in a file or as flags. A preset's are not among them."""
    in_file = source not in (None, "", *preset_names())
    return {**(read_settings(source) if source is not None and in_file else {}), **flags}


def resolve(source: ConfigSource | None, flags: Mapping[str, Any]) -> tuple[Config, str]:
    """The config, and the default name of its run."""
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
    elif config.backbone == validated(base).backbone:
        name = preset
    else:
        place = Path(config.backbone).expanduser().resolve()
        name = "frozen-" * (config.member == "frozen") + (
            place.stem if place.is_file() else place.name
        )
    return config, re.sub(r"[^\w.+-]+", "-", name)[:80].strip(".+-") or "run"


def _base(
    source: ConfigSource | None, asked: Config, has_backbone: bool, version: int
) -> tuple[str, dict[str, Any]]:
    """What fills the gaps in the stated settings, and its name."""
    own: Mapping[str, Any] = {}
    if source in preset_names():
        preset = str(source)
    elif asked.member != "network":
        preset = asked.member
    elif asked.start_from:
        run = start_run(asked.start_from)
        log.info("Settings: those of the run %s, from which it starts.", run.name)
        return run.name, lasting_settings(run.manifest())
    elif has_backbone:
        preset = preset_for_backbone(asked.backbone)
        log.info("Settings: those of the preset %s, which suit %s.", preset, asked.backbone)
        if asked.backbone.removeprefix("FacebookAI/") not in _presets_by_backbone():
            kind = read_architecture(backbone_folder(asked.backbone))["model_type"]
            # AWP's size does not carry from one backbone to another.
            usual = Config().model_dump(include={"awp", "awp_start"})
            own = {**usual, **family_named(kind).settings}
    else:
        device = hardware.choose_device(asked.device)
        gigabytes = hardware.gpu_gigabytes(device)
        preset = preset_for_memory(gigabytes)
        machine = f"a GPU with {gigabytes:.0f} GB" if gigabytes else "a CPU"
        log.info("Preset: %s, chosen for %s. --config picks another.", preset, machine)
    return preset, {**migrations.preset(preset, read_settings(preset), version), **own}


@cache
def _presets_by_backbone() -> dict[str, str]:
    # Not these two: runs of their backbones have other default names, and must keep them.
    stated = {name: read_settings(name) for name in set(preset_names()) - {"best", "cpu-best"}}
    return {
        settings["backbone"].removeprefix("FacebookAI/"): name
        for name, settings in stated.items()
        if "member" not in settings
    }


def preset_for_memory(gpu_gigabytes: float) -> str:
    fitting = (preset for least, preset in GPU_PRESETS.items() if gpu_gigabytes > least)
    return next(fitting, "minilm-l6")


def preset_for_backbone(backbone: str) -> str:
    """The preset of this very backbone, or else that of the nearest in family and size."""
    if preset := _presets_by_backbone().get(backbone.removeprefix("FacebookAI/")):
        return preset
    architecture = read_architecture(backbone_folder(backbone))
    width, depth = architecture.get("hidden_size", 768), architecture.get("num_hidden_layers", 12)
    if width <= 512:
        return "minilm-l6" if depth <= 6 else "minilm-l12"
    base, large = family_named(architecture["model_type"]).presets
    return large if width >= 1024 else base
