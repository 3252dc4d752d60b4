"""`distill`: trains a small student on what a run or a stack has learnt."""

import logging
import random
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from phrasematch import parts
from phrasematch.config import Config, ConfigSource, Teaching, read_settings, validated
from phrasematch.data import sources
from phrasematch.data.folds import leaks, without_leaks
from phrasematch.data.pairs import pairs_of, read_training_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import canonical, phrase_key
from phrasematch.errors import PhraseMatchError, quoted_list, taken_from
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer
from phrasematch.runtime import distributed, hardware
from phrasematch.runtime.console import console
from phrasematch.store import catalogue, locks
from phrasematch.store.readings import trained_reading
from phrasematch.store.runs import Run, anchor_hash, data_digest
from phrasematch.training.defaults import resolve
from phrasematch.training.fold import COLUMNS, NO_TEACHER, NetworkFold, TeacherHooks
from phrasematch.training.job import Job
from phrasematch.training.run import train_folds, wanted_folds
from phrasematch.training.teacher import HiddenStates, Teacher, Theseus, even_runs
from phrasematch.training.transfer import INHERITED, continued, lasting_settings, with_priors

log = logging.getLogger(__name__)

# Added to a target's label to give its weight in the draw of anchors. A target close to the old
# anchor makes a group like a real one, with close and distant targets.
LEAST_WEIGHT = 0.1


