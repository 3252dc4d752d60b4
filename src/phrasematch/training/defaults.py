"""Works out a run's settings and name: a flag beats the config file, which beats the default."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phrasematch import hardware
from phrasematch.config import Config, has_format_1, preset_names, read_settings, validated
from phrasematch.model.families import FAMILIES
from phrasematch.model.hub import backbone_folder, read_architecture

log = logging.getLogger(__name__)

# A row costs a whole group's tokens there, so one batch would be a step on three or four rows.
NEIGHBOURS_ACCUMULATION = 8


def resolve(
    source: str | Path | None, flags: Mapping[str, Any], former: bool = False
) -> tuple[Config, str]:
    """The config, and the default name of its run. With `former`, by the presets of format 1."""
    stated = {**(read_settings(source, former) if source else {}), **flags}
    # Such a file was written when those presets filled its gaps, and must go on meaning the same.
    former = former or bool(source and source not in preset_names() and has_format_1(Path(source)))
    asked = validated(stated)
    if source in preset_names():
        preset = str(source)
    elif "backbone" in stated:
        preset = preset_for_backbone(asked.backbone)
        log.info("Settings: those of the preset %s, which suit %s.", preset, asked.backbone)
    else:
        device = hardware.choose_device(asked.device)
        gigabytes = hardware.gpu_gigabytes(device)
        preset = preset_for_memory(gigabytes)
        machine = f"a GPU with {gigabytes:.0f} GB" if gigabytes else "a CPU"
        log.info("Preset: %s, chosen for %s. --config picks another.", preset, machine)
    base = read_settings(preset, former)
    if asked.layout == "neighbours" and not {"batch_tokens", "accumulation"} & set(stated):
        base["accumulation"] = NEIGHBOURS_ACCUMULATION
    config = validated({**base, **stated})

    if source and source not in preset_names() and "backbone" not in flags:
        name = Path(source).stem
    elif config.backbone == base["backbone"]:
        name = preset
    else:
        name = Path(config.backbone).expanduser().resolve().name
    return config, re.sub(r"[^\w.+-]+", "-", name)[:80].strip(".+-") or "run"


def preset_for_memory(gpu_gigabytes: float) -> str:
    """Estimated from 16 bytes a trained weight, plus activations and a margin. Unmeasured."""
    for least, preset in ((14, "deberta-v3-large"), (5.5, "deberta-v3-base")):
        if gpu_gigabytes >= least:
            return preset
    return "deberta-v3-small" if gpu_gigabytes else "minilm-l6"


def preset_for_backbone(backbone: str) -> str:
    """The preset of this very backbone, or else that of the nearest in family and size."""
    for preset in preset_names():
        own = read_settings(preset)["backbone"]
        if preset != "cpu-best" and backbone in (own, own.removeprefix("FacebookAI/")):
            return preset
    architecture = read_architecture(backbone_folder(backbone))
    width, depth = architecture.get("hidden_size", 768), architecture.get("num_hidden_layers", 12)
    if width <= 512:
        return "minilm-l6" if depth <= 6 else "minilm-l12"
    base, large = FAMILIES[architecture["model_type"]].presets
    return large if width >= 1024 else base
