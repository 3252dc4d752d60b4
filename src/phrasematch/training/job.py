"""What `train`, `tune` and `distill` start from: the settings, and the rows with their folds."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from phrasematch import parts
from phrasematch.config import (
    CONFIG_FORMAT,
    MACHINE_SETTINGS,
    Config,
    ConfigSource,
    format_of,
    preset_names,
    read_settings,
    validated,
)
from phrasematch.data import contexts, sources
from phrasematch.data.folds import blocks_of, make_folds, read_folds, without_leaks
from phrasematch.data.pairs import read_ratings, read_training_pairs
from phrasematch.data.reading import TrainingReading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, taken_from
from phrasematch.metrics import Floats
from phrasematch.model.families import family_named
from phrasematch.model.hub import backbone_folder, newest_revisions, read_architecture
from phrasematch.runtime import hardware
from phrasematch.runtime.hardware import choose_device
from phrasematch.store import catalogue, migrations
from phrasematch.store.runs import Fold, Manifest, aliases_of, anchor_hash, data_digest
from phrasematch.store.studies import Definition
from phrasematch.training.extra import Extra, ExtraSources
from phrasematch.training.losses import PairLoss, own_total
from phrasematch.training.probes import part_probes
from phrasematch.training.teacher import Teacher
from phrasematch.training.transfer import lasting_settings, start_run, with_priors

log = logging.getLogger(__name__)


# A row costs a whole group's tokens there, so one batch would be a step on three or four rows.
NEIGHBOURS_ACCUMULATION = 8

# So few pairs make so few steps that the usual rates would spoil what `pretrained` knows.
FEW_PAIRS, CORRECTING_RATES = 1000, {"learning_rate": 2e-5, "head_learning_rate": 2e-5}

# A run that reaches one of these by its backbone is called after the backbone.
RANKED_PRESETS = ("best", "cpu-best")

# By a GPU's least gigabytes: the peak measured on a CPU, and a margin.
GPU_PRESETS = {14: "deberta-v3-large", 4.5: "deberta-v3-base"}


def stated_settings(source: ConfigSource | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user wrote, in a file or as flags. A preset's are not among them."""
    in_file = source not in (None, "", *preset_names())
    return {
        **(read_settings(source) if source is not None and in_file else {}),
        **parts.adopted(flags),
    }


def resolve(source: ConfigSource | None, flags: Mapping[str, Any]) -> tuple[Config, str, str]:
    """The config, the default name of its run, and the preset that filled its gaps."""
    stated = stated_settings(source, flags)
    file = None if isinstance(source, Mapping) or source in preset_names() else source
    asked = validated(stated)
    version = format_of(Path(file)) if file else CONFIG_FORMAT
    preset, base = _base(source, asked, "backbone" in stated, version)
    if asked.layout == "neighbours" and not {"batch_tokens", "accumulation"} & set(stated):
        base["accumulation"] = NEIGHBOURS_ACCUMULATION
    config = validated({**base, **stated})

    if file and "backbone" not in flags:
        name = Path(file).stem
    elif config.start_from:
        name = f"{start_run(config.start_from).name}-continued"
    elif config.backbone == validated(base).backbone and (source or preset not in RANKED_PRESETS):
        name = preset
    else:
        place = Path(config.backbone).expanduser().resolve()
        name = place.stem if place.is_file() else place.name
        if config.member == "frozen":
            name = f"frozen-{name}"
    return config, re.sub(r"[^\w.+-]+", "-", name)[:80].strip(".+-") or "run", preset


def _base(
    source: ConfigSource | None, asked: Config, has_backbone: bool, version: int
) -> tuple[str, dict[str, Any]]:
    """What fills the gaps in the stated settings, and its name."""
    own: Mapping[str, Any] = {}
    if source in preset_names():
        preset = str(source)
    elif asked.member != "network":
        preset = asked.member
    elif asked.start_from:
        run = start_run(asked.start_from)
        log.info("Settings: those of the run %s, from which it starts.", run.name)
        return run.name, lasting_settings(run.manifest())
    elif has_backbone:
        preset = preset_for_backbone(asked.backbone, version)
        log.info("Settings: those of the preset %s, which suit %s.", preset, asked.backbone)
        if not _preset_naming(asked.backbone, version):
            kind = read_architecture(backbone_folder(asked.backbone))["model_type"]
            # AWP's size does not carry from one backbone to another.
            usual = Config().model_dump(include={"awp", "awp_start"})
            own = {**usual, **family_named(kind).settings}
    else:
        device = hardware.choose_device(asked.device)
        gigabytes = hardware.gpu_gigabytes(device)
        preset = preset_for_memory(gigabytes)
        machine = f"a GPU with {gigabytes:.0f} GB" if gigabytes else "a CPU"
        log.info("Preset: %s, chosen for %s. --config picks another.", preset, machine)
    return preset, {**migrations.preset(preset, read_settings(preset), version), **own}


def _for_corrections(config: Config, pairs: int, stated: Mapping[str, Any]) -> Config:
    is_shipped = bool(config.start_from) and start_run(config.start_from) == catalogue.PRETRAINED
    if not is_shipped or pairs >= FEW_PAIRS or CORRECTING_RATES.keys() & stated.keys():
        return config
    log.info("So few pairs are learnt at low rates. --learning-rate sets another.")
    return config.model_copy(update=CORRECTING_RATES)


