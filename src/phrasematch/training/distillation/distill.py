"""From a user's request to a trained student."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch.config import Config, ConfigSource, read_settings, validated
from phrasematch.data import sources
from phrasematch.data.pairs import pairs_of, read_training_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.errors import PhraseMatchError, some, taken_from
from phrasematch.runtime import distributed, hardware
from phrasematch.runtime.console import console
from phrasematch.store import catalogue
from phrasematch.store.runs import Run, anchor_key, data_digest
from phrasematch.training import locks
from phrasematch.training.defaults import resolve
from phrasematch.training.distillation.settings import Teaching
from phrasematch.training.distillation.student import StudentTrainer
from phrasematch.training.distillation.teacher import Teacher
from phrasematch.training.job import Job
from phrasematch.training.run import begun_with, carry_out, wanted_folds
from phrasematch.training.starts import INHERITED, lasting_settings, with_priors

log = logging.getLogger(__name__)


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
    master = Teacher(catalogue.find(teacher))
    run = Run.named(f"{master.stored.name[:92]}-student" if name is None else name)
    if run.folder.resolve() == master.stored.folder:
        raise PhraseMatchError(f"{run.name} is the teacher. Give the student another --name.")
    wanted = wanted_folds(fold, master.ensemble.record.folds)
    for one in wanted:
        master.models(one)  # refuses now, and not after the first folds have trained

    job = _job(master, _student_config(master, teaching, config, settings), input, reading)
    job = job.requested(config, settings).continuing(begun_with(run, wanted if overwrite else []))
    if job.config.member != "network":
        raise PhraseMatchError(
            f"a student is a network, and cannot be a {job.config.member} member."
        )
    extra = None if unlabelled is None else pairs_of(Source.of(unlabelled, reading))
    taught = teaching.teacher_weight or teaching.made_pairs or teaching.hidden_weight
    if not taught and extra is None and teaching.student == "backbone":
        raise PhraseMatchError("with these settings the teacher teaches nothing. Use `train`.")
    record = {
        "teacher": master.stored.name,
        "teacher's recipe": master.recipe(),
        "unlabelled": None if extra is None else data_digest(extra.assign(id="", score=0)),
        **teaching.model_dump(),
    }
    teachers = [one.manifest for one in master.ensemble.models]
    job = replace(job, manifest=with_priors(replace(job.manifest, teaching=record), teachers))
    if teaching.student == "backbone":
        job = job.pinned(locks.begun_revisions(run, job.manifest, wanted if overwrite else []))
    machine = hardware.set_up(job.config.device, job.config.precision, job.config.threads)
    trainer = StudentTrainer(run, job, machine, teacher=master, teaching=teaching, extra=extra)
    log.info("Teacher: %s.", master.stored.name)
    carry_out(trainer, wanted, overwrite, workers=1)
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
        raise PhraseMatchError(f"this student is cut from its teacher. Leave out {some(fixed)}.")
    first = teacher.ensemble.models[0]
    if first.manifest.config.member != "network":
        raise PhraseMatchError(f"{first.run.name} has no layers to keep. Leave out --student.")
    recipe = lasting_settings(first.manifest)
    stated = {**(read_settings(source) if source else {}), **flags}
    return validated({**recipe, **stated, **{name: recipe[name] for name in INHERITED}})


def _job(teacher: Teacher, config: Config, input: TableLike | None, reading: Reading) -> Job:
    """With the teacher's rows, folds and contexts, which is what keeps the held-out fold unseen."""
    record = teacher.ensemble.record
    source = sources.locate(
        sources.SAMPLE if record.sample and input is None else input, "train", reading
    )
    pairs: pd.DataFrame = read_training_pairs(source)
    if data_digest(pairs) != record.data_digest:
        raise PhraseMatchError(
            f"{teacher.stored.name} was trained on other rows than those of {source}. Name its "
            "training data with --input, and give new pairs as --unlabelled."
        )
    pairs["fold"] = [record.anchor_folds[anchor_key(anchor)] for anchor in pairs["anchor"]]
    config = config.model_copy(update={"folds": len(record.folds)})
    return Job.of(config, pairs, source, teacher.ensemble.models[0].manifest.titles, "student")
