"""The weights that a fold starts from, a backbone's or another run's, and which of them learn."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoModel
from transformers.pytorch_utils import Conv1D

from phrasematch import parts
from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.features.layouts import Layout
from phrasematch.features.tokens import Arrangement
from phrasematch.model.backbones import dropouts, quietly
from phrasematch.model.layers import levels, lists_of
from phrasematch.model.network import Network, Parts
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer
from phrasematch.runtime.extras import extra
from phrasematch.store import catalogue
from phrasematch.store.runs import FULL, Fold, Manifest, Run
from phrasematch.training.trainer import seed_for

log = logging.getLogger(__name__)

# A model that is made of another's weights cannot differ from it in these.
INHERITED = (
    "member",
    "backbone",
    "max_length",
    "encoder_only",
    "head_layer",
    *(name for name in Parts._fields if name not in Arrangement._fields),  # which have no weights
)
# These made that model what it is, and are not to be done to it again unasked.
NOT_REPEATED = ("start_from", "reinit_layers")


def untrained(config: Config, manifest: Manifest, fold: Fold) -> Scorer:
    torch.manual_seed(seed_for(config, fold, "head"))
    if not config.start_from:
        return Scorer.pretrained(config, manifest.revisions.get(config.backbone))
    return continued(clean_start(config, manifest, fold), config)


def continued(folder: Path, config: Config) -> Scorer:
    scorer = load_scorer(folder, torch.device("cpu"), **dropouts(config))
    scorer.network.set_ratings([])  # it would no longer fit the features that it reads
    scorer.arrange(Arrangement(config.separators, config.order_free, config.isolated))
    layout = Layout(config.layout, scorer.layout.max_length, config.max_targets, config.row_length)
    return replace(scorer, layout=layout)


def start_run(name: str) -> Run:
    model = catalogue.find(name)
    if not isinstance(model, Run):
        raise PhraseMatchError(f"{name} is a stack. Give --start-from one of its members.")
    return model


def lasting_settings(manifest: Manifest) -> dict[str, object]:
    """The defaults of a run that goes on from this one."""
    recipe = manifest.config.recipe()
    inherited = parts.inheritable(recipe)
    for name in sorted(recipe.keys() - inherited.keys()):
        log.info("The earlier run's own %s is not handed on. Give it again to keep it.", name)
    return {name: value for name, value in inherited.items() if name not in NOT_REPEATED}


def clean_start(config: Config, manifest: Manifest, fold: Fold) -> Path:
    """A model of the run `start_from` that no label of this fold's anchors has reached."""
    run = start_run(config.start_from)
    earlier = run.manifest()
    for name in INHERITED:
        if (was := getattr(earlier.config, name)) != (now := getattr(config, name)):
            raise PhraseMatchError(
                f"{run.name} has {name} = {was!r}, and a run that starts from it cannot have "
                f"{now!r}. Leave out that setting, or the --config that gives it."
            )
    results = [result for result in run.results() if not result.collapsed]
    if not results:
        raise PhraseMatchError(f"{run.name} has no usable fold to start from. Train one first.")
    leaked = []
    # The same fold comes first, and then the model that has learnt from most rows.
    for result in sorted(results, key=lambda result: (result.fold != fold, result.fold != FULL)):
        leaked.append(manifest.count_leaked(fold, earlier.seen_anchors(result)))
        if not leaked[-1]:
            return run.model(result.fold)
    remedy = f"Train fold {fold} of {run.name} on the same folds and with --keep last"
    if run == catalogue.PRETRAINED:
        remedy = "Remove the anchors that are in the competition's train.csv, use --fold full"
    raise PhraseMatchError(
        f"every model of {run.name} has seen labels of fold {fold} (of {min(leaked):,} or more of "
        f"its anchors), so the score would be optimistic. {remedy}, or start from a run on other "
        "anchors."
    )


def with_priors(manifest: Manifest, earlier: list[Manifest]) -> Manifest:
    """Note which labels of other data have shaped the run, for a later run that starts from it."""
    priors, aliases = set(manifest.prior_anchors), dict(manifest.aliases)
    for ancestor in earlier:
        priors.update(ancestor.anchor_folds, ancestor.prior_anchors)
        aliases.update(ancestor.aliases)
    priors -= manifest.anchor_folds.keys()
    return replace(manifest, prior_anchors=sorted(priors), aliases=aliases)


# Fixed, so that one rate suits every rank.
LORA_ALPHA = 32
NEED_LAYERS = ("reinit_layers", "lora_rank", "freeze_layers", "unfreeze", "layer_drop")


def check_transfer(network: Network, config: Config) -> None:
    chosen = [name for name in NEED_LAYERS if getattr(config, name)]
    count = len(network.layers)
    if chosen and max(config.freeze_layers + config.reinit_layers, 1) > count:
        flags = " or ".join(f"--{name.replace('_', '-')}" for name in chosen)
        raise PhraseMatchError(
            f"{config.backbone} has {count} layer(s) of its own, too few for this. "
            f"Lower or leave out {flags}."
        )
    if config.lora_rank:
        extra("peft")


@contextmanager
def transferring(network: Network, config: Config) -> Iterator[None]:
    """LoRA's adapters are merged in at the end, so the saved model needs no peft."""
    check_transfer(network, config)
    if config.reinit_layers:
        _reinitialise(network, config.reinit_layers)
    adapted = _with_lora(network, config.lora_rank) if config.lora_rank else None
    network.word_embeddings.requires_grad_(not config.freeze_embeddings)
    if config.freeze_layers:
        for name, level in levels(network.backbone, network.family).items():
            if level <= config.freeze_layers:
                network.backbone.get_parameter(name).requires_grad_(False)
    yield
    if adapted:
        adapted.merge_and_unload()


def _reinitialise(network: Network, count: int) -> None:
    with quietly():  # a whole new model, since each family draws its weights in its own way
        fresh = AutoModel.from_config(network.backbone.config, trust_remote_code=False)
    fresh_layers = [layer for layers in lists_of(fresh, network.family) for layer in layers]
    for position in range(-count, 0):
        network.layers[position].load_state_dict(fresh_layers[position].state_dict())


def _with_lora(network: Network, rank: int) -> Any:
    peft = extra("peft")
    inside = {module for layer in network.layers for module in layer.modules()}
    products = {
        name: module
        for name, module in network.backbone.named_modules()
        if module in inside and isinstance(module, nn.Linear | Conv1D)
    }
    settings = peft.LoraConfig(
        r=rank,
        lora_alpha=LORA_ALPHA,
        target_modules=list(products),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in products.values()),
    )
    return peft.LoraModel(network.backbone, settings, "default")
