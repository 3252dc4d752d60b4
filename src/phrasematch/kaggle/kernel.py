"""From a run or a stack to a rehearsed bundle, and on request to Kaggle."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from phrasematch.data.pairs import pairs_of
from phrasematch.data.reading import Reading
from phrasematch.data.sources import locate
from phrasematch.data.tables import TableLike
from phrasematch.errors import PhraseMatchError, validated_as
from phrasematch.kaggle import bundle, rehearsal, script, upload
from phrasematch.kaggle.weights import copy_models
from phrasematch.kaggle.wheels import download_wheels
from phrasematch.matcher import Matcher
from phrasematch.runtime import atomic, hardware
from phrasematch.runtime.console import console
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.store import catalogue

log = logging.getLogger(__name__)

TOLERANCE = 0.002
HALF_CHECK_ROWS = 120


@console()
def build_kernel(
    name: str | Path,
    *,
    owner: str,
    output: str | Path,
    input: TableLike | None = None,
    wheels: bool = True,
    push: bool = False,
    **reading: Any,
) -> Path:
    """Write and rehearse `output`/dataset and `output`/kernel, as `phrasematch kernel` does.

    `input` is a table to rehearse on. Returns the output folder.
    """
    ensemble, folder = Ensemble(catalogue.find(name)), Path(output).expanduser()
    ensemble.check_self_contained("Kaggle's hidden rows")
    if folder.resolve().is_relative_to(ensemble.stored.folder):
        raise PhraseMatchError(f"{folder} lies inside the model. Choose another --output.")
    address = bundle.Address.of(owner, ensemble.stored.name)
    how = validated_as(Reading, reading, "build_kernel")
    pairs = rehearsal.default_pairs() if input is None else pairs_of(locate(input, "test", how))
    client = upload.sign_in() if push else None  # before the long part, so that it fails early

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".bundle.lock"):
        bundle.check_replaceable(folder)
        with atomic.scratch(folder / "bundle") as scratch:
            spare = download_wheels(scratch / "wheels") if wheels else []
            draft = _rehearsed(ensemble, address, pairs, spare, scratch)
            # In this order no kernel ever stands without its own dataset.
            for part in (bundle.KERNEL, bundle.DATASET):
                if (folder / part).exists():
                    (folder / part).replace(scratch / f"old-{part}")
            for part in (bundle.DATASET, bundle.KERNEL):
                (draft / part).replace(folder / part)
        log.info("Ready: %s and %s", folder / bundle.DATASET, folder / bundle.KERNEL)
        if client:
            upload.push(client, folder, address)
        else:
            log.info("Add --push to upload them.")
    return folder


def _rehearsed(
    ensemble: Ensemble, address: bundle.Address, pairs: pd.DataFrame, wheels: list[Path], at: Path
) -> Path:
    name, count = ensemble.stored.name, len(ensemble.models)
    log.info("Predicting %s pairs with the %d model(s) of %s.", f"{len(pairs):,}", count, name)
    machine = hardware.set_up("auto", "fp32", threads=0)
    expected = Matcher.load(ensemble.stored.folder, keep_loaded=False).predict(pairs).to_numpy()
    for judges in (rehearsal.default_pairs(HALF_CHECK_ROWS), None):
        work = at / ("float32" if judges is None else "half")
        log.info("Packing.")
        halved = copy_models(ensemble, work / "models" / name, judges, machine)
        bundle.write_bundle(work / "models" / name, wheels, address, work)
        log.info("Rehearsing on the same pairs.")
        found = rehearsal.rehearse(work, address, pairs, work / "stage", ensemble.stored.folder)
        difference = abs(found.scores - expected).max()
        if difference <= TOLERANCE:
            log.info("Rehearsed offline: every score is within %.5f of predict's.", difference)
            _describe(work, halved, count, len(wheels), found)
            return work
        if not halved:
            break
        log.info("Half precision moved a score by %.4f, so float32 is packed.", difference)
        atomic.discard(work)
    raise PhraseMatchError(
        f"the rehearsed kernel differs from `predict` by {difference:.4f}, where {TOLERANCE} is "
        f"allowed. Check that nothing changed {ensemble.stored.folder} meanwhile, and run it again."
    )


def _describe(work: Path, halved: int, count: int, wheels: int, found: rehearsal.Rehearsal) -> None:
    size = sum(file.stat().st_size for file in (work / bundle.DATASET).iterdir())
    log.info(
        "Size: %s MB, with %d of %d model(s) in half precision, and %d wheels.",
        *(f"{size / 1e6:,.1f}", halved, count, wheels),
    )
    seconds = found.seconds_for_hidden_file
    log.info(
        "Expected time for %s pairs: %s on this machine's %s.",
        f"{rehearsal.HIDDEN_ROWS:,}",
        f"{seconds / 60:,.1f} minutes",
        " and ".join(found.scoring_seconds),
    )
    if seconds > script.HOURS * 3600:
        log.warning("at this speed the kernel would run out of time, and leave out some models.")
