"""What `train` and `tune` start from: the rows with their folds, and the settings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.config import FORMER_PRESETS, Config, validated
from phrasematch.console import muted
from phrasematch.data import contexts, sources
from phrasematch.data.folds import make_folds, read_folds
from phrasematch.data.pairs import read_ratings, read_training_pairs
from phrasematch.errors import PhraseMatchError
from phrasematch.store.runs import Manifest, anchor_key, data_digest
from phrasematch.training.combinations import check_combination
from phrasematch.training.defaults import resolve
from phrasematch.training.starts import start_run, with_priors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    config: Config
    pairs: pd.DataFrame
    """With a column `fold`."""
    manifest: Manifest
    default_name: str
    source: Path
    former: Sequence[Config] = ()
    """What the same request meant under the presets of each earlier format."""

    @classmethod
    def read(
        cls,
        config: str | Path | None,
        input: str | Path | None,
        folds_file: str | Path | None,
        cpc_titles: str | Path | None,
        settings: Mapping[str, Any],
    ) -> "Job":
        source = sources.locate_training(input)
        pairs = read_training_pairs(source)
        if pairs["score"].nunique() == 1:
            raise PhraseMatchError(f"every score in {source} is the same. Add pairs that differ.")
        titles = contexts.read_titles(Path(cpc_titles or contexts.DESCRIPTIONS).expanduser())

        chosen, name = resolve(config, settings)
        with muted():
            former = [resolve(config, settings, version)[0] for version in FORMER_PRESETS]
        if folds_file is None:
            pairs["fold"] = make_folds(pairs, chosen.folds)
        else:
            pairs["fold"] = read_folds(Path(folds_file).expanduser(), pairs)
            count = pairs["fold"].nunique()
            if settings.get("folds", count) != count:
                raise PhraseMatchError(f"{folds_file} has {count} folds. Leave out --folds.")
            chosen = chosen.model_copy(update={"folds": count})
        return replace(cls.of(chosen, pairs, source, titles, name), former=former)

    @classmethod
    def of(
        cls, config: Config, pairs: pd.DataFrame, source: Path, titles: dict[str, str], name: str
    ) -> "Job":
        check_combination(config)
        sample = source.resolve() == sources.SAMPLE.resolve()
        anchors = dict(zip(pairs["anchor"].tolist(), pairs["fold"].tolist(), strict=True))
        manifest = Manifest(
            settings=config.recipe(),
            source="the bundled sample" if sample else source.name,
            sample=sample,
            rows=len(pairs),
            has_contexts=any(pairs["context"]),
            data_digest=data_digest(pairs),
            titles=titles,
            anchor_folds=dict(sorted((anchor_key(text), fold) for text, fold in anchors.items())),
        )
        if config.start_from:
            manifest = with_priors(manifest, [start_run(config.start_from).manifest()])
        return cls(config, pairs, manifest, "sample-" * sample + name, source)._rated()

    @property
    def titles(self) -> dict[str, str]:
        return self.manifest.titles

    def changed(self, **settings: Any) -> "Job":
        config = validated({**self.config.model_dump(), **settings})
        manifest = replace(self.manifest, settings=config.recipe())
        return replace(self, config=config, manifest=manifest)._rated()

    def _rated(self) -> "Job":
        """Only on demand, so that a column of this name can trouble no other run."""
        if not self.config.rating_weight or "rating" in self.pairs:
            return self
        return replace(self, pairs=self.pairs.assign(rating=read_ratings(self.source)))

    def continuing(self, begun: Mapping[str, Any] | None) -> "Job":
        """Work that was `begun` with these settings goes on with them, if only a preset changed."""
        recipe = validated(begun).recipe() if begun else None
        former = [{**config.recipe(), "folds": self.config.folds} for config in self.former]
        if recipe is None or recipe == self.config.recipe() or recipe not in former:
            return self
        log.info("It was begun with an earlier preset, and keeps it. A new --name gets today's.")
        return self.changed(**recipe)

    def describe_data(self) -> str:
        manifest = self.manifest
        return (
            f"Data: {manifest.source}, {manifest.rows:,} rows, {len(manifest.anchor_folds):,} "
            f"anchors, {len(manifest.folds)} folds{', no contexts' * (not manifest.has_contexts)}."
        )
