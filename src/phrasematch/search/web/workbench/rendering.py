"""What all pages share: their templates, their project, and text with marked words."""

import threading
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import jinja2
from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import AfterValidator

from phrasematch.search.api import Index
from phrasematch.search.charts.layout import Cell
from phrasematch.search.web.workbench.projects import Projects

UPLOAD_BYTES, UPLOAD_FILES = 500_000_000, 1_000
# The models answer one request at a time. A mark needs none, and never waits for this.
model_turn = threading.Lock()

Span = Sequence[int]
Text = Annotated[str, AfterValidator(lambda text: text.replace("\r\n", "\n"))]


def _projects(request: Request) -> Projects:
    projects: Projects = request.app.state.projects
    return projects


AllProjects = Annotated[Projects, Depends(_projects)]


def _index(name: str, projects: AllProjects) -> Index:
    return projects.index(name)


Project = Annotated[Index, Depends(_index)]


def page(template: str, name: str = "", **values: Any) -> Response:
    """`name` is that of the project."""
    text = _templates.get_template(template).render(name=name, base=address(name), **values)
    return HTMLResponse(text.encode(errors="replace"))


def address(name: str) -> str:
    return f"/projects/{quote(name)}"


def is_part(request: Request) -> bool:
    """Whether htmx asks, for a part of the page that is open."""
    return "hx-request" in request.headers


def go_to(request: Request, url: str) -> Response:
    if is_part(request):
        return Response(headers={"HX-Redirect": url})
    return RedirectResponse(url, 303)


def _pieces(
    text: str, marks: Iterable[Span], guesses: Iterable[Span] = ()
) -> list[tuple[str, str]]:
    """The text in pieces, each with its kind: `mark`, `guess` or none. Spans may overlap."""
    spans = [(start, end, "mark") for start, end in marks]
    spans += [(start, end, "guess") for start, end in guesses]
    cuts = sorted({0, len(text), *(cut for span in spans for cut in span[:2])})
    pieces = []
    for start, end in pairwise(cuts):
        kinds = (kind for first, last, kind in spans if first <= start < last)
        pieces.append((text[start:end], next(kinds, "")))
    return pieces


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _web_link(link: str) -> str:
    """An export's link may be a script."""
    return link if link.lower().startswith(("https://", "http://")) else ""


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"upload_bytes": UPLOAD_BYTES, "upload_files": UPLOAD_FILES}
_templates.filters |= {
    "pieces": _pieces,
    "counted": _counted,
    "web_link": _web_link,
    "address": address,
    "verdict": lambda row: Cell.of(row).verdict,
    "grouped": "{:,}".format,
    "sentence": lambda text: text[:1].upper() + text[1:],
}