@console()
def distill(
    teacher: str | Path,
    fold: int | str,
    *,
    config: ConfigSource | None = None,
    name: str | None = None,
    input: TableLike | None = None,
    unlabelled: TableLike | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> str:
    """Train a student of a run or a stack, as `phrasematch distill` does. Returns its name.

    `settings` are those of the teaching and those of `train`. The student is an ordinary run.
    """
    if distributed.launched():
        raise PhraseMatchError("distill trains in one process. Start it without a launcher.")
    teaching, reading = taken_from(Teaching, settings), taken_from(Reading, settings)
    loaded = Teacher(catalogue.find(teacher))
    run = Run.named(f"{loaded.stored.name[:92]}-student" if name is None else name)
    if run.folder.resolve() == loaded.stored.folder:
        raise PhraseMatchError(f"{run.name} is the teacher. Give the student another --name.")
    wanted = wanted_folds(fold, loaded.ensemble.record.folds)
    for wanted_fold in wanted:
        loaded.models(wanted_fold)  # refuses now, and not after the first folds have trained

    job = _job(loaded, _student_config(loaded, teaching, config, settings), input, reading)
    replaced = wanted if overwrite else []
    job = job.requested(config, settings).continuing(locks.kept_manifest(run, replaced))
    if job.config.member != "network":
        raise PhraseMatchError(
            f"a student is a network, and cannot be a {job.config.member} member."
        )
    extra = None
    if unlabelled is not None:
        extra = pairs_of(replace(Source.of(unlabelled, reading), remembered=job.source.remembered))
    taught = teaching.teacher_weight or teaching.made_pairs or teaching.hidden_weight
    if not taught and extra is None and teaching.student == "backbone":
        raise PhraseMatchError("with these settings the teacher teaches nothing. Use `train`.")
    record = {
        "teacher": loaded.stored.name,
        "teacher's recipe": loaded.recipe(),
        "unlabelled": None if extra is None else data_digest(extra.assign(id="", score=0)),
        **teaching.model_dump(),
    }
    teachers = [model.manifest for model in loaded.ensemble.models]
    job = replace(job, manifest=with_priors(replace(job.manifest, teaching=record), teachers))
    if teaching.student == "backbone":
        job = job.pinned(locks.begun_revisions(run, job.manifest, replaced))
    machine = hardware.set_up(job.config.device, job.config.precision, job.config.threads)
    tasks = [
        StudentFold(
            run, job, wanted_fold, machine, teacher=loaded, teaching=teaching, unlabelled=extra
        )
        for wanted_fold in wanted
    ]
    log.info("Teacher: %s.", loaded.stored.name)
    train_folds(tasks, overwrite, workers=1)
    return run.name


def _student_config(
    teacher: Teacher,
    teaching: Teaching,
    source: ConfigSource | None,
    flags: Mapping[str, Any],
) -> Config:
    if "folds" in flags:
        raise PhraseMatchError("a student has the folds of its teacher. Leave out --folds.")
    if teaching.student == "backbone":
        decided = {"backbone", "start_from"} & flags.keys()
        return resolve(source if source or decided else "minilm-l6", flags)[0]
    if fixed := [
        f"--{name.replace('_', '-')}" for name in (*INHERITED, "start_from") if name in flags
    ]:
        raise PhraseMatchError(
            f"this student is cut from its teacher. Leave out {quoted_list(fixed)}."
        )
    first = teacher.ensemble.models[0]
    if first.manifest.config.member != "network":
        raise PhraseMatchError(f"{first.run.name} has no layers to keep. Leave out --student.")
    recipe = lasting_settings(first.manifest)
    stated = {**(read_settings(source) if source else {}), **parts.adopted(flags)}
    return validated({**recipe, **stated, **{name: recipe[name] for name in INHERITED}})


def _job(teacher: Teacher, config: Config, input: TableLike | None, reading: Reading) -> Job:
    """With the teacher's rows, folds and contexts, which is what keeps the held-out fold unseen."""
    record, trained = teacher.ensemble.record, trained_reading(teacher.stored)
    if "scale" not in reading.model_fields_set:
        reading = reading.model_copy(update={"scale": trained.scale})
    place = sources.SAMPLE if record.sample and input is None else input
    source = replace(sources.locate(place, "train", reading), remembered=trained.names)
    pairs: pd.DataFrame = read_training_pairs(source)
    if data_digest(pairs) != record.data_digest:
        raise PhraseMatchError(
            f"{teacher.stored.name} was trained on other rows than those of {source}. Name its "
            "training data with --input, and give new pairs as --unlabelled."
        )
    pairs["fold"] = [record.anchor_folds[anchor_hash(anchor)] for anchor in pairs["anchor"]]
    config = config.model_copy(update={"folds": len(record.folds)})
    first = teacher.ensemble.models[0].manifest
    job = Job.of(config, pairs, source, first.titles, "student")
    manifest = replace(job.manifest, group=first.group, anchor_blocks=first.anchor_blocks)
    return replace(job, manifest=manifest)


@dataclass(frozen=True, kw_only=True)
class StudentFold(NetworkFold):
    teacher: Teacher
    teaching: Teaching
    unlabelled: pd.DataFrame | None
    """The user's."""

    def check(self) -> None:
        self.teacher_hooks(self.untrained())

    def untrained(self) -> Scorer:
        config, count = self.job.config, self.teaching.layers
        if self.teaching.student == "backbone":
            student = super().untrained()
            depth = student.network.depth
            count = count or depth
        else:
            student = continued(self.teacher.models(self.fold)[0].folder, config)
            depth = student.network.depth
            count = count or max(depth // 2, 1)
        if count > depth:
            raise PhraseMatchError(f"there are only {depth} layers to keep. Lower --layers.")
        # Theseus needs a layer that fits into the place of each block. Otherwise the lower layers
        # are kept, as they still work without those above.
        spread = [run[0] for run in even_runs(depth, count)]
        student.network.keep_layers(
            spread if self.teaching.student == "theseus" else [*range(count)]
        )
        return student

    def teacher_hooks(self, student: Scorer) -> TeacherHooks:
        weight, theseus = self.teaching.hidden_weight, self.teaching.student == "theseus"
        if not (weight or theseus):
            return NO_TEACHER
        model = self.teacher.models(self.fold)[0]
        teacher = load_scorer(model.folder, self.hardware.device)
        teacher.network.requires_grad_(False)
        for network in (student.network, teacher.network):
            family = network.family
            if len(family.layers) != 1 or family.shares_layers or family.time_first:
                raise PhraseMatchError(
                    f"the layers of a {network.backbone.config.model_type} model cannot be matched "
                    "one by one. Use neither --hidden-weight nor --student theseus."
                )
        # A block runs with the mask and the positions of the student's layer that it stands in for.
        kinds = getattr(teacher.network.backbone.config, "layer_types", None) or ()
        if theseus and len(set(kinds)) > 1:
            raise PhraseMatchError(
                f"{model.run.name} has layers with local and with global attention, which cannot "
                "stand in for each other. Use --student pruned."
            )
        replaced = Theseus(student.network, teacher.network) if theseus else None
        if weight:
            students, teachers = student.tokenizer, teacher.tokenizer
            if students.backend.get_vocab() != teachers.backend.get_vocab():
                problem = "has another vocabulary"
            elif students.sections != teachers.sections:
                problem = "has other section tokens"
            elif students.template_name != teachers.template_name:
                problem = "has another template"
            elif students.max_length > teachers.max_length:
                problem = "reads longer sequences"
            elif len(student.network.layers) > len(teacher.network.layers):
                problem = "has more layers"
            else:
                student.arrange(teachers.arrangement)  # both read the same batches
                torch.manual_seed(self.seed("projections"))
                tasks = {"projections": HiddenStates(student.network, teacher, weight)}
                return TeacherHooks(tasks, replaced, teacher.network.shares_rows)
            raise PhraseMatchError(
                f"the student {problem} than {model}, so their hidden states cannot be compared. "
                "Leave out --hidden-weight."
            )
        return TeacherHooks(replaced=replaced)

    def rows(self) -> pd.DataFrame:
        """The training rows and the unlabelled ones with soft labels, then the held-out rows."""
        pairs, teaching = without_leaks(self.job.pairs, self.fold), self.teaching
        held_out = pairs["fold"] == self.fold
        rows, seed = pairs[~held_out], self.seed("made pairs")
        # Nor a training anchor: its labelled group would be mixed with unlabelled targets.
        barred = set(map(phrase_key, self.job.pairs["anchor"]))
        frames = [made_pairs(rows, round(teaching.made_pairs * len(rows)), barred, seed)]
        if self.unlabelled is not None:
            is_labelled = self.unlabelled["anchor"].map(phrase_key).isin(barred)
            frames.append(self.unlabelled.loc[~is_labelled, COLUMNS])
            if dropped := int(is_labelled.sum()):
                log.warning("%d unlabelled pairs are left out: their anchor is labelled.", dropped)
        unlabelled = pd.concat(frames, ignore_index=True)
        unlabelled = unlabelled.loc[~leaks(unlabelled, pairs[held_out])]
        share = teaching.teacher_weight
        shown = pd.concat([unlabelled, rows[COLUMNS]]) if share else unlabelled
        scores = self.teacher_scores(self.teacher, shown)
        if share:
            rows = rows.assign(
                score=(1 - share) * rows["score"] + share * scores[len(unlabelled) :]
            )
        unlabelled = unlabelled.assign(id="", score=scores[: len(unlabelled)], fold=-1)
        if "weight" in rows:
            unlabelled["weight"] = rows["weight"].mean()
        return pd.concat([rows, unlabelled, pairs[held_out]]).astype(pairs.dtypes)


def made_pairs(rows: pd.DataFrame, count: int, barred: Set[str], seed: int) -> pd.DataFrame:
    """About `count` new pairs: a target becomes the anchor of the other phrases of its group.

    `rows` are training rows, and no phrase whose key is `barred` becomes an anchor.
    """
    text = rows[COLUMNS].map(canonical).assign(score=rows["score"]).sort_values([*COLUMNS, "score"])
    rng, phrases, candidates = random.Random(seed), {}, []
    for key, group in text.groupby(["anchor", "context"]):
        phrases[key] = {group["anchor"].iloc[0], *group["target"]}
        for target, score in zip(group["target"], group["score"], strict=True):
            # The earliest of exponential waits is a weighted draw without replacement.
            candidates.append((rng.expovariate(LEAST_WEIGHT + score), target, key))
    made: list[tuple[str, str, str]] = []
    taken = set()
    for _, anchor, key in sorted(candidates):
        context = str(key[1])
        is_free = phrase_key(anchor) not in barred and (anchor, context) not in taken
        if len(made) < count and is_free:
            taken.add((anchor, context))
            made += [(anchor, target, context) for target in sorted(phrases[key] - {anchor})]
    return pd.DataFrame(made, columns=COLUMNS)
