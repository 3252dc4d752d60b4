"""A shared model's card: what it is, how to load it, its scores, and whose data it learnt from."""

from pathlib import Path

import jinja2
from huggingface_hub import ModelCardData

from phrasematch import __version__, metrics, parts
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.stacking.record import StackRecord, held_out_rows
from phrasematch.store import catalogue, hub
from phrasematch.store.exports import Export
from phrasematch.store.notes import Note
from phrasematch.store.readings import trained_reading
from phrasematch.store.runs import FULL, Manifest, Stored

TEMPLATE = Path(__file__).with_name("card.md")
# Other data may share a few anchors with the competition's by chance.
COMPETITION_SHARE = 0.5


def model_card(stored: Stored, ensemble: Ensemble, repo: str, credit: str | None) -> str:
    manifests = {model.run.name: model.manifest for model in ensemble.models}
    results = [model.result for model in ensemble.models]
    is_optimistic = any(result.picked_on_held_out for result in results)
    is_stack = isinstance(ensemble.record, StackRecord)
    main_manifest = ensemble.models[0].manifest
    is_competition = not ensemble.record.sample and _is_competition(main_manifest)
    template: jinja2.Template = jinja2.Template(
        TEMPLATE.read_text("utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return template.render(
        metadata=_metadata(list(manifests.values())),
        repo=repo,
        version=__version__,
        export=stored.record() if isinstance(stored, Export) else None,
        scale=trained_reading(ensemble.stored).scale,
        own_parts=_own_parts(stored, list(manifests.values())),
        is_stack=is_stack,
        members=[_member(ensemble, name) for name in manifests],
        evaluation=_evaluation(ensemble),
        leaderboard=Note.of(stored).leaderboard,
        is_optimistic=is_optimistic,
        is_sample=ensemble.record.sample,
        is_competition=is_competition,
        has_other_data=any(manifest.extra for manifest in manifests.values()),
        ancestors=sorted(set().union(*(manifest.ancestors for manifest in manifests.values()))),
        rows=main_manifest.rows,
        anchors=len(main_manifest.anchor_folds),
        credit=credit,
        shown=metrics.shown,
    )


def _metadata(manifests: list[Manifest]) -> str:
    backbones = {manifest.config.outline()[0] for manifest in manifests}
    data = ModelCardData(
        library_name="phrasematch",
        pipeline_tag="text-ranking",
        tags=["phrase-similarity"],
        base_model=sorted(filter(hub.is_hub_name, backbones)) or None,
    )
    return data.to_yaml(line_break="\n")


def _own_parts(stored: Stored, manifests: list[Manifest]) -> list[str]:
    """Those that loading needs. An export has its head and its pooling in its graph."""
    settings = ("template",) if isinstance(stored, Export) else parts.OF_MODEL
    names = {getattr(manifest.config, setting) for manifest in manifests for setting in settings}
    return sorted(filter(parts.is_own, names))


def _member(ensemble: Ensemble, name: str) -> dict[str, str]:
    models = [model for model in ensemble.models if model.run.name == name]
    backbone, layout = models[0].manifest.config.outline()
    scores = [
        "on all rows, unscored"
        if model.fold == FULL
        else f"fold {model.fold}: {metrics.shown(model.result.pearson)}"
        for model in models
    ]
    return {
        "name": name,
        "backbone": backbone if hub.is_hub_name(backbone) else Path(backbone).name,
        "layout": layout,
        "scores": "; ".join(scores),
    }


def _evaluation(ensemble: Ensemble) -> metrics.Evaluation | None:
    """None for an export, and for a model that was moved without its out-of-fold files."""
    rows = held_out_rows(ensemble.stored)
    if rows is None:
        return None
    return metrics.evaluate(rows["score"], rows["prediction"], rows["anchor"])


def _is_competition(manifest: Manifest) -> bool:
    """`pretrained` records the hashes of the competition's anchors."""
    competition = catalogue.PRETRAINED.manifest().anchor_folds.keys()
    anchors = manifest.anchor_folds.keys()
    return len(anchors & competition) >= COMPETITION_SHARE * min(len(anchors), len(competition))
