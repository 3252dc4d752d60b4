"""The model that a fold's training begins with: a pretrained backbone, or another run's fold."""

from dataclasses import replace
from pathlib import Path

import torch

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.features.layouts import Layout
from phrasematch.features.tokens import Arrangement
from phrasematch.model.backbones import dropouts
from phrasematch.model.network import Parts
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer
from phrasematch.store import catalogue
from phrasematch.store.runs import FULL, Fold, Manifest, Run
from phrasematch.training.objective import seed_for

# A model that is made of another's weights cannot differ from it in these.
INHERITED = (
    *("member", "backbone", "max_length", "encoder_only", "head_layer"),
    *(name for name in Parts._fields if name not in Arrangement._fields),  # which have no weights
)
# These made that model what it is, and are not to be done to it again unasked.
SPENT = ("start_from", "reinit_layers")


def untrained(config: Config, manifest: Manifest, fold: Fold) -> Scorer:
    torch.manual_seed(seed_for(config, fold, "head"))
    if not config.start_from:
        return Scorer.pretrained(config, manifest.revisions.get(config.backbone))
    return continued(clean_start(config, manifest, fold), config)


def continued(folder: Path, config: Config) -> Scorer:
    scorer = load_scorer(folder, torch.device("cpu"), **dropouts(config))
    scorer.network.set_ratings([])  # it would no longer fit the features that it reads
    scorer.arrange(Arrangement(config.separators, config.order_free))
    layout = Layout(config.layout, scorer.layout.max_length, config.max_targets, config.row_length)
    return replace(scorer, layout=layout)


def start_run(name: str) -> Run:
    found = catalogue.find(name)
    if not isinstance(found, Run):
        raise PhraseMatchError(f"{name} is a stack. Give --start-from one of its members.")
    return found


def lasting_settings(manifest: Manifest) -> dict[str, object]:
    """The defaults of a run that goes on from this one."""
    return {name: value for name, value in manifest.config.recipe().items() if name not in SPENT}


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
    held_out = {key for key, home in manifest.anchor_folds.items() if home == fold}
    leaks = []
    for result in sorted(results, key=lambda result: (result.fold != fold, result.fold != FULL)):
        unseen = None if result.picked_on_held_out else result.fold
        seen = {key for key, home in earlier.anchor_folds.items() if home != unseen}
        leaks.append(len(held_out & {*seen, *earlier.prior_anchors}))
        if not leaks[-1]:
            return run.model(result.fold)
    remedy = f"Train fold {fold} of {run.name} on the same folds and with --keep last"
    if run == catalogue.PRETRAINED:
        remedy = "Remove the anchors that are in the competition's train.csv, use --fold full"
    raise PhraseMatchError(
        f"every model of {run.name} has seen labels of fold {fold} (of {min(leaks):,} or more of "
        f"its anchors), so the score would be flattered. {remedy}, or start from a run on other "
        "anchors."
    )


def with_priors(manifest: Manifest, earlier: list[Manifest]) -> Manifest:
    """Note which labels of other data have shaped the run, for a later run that starts from it."""
    seen = {key for one in earlier for key in (*one.anchor_folds, *one.prior_anchors)}
    priors = {*seen, *manifest.prior_anchors} - manifest.anchor_folds.keys()
    return replace(manifest, prior_anchors=sorted(priors))
