"""Puts the report together and writes it."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from phrasematch import __version__, atomic, catalogue
from phrasematch.console import console
from phrasematch.errors import PhraseMatchError
from phrasematch.metrics import shown
from phrasematch.reporting import charts, subjects
from phrasematch.reporting.subjects import Subject
from phrasematch.stacking import summary

log = logging.getLogger(__name__)

TEMPLATE = Path(__file__).with_name("page.html")
SIGNATURE = b'<meta name="generator" content="phrasematch'
WORST_ERRORS = 20


@console()
def write_report(
    names: str | Path | Iterable[str | Path] = (), *, output: str | Path = "report.html"
) -> Path:
    """Write one page about the named runs and stacks, or all, as `phrasematch report` does."""
    path = Path(output).expanduser()
    if path.is_dir() or (path.is_file() and SIGNATURE not in path.read_bytes()):
        raise PhraseMatchError(f"{path} exists and is not a report. Choose another --output.")
    found, problems = _read([names] if isinstance(names, str | Path) else list(names))
    found.sort(key=lambda one: 2 if one.facts["pearson"] is None else -one.facts["pearson"])

    scored = [one.overall for one in found if one.overall]
    stacks = {one.name for one in found if one.stack}
    template = jinja2.Template(
        TEMPLATE.read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = template.render(
        version=__version__,
        problems=problems,
        sections=[_section(one) for one in found],
        ranking=scored and charts.ranking(scored, stacks),
        comparable=len({(one.data_digest, one.overall.rows) for one in found if one.overall}) < 2,
        correlations=[
            (len(frame), charts.correlations(frame.corr()))
            for frame in subjects.shared_predictions(found)
        ],
        shown=shown,
        summary=summary,
    )
    atomic.write_text(path, page)
    log.info("Wrote %s", path)
    return path


def _read(names: list[str | Path]) -> tuple[list[Subject], list[str]]:
    if names:
        return [Subject.read(model) for model in dict.fromkeys(map(catalogue.find, names))], []
    found, problems = [], []
    for model in catalogue.everything():
        try:
            found.append(Subject.read(model))
        except PhraseMatchError as error:
            problems.append(f"{model.name} is left out: {error}")
            log.warning("%s", problems[-1])
    if not found:
        raise PhraseMatchError("there is no run here to report on. Train one first.")
    return found, problems


def _section(one: Subject) -> dict[str, Any]:
    section: dict[str, Any] = dict.fromkeys(("weights", "correlations", "breakdown", "worst"))
    if stack := one.stack:
        names, terms = [member.name for member in stack.members], stack.blend.terms
        section["weights"] = charts.weights(
            {n: terms[n].weight if n in terms else 0 for n in names}
        )
        section["correlations"] = charts.correlations(
            pd.DataFrame(stack.correlations, names, names)
        )
    if one.oof is not None:
        slices = subjects.by_section(one.oof), subjects.by_group_size(one.oof)
        section["breakdown"] = charts.breakdown(one.oof, *slices)
        section["worst"] = subjects.worst(one.oof, WORST_ERRORS).to_dict("records")
    return {**section, "of": one, "curves": one.history and charts.curves(one.history)}
