"""From a run or a stack to a rehearsed bundle, and on request to Kaggle."""

import logging
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from filelock import FileLock

from phrasematch.data import sources
from phrasematch.data.reading import AS_IT_IS, Reading
from phrasematch.data.tables import TableLike
from phrasematch.errors import PhraseMatchError, TrainingFailedError, validated_as
from phrasematch.kaggle import bundle, client, own_code, rehearsal, script, teammates
from phrasematch.kaggle.competition import RowsToScore
from phrasematch.matcher import Matcher
from phrasematch.metrics import Floats
from phrasematch.model.forest import ForestScorer
from phrasematch.model.storage import load_model, round_to_half, save_forest, save_scorer
from phrasematch.runtime import atomic, hardware
from phrasematch.runtime.console import console
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.stacking.external import PredictionFile
from phrasematch.store import catalogue
from phrasematch.store.readings import trained_reading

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
    competition: str | None = None,
    input: TableLike | None = None,
    scripts: teammates.Scripts = (),
    wheels: bool = True,
    push: bool = False,
    **reading: Any,
) -> Path:
    """Write and rehearse `output`/dataset and `output`/kernel, as `phrasematch kernel` does.

    `competition` is the slug of another than the patent competition. `input` is a table to rehearse
    on. `scripts` predict for a stack's external members, and may be a dict by the members' names.
    Returns the output folder.
    """
    ensemble, folder = Ensemble(catalogue.find(name)), Path(output).expanduser()
    ensemble.check_no_columns("Kaggle's hidden rows")
    member_scripts = teammates.named_scripts(scripts, ensemble)
    part_files = own_code.part_files(ensemble)
    if folder.resolve().is_relative_to(ensemble.stored.folder):
        raise PhraseMatchError(f"{folder} lies inside the model.", "Choose another --output.")
    address = bundle.Address.of(owner, ensemble.stored.name, competition or script.COMPETITION)
    stated = validated_as(Reading, reading, "build_kernel")
    with tempfile.TemporaryDirectory() as temporary:
        test = _test_file(input, stated, ensemble, address, Path(temporary))
        account = client.sign_in() if push else None  # before the long part, so that it fails early
        packing = _Packing(ensemble, address, test, stated, member_scripts, part_files)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".bundle.lock"):
            _write(packing, folder, wheels)
            log.info("Ready: %s and %s", folder / bundle.DATASET, folder / bundle.KERNEL)
            if account:
                client.push(account, folder, address)
            else:
                log.info("Add --push to upload them.")
    return folder


@dataclass(frozen=True)
class _Packing:
    ensemble: Ensemble
    address: bundle.Address
    test: RowsToScore
    reading: Reading
    scripts: dict[str, Path]
    part_files: dict[str, Path]


@dataclass(frozen=True)
class _Check:
    """Pairs, with the scores from 0 to 1 that a packed model must give them."""

    pairs: pd.DataFrame
    externals: dict[str, PredictionFile]
    expected: Floats

    @classmethod
    def of(cls, ensemble: Ensemble, scripts: dict[str, Path], pairs: pd.DataFrame) -> "_Check":
        externals = teammates.run_scripts(scripts, pairs)
        teammates.check_scales(externals, ensemble)
        return cls(pairs, externals, _predict(ensemble.stored.folder, pairs, externals))

    def largest_move(self, model: Path) -> float:
        return float(abs(_predict(model, self.pairs, self.externals) - self.expected).max())


def _test_file(
    input: TableLike | None,
    stated: Reading,
    ensemble: Ensemble,
    address: bundle.Address,
    temporary: Path,
) -> RowsToScore:
    """The user's very file, where there is one. Another competition's is looked for in input/."""
    is_other = address.competition != script.COMPETITION
    if input is None and is_other:
        input = sources.search(sources.INPUT, "test")
    if input is None:
        input, stated = rehearsal.default_pairs(), AS_IT_IS
    if isinstance(input, pd.DataFrame):
        path = temporary / "test.csv"
        input.to_csv(path, index=False, header=not stated.numbered)
    else:
        path = cast(Path, sources.locate(input, "test").path)
    test = RowsToScore.read(path, stated, trained_reading(ensemble.stored))
    if test.pairs.empty:
        raise PhraseMatchError("there are no pairs to rehearse on.", "Leave out --input.")
    if is_other:
        _check_sample(test, address.competition)
    return test


def _check_sample(test: RowsToScore, competition: str) -> None:
    if not test.sample:
        log.warning(
            "the rehearsal lacks the test file or the sample submission of %s, so it cannot show "
            "that the kernel reads them. Put both in input/, or name their folder with --input.",
            competition,
        )
    elif sorted(test.sample.ids) != sorted(test.rows["id"]):
        raise PhraseMatchError(
            f"{test.sample.path} has other ids than {test.path}, so Kaggle would refuse the "
            "submission.",
            "Give the competition's own test file, and name its ids with --columns id=NAME.",
        )


