"""A user's own settings as a member: how much it should take, and where its steps stand."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from phrasematch import parts
from phrasematch.auto.planning import Member, Step
from phrasematch.config import Config, ConfigSource
from phrasematch.errors import PhraseMatchError
from phrasematch.model.hub import backbone_folder, read_architecture
from phrasematch.store.runs import FULL, Fold
from phrasematch.training.transfer import start_run
from phrasematch.training.workers import needed_memory

# In probes. The portfolio's runs without AWP took 250 to 280, for each layer and epoch.
LAYER_EPOCH = 260
# The tokens of an epoch on the competition's data, against those of `packed`.
LAYOUT_TOKENS = {"packed": 1, "pair": 4.2, "neighbours": 28}
HEAD_WIDTH = 64


def requested_member(source: ConfigSource, config: Config) -> Member:
    """`config` is what the `source` came to. The member keeps all of it, and not the file."""
    stem = "" if isinstance(source, Mapping) else Path(source).stem
    name = re.sub(r"\W+", "-", f"config {stem}")[:40].strip("-")
    settings = config.recipe()
    if local_parts := parts.unshareable(settings):
        raise PhraseMatchError(
            f"auto trains in other processes, which cannot import the {local_parts[0]}.",
            "Move it to the top level of a file, and import it from there.",
        )
    if config.member == "network":
        settings |= config.model_dump(include={"gradient_checkpointing", "compile"})
    member = Member(name, {"config": settings}, 0, 0, memory=1, disk=0.002, is_requested=True)
    return member if config.member == "lexical" else _sized(member, config)


def with_requested(steps: Sequence[Step], member: Member, folds: Sequence[int]) -> list[Step]:
    """Each of its steps stands just before the same step of the portfolio's strongest member."""
    merged = list(steps)
    strongest = max((step.member for step in steps), key=lambda listed: listed.pearson)
    models: list[Fold] = [folds[0], FULL, *folds[1:]]
    for fold in models:
        twin = Step(strongest, fold)
        merged.insert(merged.index(twin) if twin in merged else len(merged), Step(member, fold))
    return merged


def _sized(member: Member, config: Config) -> Member:
    if config.start_from:
        run = start_run(config.start_from)
        architecture = read_architecture(run.model(run.results()[0].fold))
    else:
        architecture = read_architecture(backbone_folder(config.backbone))
    width = architecture.get("hidden_size", 1024)
    layers = config.head_layer or architecture.get("num_hidden_layers", 24)
    weights = 12 * width**2 * layers + architecture.get("vocab_size", 128_000) * width

    passes = 1.0
    if config.member == "network":
        with_awp = bool(config.awp) * (1 - config.awp_start) / config.awp_every
        attacks = bool(config.fgm) + with_awp
        passes = config.epochs * (1 + attacks) * LAYOUT_TOKENS[config.layout]
    return replace(
        member,
        width=max(round(width / HEAD_WIDTH), 1) * HEAD_WIDTH,  # the probe has whole heads
        probes=LAYER_EPOCH * max(layers, 1) * passes,
        memory=needed_memory(config) / 2**30,
        disk=4 * weights / 1e9,
    )
