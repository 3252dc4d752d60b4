"""Puts the report together and writes it."""

import base64
import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from phrasematch import __version__
from phrasematch.data.outputs import Output
from phrasematch.data.workbooks import write_workbook
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import shown, span
from phrasematch.report import charts, listing, outside, subjects
from phrasematch.report.errors import error_table
from phrasematch.report.outside import OutsideFile
from phrasematch.report.subjects import Subject
from phrasematch.runtime.console import console
from phrasematch.stacking import summary
from phrasematch.store import catalogue
from phrasematch.store.studies import StudyFolder
from phrasematch.tuning import summary as study_summary

log = logging.getLogger(__name__)

TEMPLATE = Path(__file__).with_name("page.html")
SCRIPT = Path(__file__).with_name("errors.js")
ENDINGS = (".html", ".htm", ".xlsx")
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

Contents = tuple[list[Subject], list[dict[str, Any]], list[str]]
"""The runs, stacks and files; the studies; and why any was left out."""


@console()
def write_report(
    names: str | Path | Iterable[str | Path] = (),
    *,
    output: str | Path = "report.html",
    overwrite: bool = False,
) -> Path:
    """Write one page about the named runs, stacks, studies and out-of-fold files, or about all.

    An `output` that ends in .xlsx gets a workbook of their held-out rows instead. Only an
    earlier report that nobody has changed is replaced, unless `overwrite` is given.
    """
    target = check_report_path(output, overwrite)
    listed = [names] if isinstance(names, str | Path) else list(names)
    models, studies, problems = _read_named(listed) if listed else _read_all()
    models.sort(key=_place)
    if target.ending == ".xlsx":
        with target.writing() as draft:
            write_workbook(draft, "report", _sheets(models))
    else:
        target.write_text(_page(models, studies, problems))
    if target.path.is_file():  # not into a pipe that carries the page itself
        log.info("Wrote %s", target.path)
    return target.path


def check_report_path(path: str | Path, overwrite: bool) -> Output:
    return Output.checked(path, "report", overwrite, endings=ENDINGS)


def _place(subject: Subject) -> tuple[int, str, float]:
    """Ranked only among those that were scored on the same rows."""
    facts = subject.facts
    return -facts["rows"], facts["rows_digest"], listing.best_first(facts["pearson"])


def _sheets(models: list[Subject]) -> dict[str, pd.DataFrame]:
    if not models:
        raise PhraseMatchError("a workbook holds runs and stacks. For a study, see its trials.csv.")
    sheets = {"summary": pd.DataFrame([subject.facts for subject in models])[SUMMARY]}
    for number, subject in enumerate(models, 1):
        if subject.oof is not None:
            sheets[f"{number} {subject.name}"] = subjects.worst(subject.oof, len(subject.oof))
    return sheets


def _page(models: list[Subject], studies: list[dict[str, Any]], problems: list[str]) -> str:
    template: jinja2.Template = jinja2.Template(
        TEMPLATE.read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    script = SCRIPT.read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    submitted = [subject.facts for subject in models if subject.facts["leaderboard"] is not None]
    plotted = [facts for facts in submitted if facts["pearson"] is not None]
    rankings = _rankings(models)
    return template.render(
        script=script,
        script_hash=script_hash,
        errors=error_table(models),
        leaderboard=bool(submitted),
        leaderboard_picture=plotted and charts.leaderboard(plotted),
        version=__version__,
        problems=problems,
        sections=[_section(subject) for subject in models],
        section_numbers={subject.name: number for number, subject in enumerate(models, 1)},
        rankings=rankings,
        studies=studies,
        row_sets=sum(ranking["rows"] > 0 for ranking in rankings),
        correlations=[
            (len(frame), charts.correlations(frame.corr()))
            for frame in subjects.shared_predictions(models)
        ],
        shown=shown,
        span=span,
        summary=summary,
    )


def _rankings(models: list[Subject]) -> list[dict[str, Any]]:
    """A table for each set of held-out rows, and a last one of the runs that have none."""
    by_name = {subject.name: subject for subject in models}
    oofs = {subject.name: subject.oof for subject in models if subject.oof is not None}
    stacks = {subject.name for subject in models if subject.stack}
    rankings = []
    for tables in listing.by_row_set(oofs).values():
        estimates = [subjects.estimate(name, rows) for name, rows in tables.items()]
        estimates.sort(key=lambda estimate: listing.best_first(estimate.pearson))
        entries = [(by_name[estimate.label], estimate) for estimate in estimates]
        picture = charts.ranking(estimates, stacks)
        rankings.append({"rows": estimates[0].rows, "entries": entries, "picture": picture})
    if unscored := [(subject, None) for subject in models if subject.oof is None]:
        rankings.append({"rows": 0, "entries": unscored, "picture": None})
    return rankings


def _read_named(names: list[str | Path]) -> Contents:
    folders = {folder.name: folder for folder in StudyFolder.all()}
    # A study and a run may share a name, and then both are shown.
    only_studies = folders.keys() - {model.name for model in catalogue.everything()}
    found = dict.fromkeys(outside.find(name) for name in names if name not in only_studies)
    models = [Subject.read(model) for model in found if not isinstance(model, OutsideFile)]
    known = [subject.oof for subject in models if subject.oof is not None]
    models += [Subject.outside(file, known) for file in found if isinstance(file, OutsideFile)]
    studies = [_study(folder) for name, folder in folders.items() if name in names]
    return models, studies, []


def _read_all() -> Contents:
    models, studies, problems = [], [], []
    for stored in [*catalogue.everything(), *StudyFolder.all()]:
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


def _section(subject: Subject) -> dict[str, Any]:
    section: dict[str, Any] = dict.fromkeys(("weights", "correlations", "breakdown", "worst"))
    section["subject"] = subject
    section["curves"] = subject.history and charts.curves(subject.history)
    if stack := subject.stack:
        names = [member.name for member in stack.members]
        weights = dict.fromkeys(names, 0.0)
        weights |= {name: term.weight for name, term in stack.blend.terms.items()}
        section["weights"] = charts.bars(weights, "Weight in the linear blend")
        section["correlations"] = charts.correlations(
            pd.DataFrame(stack.correlations, names, names)
        )
    if (oof := subject.oof) is not None:
        by_section, by_size = subjects.by_section(oof), subjects.by_group_size(oof)
        section["breakdown"] = charts.breakdown(oof, by_section, by_size)
        section["worst"] = subjects.worst(oof, WORST_ERRORS).to_dict("records")
    return section