def _write(packing: _Packing, folder: Path, has_wheels: bool) -> None:
    bundle.check_replaceable(folder)
    with atomic.scratch(folder / "bundle") as scratch:
        wheels = bundle.download_wheels(scratch / "wheels") if has_wheels else []
        draft = scratch / "draft"
        _pack_and_rehearse(packing, wheels, draft)
        # In this order no kernel ever stands without its own dataset.
        for part in (bundle.KERNEL, bundle.DATASET):
            if (folder / part).exists():
                (folder / part).replace(scratch / f"old-{part}")
        for part in (bundle.DATASET, bundle.KERNEL):
            (draft / part).replace(folder / part)


def _pack_and_rehearse(packing: _Packing, wheels: list[Path], draft: Path) -> None:
    ensemble, test, scripts = packing.ensemble, packing.test, packing.scripts
    source, model = ensemble.stored.folder, draft / "models" / ensemble.stored.name
    pairs, usual_pairs = test.pairs, rehearsal.default_pairs()
    counts = f"{len(pairs):,} pairs with the {len(ensemble.models)} model(s)"
    log.info("Predicting %s of %s.", counts, model.name)
    checks = [_Check.of(ensemble, scripts, pairs)]
    if len(pairs) < len(usual_pairs):  # too few to judge half precision by
        checks.append(_Check.of(ensemble, scripts, usual_pairs))
    log.info("Packing.")
    if packing.part_files:
        names = ", ".join(sorted(file.name for file in packing.part_files.values()))
        log.info("Your own parts go with it, as code: %s.", names)
    if not _copy_in_half_precision(ensemble, model, checks):
        log.info("Half precision moves the scores, so float32 is packed.")
        atomic.discard(model)
        _copy_models(ensemble, model, half=False)
    constants = {
        "REHEARSED_FILE": test.path.name,
        "READING": packing.reading.model_dump_json(exclude_defaults=True),
    }
    code = {**teammates.script_files(scripts), **packing.part_files}
    bundle.write_bundle(model, wheels, packing.address, draft, code, constants)

    log.info("Rehearsing on the same pairs.")
    originals = [source, *scripts.values(), *packing.part_files.values()]
    result = rehearsal.rehearse(draft, packing.address, test, draft / "stage", originals)
    scale = trained_reading(ensemble.stored).scale
    difference = abs(result.scores - scale * checks[0].expected).max()
    if difference > scale * TOLERANCE:
        raise PhraseMatchError(
            f"the rehearsed kernel differs from `predict` by {difference:.4f}, where "
            f"{scale * TOLERANCE:g} is allowed.",
            f"Check that nothing changed {source} meanwhile, and run it again.",
        )
    log.info("Rehearsed offline: every score is within %.5f of predict's.", difference)
    if test.sample:
        log.info(
            "The submission has the columns of %s: %s.", test.sample.path, ",".join(test.header)
        )
    size = sum(file.stat().st_size for file in (draft / bundle.DATASET).iterdir())
    log.info("Size: %s MB, with %d wheels.", f"{size / 1e6:,.1f}", len(wheels))
    _report_time(result)


def _predict(model: Path, pairs: pd.DataFrame, externals: dict[str, PredictionFile]) -> Floats:
    matcher = Matcher.load(model, keep_loaded=False, scale=1)
    matcher._ensemble.externals.update(externals)
    return np.asarray(matcher.predict(pairs), dtype=np.float64)


def _copy_in_half_precision(ensemble: Ensemble, target: Path, checks: list[_Check]) -> bool:
    """Whether the copy's scores are still the expected ones."""
    with suppress(TrainingFailedError):  # a weight too large for float16 gives no numbers
        _copy_models(ensemble, target, half=True)
        return all(check.largest_move(target) <= HALF_TOLERANCE for check in checks)
    return False


def _copy_models(ensemble: Ensemble, target: Path, half: bool) -> None:
    """Each model is saved anew, so that no stray file in its folder is shipped."""
    machine = hardware.set_up("auto", "fp32", threads=0)
    ensemble.copy_records(target)
    for model in ensemble.models:
        folder = target / model.folder.relative_to(ensemble.stored.folder)
        scorer = load_model(model.folder, machine)
        if isinstance(scorer, ForestScorer):
            save_forest(scorer, model.result, folder)
        else:
            if half:
                round_to_half(scorer)
            save_scorer(scorer, model.result, folder, half)
        del scorer  # before the next one is loaded


def _report_time(result: rehearsal.Rehearsal) -> None:
    minutes, rows = result.seconds_for_hidden_file / 60, f"{result.hidden_rows:,}"
    log.info("Expected time for %s pairs: %.1f minutes on %s.", rows, minutes, result.device)
    if minutes > script.HOURS * 60:
        log.warning(
            "%.1f hours would not fit the kernel's %g. Unless Kaggle's two T4 cards are faster "
            "than this machine, it will leave out the unfinished models, and fail if none has "
            "finished. Pack fewer or smaller models.",
            minutes / 60,
            script.HOURS,
        )
