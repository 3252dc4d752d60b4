"""Puts the report together and writes it."""

import base64
import hashlib
import logging
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from phrasematch import __version__
from phrasematch.data.outputs import check_replaceable
from phrasematch.data.workbooks import write_workbook
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import shown, span
from phrasematch.report import charts, listing, outside, subjects
from phrasematch.report.errors import error_table
from phrasematch.report.outside import OutsideFile
from phrasematch.report.subjects import Subject
from phrasematch.runtime import atomic
from phrasematch.runtime.console import console
from phrasematch.stacking import summary
from phrasematch.store import catalogue
from phrasematch.store.studies import StudyFolder
from phrasematch.tuning import summary as study_summary

log = logging.getLogger(__name__)

TEMPLATE = Path(__file__).with_name("page.html")
SCRIPT = Path(__file__).with_name("errors.js")
SIGNATURE = b'<meta name="generator" content="phrasematch'
SUMMARY = [
    "name",
    "backbone",
    "layout",
    "pearson",
    "notes",
    "rows",
    "rows_digest",
    *listing.HISTORY,
]
WORST_ERRORS, BEST_TRIALS = 20, 10


@console()
def write_report(
    names: str | Path | Iterable[str | Path] = (),
    *,
    output: str | Path = "report.html",
    overwrite: bool = False,
) -> Path:
    """Write one page about the named runs, stacks, studies and out-of-fold files, or about all.

    An `output` that ends in .xlsx gets a workbook of their held-out rows instead. Only an
    earlier report is replaced, unless `overwrite` is given.
    """
    path = Path(output).expanduser()
    check_report_path(path, overwrite)
    models, studies, problems = _read([names] if isinstance(names, str | Path) else list(names))
    models.sort(key=_place)
    if path.suffix.lower() == ".xlsx":
        write_workbook(path, "report", _sheets(models))
    else:
        atomic.write_text(path, _page(models, studies, problems))
    log.info("Wrote %s", path)
    return path


def check_report_path(path: Path, overwrite: bool) -> None:
    check_replaceable(path, "report", lambda file: SIGNATURE in file.read_bytes(), overwrite)


def _place(one: Subject) -> tuple[int, str, float]:
    """Ranked only among those that were scored on the same rows."""
    facts = one.facts
    return (
        -facts["rows"],
        facts["rows_digest"],
        2 if facts["pearson"] is None else -facts["pearson"],
    )


def _sheets(models: list[Subject]) -> dict[str, pd.DataFrame]:
    if not models:
        raise PhraseMatchError("a workbook holds runs and stacks. For a study, see its trials.csv.")
    sheets = {"summary": pd.DataFrame([one.facts for one in models])[SUMMARY]}
    for number, one in enumerate(models, 1):
        if one.oof is not None:
            sheets[f"{number} {one.name}"] = subjects.worst(one.oof, len(one.oof))
    return sheets


def _page(models: list[Subject], studies: list[dict[str, Any]], problems: list[str]) -> str:
    alike = [list(each) for _, each in groupby(models, lambda one: one.facts["rows_digest"])]
    scored = [[one.overall for one in each if one.overall] for each in alike]
    stacks = {one.name for one in models if one.stack}
    template: jinja2.Template = jinja2.Template(
        TEMPLATE.read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    script = SCRIPT.read_text(encoding="utf-8")
    submitted = [one for one in models if one.overall and one.facts["leaderboard"] is not None]
    return template.render(
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        errors=error_table(models),
        leaderboard=submitted and charts.leaderboard(submitted),
        version=__version__,
        problems=problems,
        sections=[_section(one) for one in models],
        alike=zip(alike, [each and charts.ranking(each, stacks) for each in scored], strict=True),
        studies=studies,
        row_sets=sum(map(bool, scored)),
        correlations=[
            (len(frame), charts.correlations(frame.corr()))
            for frame in subjects.shared_predictions(models)
        ],
        shown=shown,
        span=span,
        summary=summary,
    )


def _read(names: list[str | Path]) -> tuple[list[Subject], list[dict[str, Any]], list[str]]:
    folders = {folder.name: folder for folder in StudyFolder.all()}
    if names:
        # A study and a run may share a name, and then both are shown.
        only_studies = folders.keys() - {model.name for model in catalogue.everything()}
        named = dict.fromkeys(outside.find(name) for name in names if name not in only_studies)
        read = [Subject.read(one) for one in named if not isinstance(one, OutsideFile)]
        known = [one.oof for one in read if one.oof is not None]
        read += [Subject.outside(one, known) for one in named if isinstance(one, OutsideFile)]
        studies = [_study(folder) for name, folder in folders.items() if name in names]
        return read, studies, []
    models, studies, problems = [], [], []
    for stored in [*catalogue.everything(), *folders.values()]:
        try:
            if isinstance(stored, StudyFolder):
                studies.append(_study(stored))
            else:
                models.append(Subject.read(stored))
        except PhraseMatchError as error:
            problems.append(f"{stored.name} is left out: {error}")
            log.warning("%s", problems[-1])
    if not models and not studies:
        raise PhraseMatchError("there is no run here to report on. Train one first.")
    return models, studies, problems


def _study(folder: StudyFolder) -> dict[str, Any]:
    record, confirmation = folder.record(), folder.confirmation()
    complete = [trial for trial in record.trials if trial.outcome == "complete"]
    return {
        "name": folder.name,
        "definition": record.definition,
        "counts": study_summary.counts(record),
        "winner": record.best and study_summary.winner(record),
        "confirmed": confirmation and study_summary.confirmed(confirmation),
        "history": any(trial.curve for trial in record.trials) and charts.history(record.trials),
        "importance": record.importance and charts.bars(record.importance, "Share of importance"),
        "best": sorted(complete, key=lambda trial: -(trial.pearson or 0))[:BEST_TRIALS],
    }


def _section(one: Subject) -> dict[str, Any]:
    section: dict[str, Any] = dict.fromkeys(("weights", "correlations", "breakdown", "worst"))
    if stack := one.stack:
        names, terms = [member.name for member in stack.members], stack.blend.terms
        section["weights"] = charts.bars(
            {n: terms[n].weight if n in terms else 0 for n in names}, "Weight in the linear blend"
        )
        section["correlations"] = charts.correlations(
            pd.DataFrame(stack.correlations, names, names)
        )
    if one.oof is not None:
        slices = subjects.by_section(one.oof), subjects.by_group_size(one.oof)
        section["breakdown"] = charts.breakdown(one.oof, *slices)
        section["worst"] = subjects.worst(one.oof, WORST_ERRORS).to_dict("records")
    return {**section, "of": one, "curves": one.history and charts.curves(one.history)}
