"""What `train`, `tune` and `distill` start from: the settings, and the rows with their folds."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch import parts
from phrasematch.config import (
    MACHINE_SETTINGS,
    Config,
    ConfigSource,
    preset_names,
    validated,
)
from phrasematch.data import contexts, sources
from phrasematch.data.folds import blocks_of, make_folds, read_folds, without_leaks
from phrasematch.data.pairs import read_ratings, read_training_pairs
from phrasematch.data.reading import TrainingReading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, taken_from
from phrasematch.metrics import Floats, number_anchors
from phrasematch.model.hub import newest_revisions
from phrasematch.store import migrations
from phrasematch.store.runs import Fold, Manifest, aliases_of, anchor_hash, data_digest
from phrasematch.store.studies import Definition
from phrasematch.training.defaults import for_corrections, resolve, stated_settings
from phrasematch.training.extra import Extra, ExtraSources
from phrasematch.training.probes import part_probes
from phrasematch.training.teacher import Teacher
from phrasematch.training.transfer import start_run, with_priors

log = logging.getLogger(__name__)


Begun = Manifest | Definition
Callback = Callable[..., object]
"""A user's own. It gets each line of the metrics, and the fold's `state` if it names that."""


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
    callbacks: Sequence[Callback] = ()
    extra: Extra | None = None
    has_made_folds: bool = False
    """False if they came from the user's file, or from a teacher."""

    @classmethod
    def read(
        cls,
        config: ConfigSource | None,
        input: TableLike | None,
        folds_file: TableLike | None,
        cpc_titles: TableLike | None,
        settings: Mapping[str, Any],
        holds_out: bool = True,
    ) -> "Job":
        settings = dict(settings)
        source = sources.locate_training(input, taken_from(TrainingReading, settings))
        pairs = read_training_pairs(source)
        titles = contexts.read_titles(contexts.DESCRIPTIONS if cpc_titles is None else cpc_titles)

        chosen, name, preset = resolve(config, settings)
        chosen = for_corrections(chosen, len(pairs), stated_settings(config, settings))
        if folds_file is None:
            # A few corrections may have fewer anchors than folds, which the full model can bear.
            most = chosen.folds if holds_out else len(set(blocks_of(pairs)))
            pairs["fold"] = make_folds(pairs, min(chosen.folds, most))
        else:
            folds = Source.of(folds_file)
            pairs["fold"] = read_folds(folds, pairs)
            count = pairs["fold"].nunique()
            if settings.get("folds", count) != count:
                raise PhraseMatchError(f"{folds} has {count} folds. Leave out --folds.")
            chosen = chosen.model_copy(update={"folds": count})
        job = cls.of(chosen, pairs, source, titles, name).requested(config, settings)
        manifest = replace(job.manifest, preset=preset)
        return replace(job, manifest=manifest, has_made_folds=folds_file is None)

    @classmethod
    def of(
        cls, config: Config, pairs: pd.DataFrame, source: Source, titles: dict[str, str], name: str
    ) -> "Job":
        config.check()
        if pairs["score"].nunique() < 2:
            raise PhraseMatchError(f"every score in {source} is the same. Add pairs that differ.")
        if "weight" in pairs and config.member != "network":
            raise PhraseMatchError(f"a {config.member} member takes no weights. Leave them out.")
        path = source.path
        sample = path is not None and path.resolve() == sources.SAMPLE.resolve()
        source_name = path.name if path else "a DataFrame"
        manifest = Manifest(
            settings=config.recipe(),
            part_probes=part_probes(config),
            source="the bundled sample" if sample else source_name,
            sample=sample,
            rows=len(pairs),
            has_contexts=any(pairs["context"]),
            data_digest=data_digest(pairs),
            titles=titles,
            weights_digest=_column_digest(pairs, "weight") if "weight" in pairs else "",
            anchor_folds=_by_anchor(pairs, pairs["fold"].tolist()),
            aliases=aliases_of(pairs["anchor"].tolist()),
            columns={**source.remembered, **source.reading.renamed},
            scale=source.reading.scale,
            group=source.group,
            anchor_blocks=_anchor_blocks(pairs) if source.group else {},
        )
        if config.start_from:
            manifest = with_priors(manifest, [start_run(config.start_from).manifest()])
        if sample:  # a trial on it must not take the name that the real data's run will want
            name = f"sample-{name}"
        return cls(config, pairs, manifest, name, source)._rated()

    @property
    def titles(self) -> dict[str, str]:
        return self.manifest.titles

    def with_extra(self, tables: ExtraSources, teacher: str | Path | None) -> "Job":
        manifest = self.manifest
        extra = Extra.read(tables, teacher, self.source.reading, manifest)
        if extra is None:
            return self
        if self.config.member != "network" and (extra.rows["weight"] != 1).any():
            raise PhraseMatchError(
                f"a {self.config.member} member takes no weights. Leave them out."
            )
        labelled = aliases_of(extra.rows.loc[extra.rows["score"].notna(), "anchor"].tolist())
        manifest = replace(
            manifest,
            extra=extra.files,
            prior_anchors=[*manifest.prior_anchors, *labelled],
            aliases={**manifest.aliases, **labelled},
        )
        models = extra.teacher.ensemble.models if extra.teacher else []
        manifest = with_priors(manifest, [model.manifest for model in models])
        return replace(self, manifest=manifest, extra=extra)

    def check_teacher(self, folds: Iterable[Fold]) -> None:
        """Now, and not after the first folds have trained."""
        if self.extra and self.extra.teacher:
            for fold in folds:
                self.extra.teacher.models(fold)

    def rows(self, fold: Fold, label: Callable[[Teacher, pd.DataFrame], Floats]) -> pd.DataFrame:
        """All that the fold trains on or holds out."""
        pairs = without_leaks(self.pairs, fold)
        if left_out := len(self.pairs) - len(pairs):
            log.info(
                "fold %s: %s rows are left out, as they would give held-out labels away.",
                fold,
                f"{left_out:,}",
            )
        return self.extra.with_pairs(pairs, fold, label) if self.extra else pairs

    def with_callbacks(self, callbacks: Iterable[Callback]) -> "Job":
        listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        if not all(map(callable, listed)):
            raise PhraseMatchError("`callbacks` takes a list of functions.")
        if listed and self.config.member != "network":
            raise PhraseMatchError(f"a {self.config.member} member takes no callbacks.")
        return replace(self, callbacks=listed)

    def pinned(self, revisions: dict[str, str] | None, *others: str) -> "Job":
        """With the revisions of work that was begun, or else the newest of each backbone."""
        if revisions is None:
            unread = self.config.start_from or self.config.member == "lexical"
            revisions = {} if unread else newest_revisions(self.config.backbone, *others)
        return replace(self, manifest=replace(self.manifest, revisions=revisions))

    def changed(self, **settings: Any) -> "Job":
        config = validated({**self.config.model_dump(), **settings})
        manifest = replace(self.manifest, settings=config.recipe(), part_probes=part_probes(config))
        return replace(self, config=config, manifest=manifest)._rated()

    def _rated(self) -> "Job":
        """Only on demand, so that a column of this name can trouble no other run."""
        if not self.config.rating_weight or "rating" in self.pairs:
            return self
        pairs = self.pairs.assign(rating=read_ratings(self.source))
        rated = _column_digest(pairs, "rating")
        return replace(self, pairs=pairs, manifest=replace(self.manifest, ratings_digest=rated))

    def requested(self, source: ConfigSource | None, flags: Mapping[str, Any]) -> "Job":
        """Note what the user asked for, to tell a changed preset from a changed command."""
        stated = frozenset(stated_settings(source, flags)) - MACHINE_SETTINGS
        values = self.config.model_dump(include=set(stated))
        request = digest(source if source in preset_names() else "", *sorted(values.items()))
        job = replace(self, stated=stated, manifest=replace(self.manifest, request=request))
        if parts.is_own(self.config.loss) and "token_weight" not in stated:
            # A preset's loss on each token would outweigh the user's.
            return job.changed(token_weight=0)
        return job

    def continuing(self, begun: Begun | None) -> "Job":
        """The same command goes on as it began, though a release has changed a preset or a rule."""
        return self._with_stored_settings(begun)._with_stored_folds(begun) if begun else self

    def _with_stored_folds(self, begun: Begun) -> "Job":
        """They may part two spellings of an anchor. `rows` then keeps one from the other's fold."""
        if not self.has_made_folds or self.manifest.group:
            return self
        folds = migrations.first_folds(self.pairs, self.pairs["fold"].nunique())
        manifest = replace(self.manifest, anchor_folds=_by_anchor(self.pairs, folds))
        if isinstance(begun, Manifest):
            is_stored = begun.anchor_folds == manifest.anchor_folds
        else:
            is_stored = begun.data == manifest.study_digest
        if not is_stored:
            return self
        return replace(self, pairs=self.pairs.assign(fold=folds), manifest=manifest)

    def _with_stored_settings(self, begun: Begun) -> "Job":
        if begun.request not in ("", self.manifest.request):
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
        _, anchors = number_anchors(self.pairs["anchor"])
        line = (
            f"Data: {manifest.source}, {manifest.rows:,} rows, {anchors:,} "
            f"anchors, {len(manifest.folds)} folds"
        )
        if manifest.group:
            line += f" that keep each {manifest.group} whole"
        if not manifest.has_contexts:
            line += ", no contexts"
        if manifest.weights_digest:
            line += ", weighted"
        if manifest.extra:
            line += f". Extra: {', '.join(map(str, manifest.extra))}"
        return f"{line}."


def _column_digest(pairs: pd.DataFrame, column: str) -> str:
    return digest(*sorted(zip(pairs["id"], pairs[column], strict=True)))


def _anchor_blocks(pairs: pd.DataFrame) -> dict[str, int]:
    numbers, _ = pd.factorize(pd.Series(blocks_of(pairs)), sort=True)
    return _by_anchor(pairs, numbers.tolist())


def _by_anchor(pairs: pd.DataFrame, numbers: list[int]) -> dict[str, int]:
    """From the hash of each anchor to the number that its rows have."""
    by_text = dict(zip(pairs["anchor"].tolist(), numbers, strict=True))
    return dict(sorted((anchor_hash(anchor), number) for anchor, number in by_text.items()))
