"""From a run or a stack to a rehearsed bundle, and on request to Kaggle."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock

from phrasematch.data.pairs import pairs_of
from phrasematch.data.reading import Reading
from phrasematch.data.sources import locate
from phrasematch.data.tables import TableLike
from phrasematch.errors import PhraseMatchError, TrainingFailedError, validated_as
from phrasematch.kaggle import bundle, client, rehearsal, script, teammates
from phrasematch.matcher import Matcher
from phrasematch.metrics import Floats
from phrasematch.model.forest import ForestScorer
from phrasematch.model.storage import load_model, save_forest, save_scorer
from phrasematch.runtime import atomic, hardware
from phrasematch.runtime.console import console
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.stacking.external import Predictions
from phrasematch.store import catalogue

log = logging.getLogger(__name__)

TOLERANCE = 0.002
# Less, since the hidden file has many more pairs than the check of half precision.
HALF_TOLERANCE = 0.001


@console()
def build_kernel(
    name: str | Path,
    *,
    owner: str,
    output: str | Path,
    input: TableLike | None = None,
    scripts: teammates.Scripts = (),
    wheels: bool = True,
    push: bool = False,
    **reading: Any,
) -> Path:
    """Write and rehearse `output`/dataset and `output`/kernel, as `phrasematch kernel` does.

    `input` is a table to rehearse on. `scripts` predict for a stack's external members, and may be
    a dict by the members' names. Returns the output folder.
    """
    ensemble, folder = Ensemble(catalogue.find(name)), Path(output).expanduser()
    ensemble.check_no_columns("Kaggle's hidden rows")
    named = teammates.named_scripts(scripts, ensemble)
    if folder.resolve().is_relative_to(ensemble.stored.folder):
        raise PhraseMatchError(f"{folder} lies inside the model. Choose another --output.")
    address = bundle.Address.of(owner, ensemble.stored.name)
    how = validated_as(Reading, reading, "build_kernel")
    pairs = rehearsal.default_pairs() if input is None else pairs_of(locate(input, "test", how))
    if pairs.empty:
        raise PhraseMatchError("there are no pairs to rehearse on. Leave out --input.")
    account = client.sign_in() if push else None  # before the long part, so that it fails early

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".bundle.lock"):
        bundle.check_replaceable(folder)
        with atomic.scratch(folder / "bundle") as scratch:
            spare = bundle.download_wheels(scratch / "wheels") if wheels else []
            draft = _rehearsed(ensemble, address, pairs, spare, named, scratch)
            # In this order no kernel ever stands without its own dataset.
            for part in (bundle.KERNEL, bundle.DATASET):
                if (folder / part).exists():
                    (folder / part).replace(scratch / f"old-{part}")
            for part in (bundle.DATASET, bundle.KERNEL):
                (draft / part).replace(folder / part)
        log.info("Ready: %s and %s", folder / bundle.DATASET, folder / bundle.KERNEL)
        if account:
            client.push(account, folder, address)
        else:
            log.info("Add --push to upload them.")
    return folder


@dataclass(frozen=True)
class _Check:
    """Pairs, with the scores that a packed model must give them."""

    pairs: pd.DataFrame
    externals: dict[str, Predictions]
    expected: Floats

    @classmethod
    def of(cls, ensemble: Ensemble, scripts: dict[str, Path], pairs: pd.DataFrame) -> "_Check":
        externals = teammates.run_scripts(scripts, pairs)
        teammates.check_scales(externals, ensemble)
        return cls(pairs, externals, _predict(ensemble.stored.folder, pairs, externals))


def _rehearsed(
    ensemble: Ensemble,
    address: bundle.Address,
    pairs: pd.DataFrame,
    wheels: list[Path],
    scripts: dict[str, Path],
    at: Path,
) -> Path:
    """Returns the folder in `at` that holds the bundle."""
    source, work = ensemble.stored.folder, at / "draft"
    model, count = work / "models" / ensemble.stored.name, len(ensemble.models)
    log.info(
        "Predicting %s pairs with the %d model(s) of %s.", f"{len(pairs):,}", count, model.name
    )
    checks = [_Check.of(ensemble, scripts, pairs)]
    expected = checks[0].expected
    if len(pairs) < len(usual := rehearsal.default_pairs()):  # too few to judge half precision by
        checks.append(_Check.of(ensemble, scripts, usual))
    log.info("Packing.")
    if not _copy_in_half_precision(ensemble, model, checks):
        log.info("Half precision moves the scores, so float32 is packed.")
        atomic.discard(model)
        _copy_models(ensemble, model, half=False)
    bundle.write_bundle(model, wheels, address, work, teammates.script_files(scripts))

    log.info("Rehearsing on the same pairs.")
    result = rehearsal.rehearse(work, address, pairs, work / "stage", [source, *scripts.values()])
    difference = abs(result.scores - expected).max()
    if difference > TOLERANCE:
        raise PhraseMatchError(
            f"the rehearsed kernel differs from `predict` by {difference:.4f}, where {TOLERANCE} "
            f"is allowed. Check that nothing changed {source} meanwhile, and run it again."
        )
    log.info("Rehearsed offline: every score is within %.5f of predict's.", difference)
    size = sum(file.stat().st_size for file in (work / bundle.DATASET).iterdir())
    log.info("Size: %s MB, with %d wheels.", f"{size / 1e6:,.1f}", len(wheels))
    _report_time(result)
    return work


def _predict(model: Path, pairs: pd.DataFrame, externals: dict[str, Predictions]) -> Floats:
    matcher = Matcher.load(model, keep_loaded=False)
    matcher._ensemble.externals.update(externals)
    return np.asarray(matcher.predict(pairs), dtype=np.float64)


def _copy_in_half_precision(ensemble: Ensemble, target: Path, checks: list[_Check]) -> bool:
    """Whether the copy's scores are still the expected ones."""
    with suppress(TrainingFailedError):  # a weight too large for float16 gives no numbers
        _copy_models(ensemble, target, half=True)
        moves = [abs(_predict(target, c.pairs, c.externals) - c.expected).max() for c in checks]
        return bool(max(moves) <= HALF_TOLERANCE)
    return False


def _copy_models(ensemble: Ensemble, target: Path, half: bool) -> None:
    """Each model is saved anew, so that no stray file in its folder is shipped."""
    machine = hardware.set_up("auto", "fp32", threads=0)
    ensemble.copy_records(target)
    for one in ensemble.models:
        folder = target / one.folder.relative_to(ensemble.stored.folder)
        scorer = load_model(one.folder, machine)
        if isinstance(scorer, ForestScorer):
            save_forest(scorer, one.result, folder)
        else:
            if half:
                with torch.no_grad():
                    for weight in scorer.network.backbone.parameters():
                        weight.copy_(weight.half())
            save_scorer(scorer, one.result, folder, half)
        del scorer  # before the next one is loaded


def _report_time(result: rehearsal.Rehearsal) -> None:
    minutes, rows = result.seconds_for_hidden_file / 60, f"{rehearsal.HIDDEN_ROWS:,}"
    log.info("Expected time for %s pairs: %.1f minutes on %s.", rows, minutes, result.device)
    if minutes > script.HOURS * 60:
        log.warning(
            "%.1f hours would not fit the kernel's %g. Unless Kaggle's two T4 cards are faster "
            "than this machine, it will leave out the unfinished models, and fail if none has "
            "finished. Pack fewer or smaller models.",
            minutes / 60,
            script.HOURS,
        )
