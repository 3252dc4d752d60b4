"""From a user's request to trained folds."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from phrasematch import hardware
from phrasematch.config import Config
from phrasematch.console import console
from phrasematch.data import contexts, sources
from phrasematch.data.folds import make_folds, read_folds
from phrasematch.data.pairs import read_training_pairs
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import evaluate, shown
from phrasematch.model.scorer import Scorer
from phrasematch.runs import FULL, Fold, FoldResult, Manifest, Run, anchor_key, data_digest
from phrasematch.training import claims
from phrasematch.training.defaults import resolve
from phrasematch.training.fold import FoldTrainer

log = logging.getLogger(__name__)


@console()
def train(
    fold: int | str,
    *,
    config: str | Path | None = None,
    name: str | None = None,
    input: str | Path | None = None,
    folds_file: str | Path | None = None,
    cpc_titles: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> str:
    """Train a fold, "all" folds or the "full" model, as `phrasematch train` does.

    `config` is a preset or a TOML file, and `settings` override it. Returns the run's name,
    which `Matcher.load` takes.
    """
    source = sources.locate_training(input)
    sample = source.resolve() == sources.SAMPLE.resolve()
    pairs = read_training_pairs(source)
    if pairs["score"].nunique() == 1:
        raise PhraseMatchError(f"every score in {source} is the same. Add pairs that differ.")
    titles = contexts.read_titles(Path(cpc_titles or contexts.DESCRIPTIONS).expanduser())

    chosen, default_name = resolve(config, settings)
    run = Run.named(name if name is not None else "sample-" * sample + default_name)
    if folds_file is None:
        pairs["fold"] = make_folds(pairs, chosen.folds)
    else:
        pairs["fold"] = read_folds(Path(folds_file).expanduser(), pairs)
        count = pairs["fold"].nunique()
        if settings.get("folds", count) != count:
            raise PhraseMatchError(f"{folds_file} has {count} folds. Leave out --folds.")
        chosen = chosen.model_copy(update={"folds": count})
    manifest = _manifest(chosen, source, sample, pairs, titles)
    wanted = _wanted_folds(fold, manifest.folds)

    machine = hardware.set_up(chosen.device, chosen.precision, chosen.threads)
    log.info(
        "Run %s: %s, %s layout, on %s.\nData: %s, %s rows, %s anchors, %d folds%s.",
        *(run.name, chosen.backbone, chosen.layout, machine, manifest.source),
        *(f"{len(pairs):,}", f"{len(manifest.anchor_folds):,}", len(manifest.folds)),
        "" if manifest.has_contexts else ", no contexts",
    )
    if overwrite:
        Scorer.pretrained(chosen)  # a backbone that does not load must not cost the old run
    with claims.overwriting(run, manifest, wanted) if overwrite else nullcontext():
        _train_folds(FoldTrainer(run, chosen, machine, pairs, titles), manifest, wanted)
    return run.name


def _train_folds(trainer: FoldTrainer, manifest: Manifest, wanted: list[Fold]) -> None:
    run = trainer.run
    for fold in wanted:
        try:
            with claims.claimed(run, manifest, fold):
                if result := run.result(fold):
                    log.info("fold %s is finished, and skipped. --overwrite retrains it.", fold)
                    trainer.complete(fold)
                _report(run, manifest, result or trainer.train(fold))
        except claims.FoldBusyError:
            if len(wanted) == 1:
                raise
            log.info("fold %s is being trained by another process; going on to the next.", fold)
    for fold in wanted:
        if run.result(fold) is None:
            raise claims.FoldBusyError(run, fold)
    if len(wanted) > 1:
        picked = trainer.config.keep == "best"
        log.info("%s, all folds: %s", run.name, _score_line(run, manifest, wanted, picked))


def _report(run: Run, manifest: Manifest, result: FoldResult) -> None:
    if result.fold == FULL:
        note = " (SAMPLE data)" * manifest.sample
        log.info("%s, full model%s: saved. It has no held-out score.", run.name, note)
    else:
        line = _score_line(run, manifest, [result.fold], result.picked_on_held_out)
        log.info("%s, fold %s, epoch %d: %s", run.name, result.fold, result.epoch, line)
        log.info("Saved: models/%s and oof/%s/%s", run.name, run.name, run.oof(result.fold).name)
        if result.pearson is None:
            log.warning("Pearson is undefined: the fold's labels, or its scores, are all equal.")
    if result.collapsed:
        log.warning(
            "fold %s collapsed: it gives every pair nearly the same score. Train again with a "
            "lower --learning-rate, a longer --warmup, more --epochs or another --seed.",
            result.fold,
        )


def _score_line(run: Run, manifest: Manifest, folds: list[Fold], picked: bool) -> str:
    oof = run.read_oof(folds)
    found = evaluate(oof["score"], oof["prediction"], oof["anchor"])
    return (
        f"Pearson {shown(found.pearson, found.pearson_interval)} on {found.rows:,} held-out rows"
        + " of the SAMPLE" * manifest.sample
        + ", flattered: the best epoch was picked on these rows" * picked
    )


def _wanted_folds(fold: int | str, folds: list[int]) -> list[Fold]:
    choices: dict[str, list[Fold]] = {str(number): [number] for number in folds}
    choices |= {"all": list(folds), FULL: [FULL]}
    if str(fold).lower() not in choices:
        raise PhraseMatchError(f"there is no fold {fold}. Choose from: {', '.join(choices)}.")
    return choices[str(fold).lower()]


def _manifest(
    config: Config, source: Path, sample: bool, pairs: pd.DataFrame, titles: dict[str, str]
) -> Manifest:
    anchors = dict(zip(pairs["anchor"].tolist(), pairs["fold"].tolist(), strict=True))
    return Manifest(
        settings=config.recipe(),
        source="the bundled sample" if sample else source.name,
        sample=sample,
        rows=len(pairs),
        has_contexts=any(pairs["context"]),
        data_digest=data_digest(pairs),
        titles=titles,
        anchor_folds=dict(sorted((anchor_key(name), fold) for name, fold in anchors.items())),
    )
