"""The one comparison of recipes: whether two runs, or two studies, are the same experiment."""

from collections.abc import Collection

from phrasematch import parts
from phrasematch.config import validated
from phrasematch.errors import changes
from phrasematch.store.runs import Manifest
from phrasematch.store.studies import Definition

Recipe = Manifest | Definition


def differences(old: Recipe, new: Recipe, *, ignoring: Collection[str] = ()) -> list[str]:
    """A line for each. `ignoring` names settings, and `Config.model_fields` leaves all out."""
    was, now = _settings(old, ignoring), _settings(new, ignoring)
    was = parts.renamed(was, old.part_probes, now, new.part_probes)
    lines = changes(was, now)
    lines += parts.differences(was, old.part_probes, now, new.part_probes)
    if isinstance(old, Manifest) and isinstance(new, Manifest):
        lines += _between_runs(old, new)
    if isinstance(old, Definition) and isinstance(new, Definition):
        lines += _between_studies(old, new)
    if old.ratings_digest and new.ratings_digest not in ("", old.ratings_digest):
        lines.append("the rows have other ratings")
    return list(dict.fromkeys(lines))


def _settings(recipe: Recipe, ignoring: Collection[str]) -> dict[str, object]:
    settings = validated(recipe.settings, "the stored settings").recipe()
    return {name: value for name, value in settings.items() if name not in ignoring}


def _between_runs(old: Manifest, new: Manifest) -> list[str]:
    lines = changes(old.teaching, new.teaching)
    if (old.data_digest, old.sample) != (new.data_digest, new.sample):
        lines.append(f"data: was {_data(old)}, now {_data(new)}")
    elif moved := sum(new.anchor_folds[key] != fold for key, fold in old.anchor_folds.items()):
        lines.append(f"folds: {moved:,} anchors are in another fold")
    for name in sorted(old.revisions.keys() & new.revisions.keys()):
        was, now = old.revisions[name], new.revisions[name]
        if was != now:
            lines.append(f"revision of {name}: was {was}, now {now}")
    if old.weights_digest != new.weights_digest:
        lines.append("the rows have other weights")
    if old.extra != new.extra:
        was, now = _extra(old), _extra(new)
        unseen = ", with other content or another teacher" if was == now else ""
        lines.append(f"extra data: was {was}, now {now}{unseen}")
    elif old.prior_anchors != new.prior_anchors:
        lines.append("the run that it starts from, or its teacher, has learnt from other anchors")
    if retitled := {code for code, _ in old.titles.items() ^ new.titles.items()}:
        lines.append(f"CPC titles: {len(retitled):,} differ")
    return lines


def _between_studies(old: Definition, new: Definition) -> list[str]:
    lines = [f"the space of {change}" for change in changes(old.space, new.space)]
    lines += changes({"--fold": old.folds}, {"--fold": new.folds})
    lines += changes({"pruning": old.pruning}, {"pruning": new.pruning})
    for setting, probes in new.choice_probes.items():
        for name, probe in probes.items():
            choice, old_probe = {setting: name}, old.choice_probes.get(setting, {}).get(name, [])
            lines += parts.differences(choice, {setting: old_probe}, choice, {setting: probe})
    if old.data != new.data:
        lines.append(f"data: the rows, extra rows, folds or CPC titles differ from {old.source}'s")
    return lines


def _data(manifest: Manifest) -> str:
    return f"{manifest.source} ({manifest.rows:,} rows, digest {manifest.data_digest})"


def _extra(manifest: Manifest) -> str:
    return ", ".join(map(str, manifest.extra)) or "none"
