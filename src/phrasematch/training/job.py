"""What `train` and `tune` start from: the rows with their folds, and the settings."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch

from phrasematch.config import MACHINE_SETTINGS, Config, ConfigSource, preset_names, validated
from phrasematch.data import contexts, sources
from phrasematch.data.folds import make_folds, read_folds
from phrasematch.data.pairs import read_ratings, read_training_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, taken_from
from phrasematch.model.hub import newest_revisions
from phrasematch.runtime.hardware import choose_device
from phrasematch.store.runs import Manifest, anchor_key, data_digest
from phrasematch.store.studies import Definition
from phrasematch.training.defaults import resolve, stated_settings
from phrasematch.training.losses import PairLoss, summed
from phrasematch.training.starts import start_run, with_priors
from phrasematch.training.tracking import Callback

log = logging.getLogger(__name__)

Begun = Manifest | Definition


@dataclass(frozen=True)
class Job:
    config: Config
    pairs: pd.DataFrame
    """With a column `fold`."""
    manifest: Manifest
    default_name: str
    source: Source
    stated: frozenset[str] = frozenset()
    """The settings that the user gave, and so did not leave to a preset."""
    own_loss: PairLoss | None = None
    callbacks: Sequence[Callback] = ()

    @classmethod
    def read(
        cls,
        config: ConfigSource | None,
        input: TableLike | None,
        folds_file: TableLike | None,
        cpc_titles: TableLike | None,
        settings: Mapping[str, Any],
    ) -> "Job":
        settings = dict(settings)
        source = sources.locate_training(input, taken_from(Reading, settings))
        pairs = read_training_pairs(source)
        titles = contexts.read_titles(contexts.DESCRIPTIONS if cpc_titles is None else cpc_titles)

        chosen, name = resolve(config, settings)
        if folds_file is None:
            pairs["fold"] = make_folds(pairs, chosen.folds)
        else:
            pairs["fold"] = read_folds(folds := Source.of(folds_file), pairs)
            count = pairs["fold"].nunique()
            if settings.get("folds", count) != count:
                raise PhraseMatchError(f"{folds} has {count} folds. Leave out --folds.")
            chosen = chosen.model_copy(update={"folds": count})
        return cls.of(chosen, pairs, source, titles, name).requested(config, settings)

    @classmethod
    def of(
        cls, config: Config, pairs: pd.DataFrame, source: Source, titles: dict[str, str], name: str
    ) -> "Job":
        config.check()
        if pairs["score"].nunique() < 2:
            raise PhraseMatchError(f"every score in {source} is the same. Add pairs that differ.")
        weights = (
            sorted(zip(pairs["id"], pairs["weight"], strict=True)) if "weight" in pairs else []
        )
        if weights and config.member != "network":
            raise PhraseMatchError(f"a {config.member} member takes no weights. Leave them out.")
        path = source.path
        sample = path is not None and path.resolve() == sources.SAMPLE.resolve()
        anchors = dict(zip(pairs["anchor"].tolist(), pairs["fold"].tolist(), strict=True))
        manifest = Manifest(
            settings=config.recipe(),
            source="the bundled sample" if sample else path.name if path else "a DataFrame",
            sample=sample,
            rows=len(pairs),
            has_contexts=any(pairs["context"]),
            data_digest=data_digest(pairs),
            titles=titles,
            weights_digest=digest(*weights) if weights else "",
            anchor_folds=dict(sorted((anchor_key(text), fold) for text, fold in anchors.items())),
        )
        if config.start_from:
            manifest = with_priors(manifest, [start_run(config.start_from).manifest()])
        return cls(config, pairs, manifest, _run_name(name, manifest), source)._rated()

    @property
    def titles(self) -> dict[str, str]:
        return self.manifest.titles

    def with_code(self, loss: PairLoss | None, callbacks: Iterable[Callback]) -> "Job":
        listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        if not all(map(callable, listed)):
            raise PhraseMatchError("`callbacks` takes a list of functions.")
        if self.config.member != "network" and (loss or listed):
            raise PhraseMatchError(f"a {self.config.member} member takes no loss or callbacks.")
        name = getattr(loss, "__qualname__", type(loss).__qualname__) if loss else ""
        probe = _probe(loss, choose_device(self.config.device)) if loss else []
        manifest = replace(self.manifest, own_loss=name, own_loss_probe=probe)
        return replace(self, manifest=manifest, own_loss=loss, callbacks=listed)

    def pinned(self, revisions: dict[str, str] | None, *others: str) -> "Job":
        """With the revisions of work that was begun, or else the newest of each backbone."""
        if revisions is None:
            unread = self.config.start_from or self.config.member == "lexical"
            revisions = {} if unread else newest_revisions(self.config.backbone, *others)
        return replace(self, manifest=replace(self.manifest, revisions=revisions))

    def changed(self, **settings: Any) -> "Job":
        config = validated({**self.config.model_dump(), **settings})
        manifest = replace(self.manifest, settings=config.recipe())
        return replace(self, config=config, manifest=manifest)._rated()

    def _rated(self) -> "Job":
        """Only on demand, so that a column of this name can trouble no other run."""
        if not self.config.rating_weight or "rating" in self.pairs:
            return self
        pairs = self.pairs.assign(rating=read_ratings(self.source))
        rated = digest(*sorted(zip(pairs["id"], pairs["rating"], strict=True)))
        return replace(self, pairs=pairs, manifest=replace(self.manifest, ratings_digest=rated))

    def requested(self, source: ConfigSource | None, flags: Mapping[str, Any]) -> "Job":
        """Note what the user asked for, to tell a changed preset from a changed command."""
        stated = frozenset(stated_settings(source, flags)) - MACHINE_SETTINGS
        values = self.config.model_dump(include=set(stated))
        request = digest(source if source in preset_names() else "", *sorted(values.items()))
        return replace(self, stated=stated, manifest=replace(self.manifest, request=request))

    def continuing(self, begun: Begun | None) -> "Job":
        """The same command goes on with the stored settings, though its preset has changed."""
        if begun is None or begun.request not in ("", self.manifest.request):
            return self
        stored, asked = validated(begun.settings).recipe(), self.config.recipe()
        fixed = {*self.stated, "member", "backbone", "start_from", "folds"}
        if stored == asked or any(stored.get(name) != asked.get(name) for name in fixed):
            return self
        kept = [f"{name} = {value}" for name, value in stored.items() if value != asked[name]]
        log.info("It keeps the settings that it began with: %s.", ", ".join(kept))
        return self.changed(**stored)

    def describe_data(self) -> str:
        manifest = self.manifest
        return (
            f"Data: {manifest.source}, {manifest.rows:,} rows, {len(manifest.anchor_folds):,} "
            f"anchors, {len(manifest.folds)} folds{', no contexts' * (not manifest.has_contexts)}"
            f"{', weighted' * bool(manifest.weights_digest)}."
        )


def _probe(loss: PairLoss, device: torch.device) -> list[float]:
    """A loss is known by what it computes, since its code omits the values that it refers to.

    Empty for one that answers differently each time, which only its name can tell.
    """

    def answers() -> list[float]:
        places = torch.arange(45, device=device).view(5, 9)  # rows and slots, as in a batch
        logits, labels = (places / 4.4 - 5).requires_grad_(), places * 4 % 9 / 8
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            if device.type == "cuda":
                torch.cuda.manual_seed(0)
            total = summed(loss)(logits, labels, torch.ones_like(labels))
            [gradients] = torch.autograd.grad(total, logits)
        return torch.cat([total.view(1), gradients.flatten()]).nan_to_num().tolist()

    first = answers()
    return first if first == answers() else []


def _run_name(name: str, manifest: Manifest) -> str:
    """A trial on the sample must not take the name that the real data's run will want."""
    return f"sample-{name}" if manifest.sample else name