def _preset_naming(backbone: str, version: int) -> str | None:
    """The preset that trains this very backbone, for a config of this format."""
    for name in migrations.presets_found_by_backbone(preset_names(), version):
        settings = read_settings(name)
        named = settings.get("backbone", "")
        # The hub knows RoBERTa by both names.
        if backbone in (named, named.removeprefix("FacebookAI/")) and "member" not in settings:
            return name
    return None


def preset_for_memory(gpu_gigabytes: float) -> str:
    fitting = (preset for least, preset in GPU_PRESETS.items() if gpu_gigabytes > least)
    return next(fitting, "minilm-l6")


def preset_for_backbone(backbone: str, version: int = CONFIG_FORMAT) -> str:
    """The preset of this very backbone, or else that of the nearest in family and size."""
    if preset := _preset_naming(backbone, version):
        return preset
    architecture = read_architecture(backbone_folder(backbone))
    width, depth = architecture.get("hidden_size", 768), architecture.get("num_hidden_layers", 12)
    if width <= 512:
        return "minilm-l6" if depth <= 6 else "minilm-l12"
    base, large = family_named(architecture["model_type"]).presets
    return large if width >= 1024 else base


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
    own_loss: PairLoss | None = None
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
        chosen = _for_corrections(chosen, len(pairs), stated_settings(config, settings))
        if folds_file is None:
            # A few corrections may have fewer anchors than folds, which the full model can bear.
            most = chosen.folds if holds_out else len(set(blocks_of(pairs)))
            pairs["fold"] = make_folds(pairs, min(chosen.folds, most))
        else:
            pairs["fold"] = read_folds(folds := Source.of(folds_file), pairs)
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
        weights = (
            sorted(zip(pairs["id"], pairs["weight"], strict=True)) if "weight" in pairs else []
        )
        if weights and config.member != "network":
            raise PhraseMatchError(f"a {config.member} member takes no weights. Leave them out.")
        path = source.path
        sample = path is not None and path.resolve() == sources.SAMPLE.resolve()
        blocks = pd.factorize(pd.Series(blocks_of(pairs)), sort=True)[0] if source.group else None
        manifest = Manifest(
            settings=config.recipe(),
            part_probes=part_probes(config),
            source="the bundled sample" if sample else path.name if path else "a DataFrame",
            sample=sample,
            rows=len(pairs),
            has_contexts=any(pairs["context"]),
            data_digest=data_digest(pairs),
            titles=titles,
            weights_digest=digest(*weights) if weights else "",
            anchor_folds=_by_anchor(pairs, pairs["fold"].tolist()),
            aliases=aliases_of(pairs["anchor"].tolist()),
            columns={**source.remembered, **source.reading.renamed},
            scale=source.reading.scale,
            group=source.group,
            anchor_blocks={} if blocks is None else _by_anchor(pairs, blocks.tolist()),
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

    def with_code(self, loss: PairLoss | None, callbacks: Iterable[Callback]) -> "Job":
        listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        if not all(map(callable, listed)):
            raise PhraseMatchError("`callbacks` takes a list of functions.")
        if self.config.member != "network" and (loss or listed):
            raise PhraseMatchError(f"a {self.config.member} member takes no loss or callbacks.")
        name = getattr(loss, "__qualname__", type(loss).__qualname__) if loss else ""
        probe = _probe(loss, choose_device(self.config.device)) if loss else []
        manifest = replace(self.manifest, own_loss=name, own_loss_probe=probe)
        job = replace(self, manifest=manifest, own_loss=loss, callbacks=listed)
        # A preset's loss on each token would outweigh the user's.
        return job.changed(token_weight=0) if loss and "token_weight" not in self.stated else job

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
        rated = digest(*sorted(zip(pairs["id"], pairs["rating"], strict=True)))
        return replace(self, pairs=pairs, manifest=replace(self.manifest, ratings_digest=rated))

    def requested(self, source: ConfigSource | None, flags: Mapping[str, Any]) -> "Job":
        """Note what the user asked for, to tell a changed preset from a changed command."""
        stated = frozenset(stated_settings(source, flags)) - MACHINE_SETTINGS
        values = self.config.model_dump(include=set(stated))
        request = digest(source if source in preset_names() else "", *sorted(values.items()))
        return replace(self, stated=stated, manifest=replace(self.manifest, request=request))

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
        line = (
            f"Data: {manifest.source}, {manifest.rows:,} rows, {len(manifest.anchor_folds):,} "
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


def _by_anchor(pairs: pd.DataFrame, numbers: list[int]) -> dict[str, int]:
    """From the hash of each anchor to the number that its rows have."""
    by_text = dict(zip(pairs["anchor"].tolist(), numbers, strict=True))
    return dict(sorted((anchor_hash(anchor), number) for anchor, number in by_text.items()))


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
            total = own_total(loss, logits, labels, torch.ones_like(labels), places // 9)
            [gradients] = torch.autograd.grad(total, logits)
        return torch.cat([total.view(1), gradients.flatten()]).nan_to_num().tolist()

    first = answers()
    return first if first == answers() else []
