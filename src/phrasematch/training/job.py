"""What `train` and `tune` start from: the rows with their folds, and the settings."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch

from phrasematch.config import FORMER_PRESETS, Config, ConfigSource, validated
from phrasematch.data import contexts, sources
from phrasematch.data.folds import make_folds, read_folds
from phrasematch.data.pairs import read_ratings, read_training_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, taken_from
from phrasematch.model.hub import newest_revisions
from phrasematch.runtime.console import muted
from phrasematch.runtime.hardware import choose_device
from phrasematch.store.runs import Manifest, anchor_key, data_digest
from phrasematch.training.combinations import check_combination
from phrasematch.training.defaults import resolve
from phrasematch.training.losses import PairLoss, summed
from phrasematch.training.starts import start_run, with_priors
from phrasematch.training.tracking import Callback

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    config: Config
    pairs: pd.DataFrame
    """With a column `fold`."""
    manifest: Manifest
    default_name: str
    source: Source
    former: Sequence[Config] = ()
    """What the same request meant under the presets of each earlier format."""
    former_names: Sequence[str] = ()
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
        with muted():
            former, names = zip(
                *(resolve(config, settings, at) for at in FORMER_PRESETS), strict=True
            )
        if folds_file is None:
            pairs["fold"] = make_folds(pairs, chosen.folds)
        else:
            pairs["fold"] = read_folds(folds := Source.of(folds_file), pairs)
            count = pairs["fold"].nunique()
            if settings.get("folds", count) != count:
                raise PhraseMatchError(f"{folds} has {count} folds. Leave out --folds.")
            chosen = chosen.model_copy(update={"folds": count})
        job = cls.of(chosen, pairs, source, titles, name)
        names = tuple(_run_name(each, job.manifest) for each in names)
        return replace(job, former=former, former_names=names)

    @classmethod
    def of(
        cls, config: Config, pairs: pd.DataFrame, source: Source, titles: dict[str, str], name: str
    ) -> "Job":
        check_combination(config)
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

    def continuing(self, begun: Mapping[str, Any] | None) -> "Job":
        """Work that was `begun` with these settings goes on with them, if only a preset changed."""
        if not (recipe := self._as_former(begun)):
            return self
        log.info("It was begun with an earlier preset, and keeps it. A new --name gets today's.")
        return self.changed(**recipe)

    def name_of_work(self, begun: Callable[[str], Mapping[str, Any] | None]) -> str:
        """The default name, unless this request began its work when the default was another."""
        others = sorted(set(self.former_names) - {self.default_name})
        found = next((name for name in others if self._as_former(begun(name))), None)
        return found if found and not begun(self.default_name) else self.default_name

    def _as_former(self, begun: Mapping[str, Any] | None) -> dict[str, Any] | None:
        recipe = validated(begun).recipe() if begun else None
        former = [{**config.recipe(), "folds": self.config.folds} for config in self.former]
        return recipe if recipe in former and recipe != self.config.recipe() else None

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
    return "sample-" * manifest.sample + name
