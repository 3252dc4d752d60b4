"""The pages that chart a claim, and the files that are handed to a client."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Form, Request, Response, UploadFile
from pydantic import BaseModel

from phrasematch.errors import PhraseMatchError
from phrasematch.search.api import Index
from phrasematch.search.reading.sources import read_text
from phrasematch.search.web.workbench.projects import SAMPLE, Listener, Upload
from phrasematch.search.web.workbench.rendering import (
    Project,
    Text,
    address,
    go_to,
    model_turn,
    page,
)

router = APIRouter(prefix="/projects/{name}")

Row = dict[Any, Any]
SAMPLE_CLAIM = """1. A pump comprising:
a flexible membrane that closes a chamber;
a check valve at the inlet of the chamber; and
a lamp that signals a leak."""


class Deciding(BaseModel):
    element: Text
    id: str
    column: int
    """The document's place in the overview that is open."""
    action: Literal["open", "accept", "reject", "undo", "choose"] = "open"
    passage: Text = ""
    paragraph: int = 0
    comment: Text = ""
    seen: Text = ""


@router.get("/chart")
def chart_page(index: Project, entry: int | None = None, new: bool = False) -> Response:
    claims = index.review.claims.table().to_dict("records")
    if entry is None and claims and not new:
        entry = claims[-1]["entry"]
    relevant = len(index.review.relevant())
    example = SAMPLE_CLAIM if index.name == SAMPLE and not claims else ""
    return page(
        "chart.html", index.name, claims=claims, entry=entry, relevant=relevant, example=example
    )


@router.post("/chart")
def add_claim(
    request: Request,
    index: Project,
    claim: Annotated[Text, Form()] = "",
    number: Annotated[int | None, Form()] = None,
    file: UploadFile | None = None,
) -> Response:
    if file and file.filename:
        claim = _text_of(Upload.of([(file.filename, file.file)]))
    if not claim.strip():
        raise PhraseMatchError("there is no claim yet.", "Paste it, or choose its file.")
    entry = index.review.claims.add(claim.strip(), number)
    return go_to(request, f"{address(index.name)}/chart?entry={entry}")


@router.get("/chart/{entry}")
def overview(index: Project, entry: int) -> Response:
    with model_turn, Listener() as heard:
        cells = index.review.claims.chart(entry)
    columns = [rows.to_dict("records") for _, rows in cells.groupby("id", sort=False)]
    return page(
        "overview.html",
        index.name,
        entry=entry,
        columns=columns,
        relevant=len(index.review.relevant()),
        pair=cells.attrs.get("pair"),
        warnings=heard.warnings,
    )


@router.post("/chart/{entry}/element")
def element(index: Project, entry: int, element: Annotated[Text, Form()]) -> Response:
    elements = index.review.claims.elements(entry)
    for position, candidate in enumerate(elements):
        if candidate.text == element:
            following = [
                other for other in elements[position + 1 :] if other.claim == candidate.claim
            ]
            return page(
                "element.html", index.name, entry=entry, element=candidate, following=following
            )
    raise _outdated()


@router.post("/chart/{entry}/split")
def split(
    index: Project, entry: int, element: Annotated[Text, Form()], words: Annotated[int, Form()]
) -> Response:
    index.review.claims.split(entry, element, words)
    return overview(index, entry)


@router.post("/chart/{entry}/join")
def join(index: Project, entry: int, element: Annotated[Text, Form()]) -> Response:
    index.review.claims.join(entry, element)
    return overview(index, entry)


@router.post("/chart/{entry}/cell")
def decide(index: Project, entry: int, form: Annotated[Deciding, Form()]) -> Response:
    decisions = index.review.decisions
    cells, cell = _cell(index, entry, form)
    if form.action == "choose":
        decisions.choose(form.element, form.id, form.paragraph)
    elif form.action != "open":
        passages = {passage["text"]: passage for passage in cell["passages"]}
        if form.passage not in passages:
            raise _outdated()
        actions = {"accept": decisions.accept, "reject": decisions.reject, "undo": decisions.undo}
        actions[form.action](form.element, form.id, passages[form.passage])
    if form.action != "open":
        cells, cell = _cell(index, entry, form)
    return page(
        "cell.html",
        index.name,
        entry=entry,
        cell=cell,
        cells=cells,
        column=form.column,
        document=index.review.document(form.id),
    )


@router.post("/chart/{entry}/comment")
def comment(index: Project, form: Annotated[Deciding, Form()]) -> Response:
    stored = index.review.decisions.comment(form.element, form.id, form.comment, seen=form.seen)
    return page("saved.html", index.name, field="comment", stored=stored, typed=form.comment)


@router.get("/chart/{entry}/chart.{ending}")
def download_chart(index: Project, entry: int, ending: Literal["html", "xlsx", "docx"]) -> Response:
    with model_turn:
        name = f"{index.name}-chart-{entry}.{ending}"
        return _download(name, lambda path: index.review.claims.chart(entry, output=path))


@router.get("/report")
def report_page(index: Project) -> Response:
    review, table = index.review, index.collection.table
    marks = sorted(review.marks().to_dict("records"), key=lambda mark: not mark["relevant"])
    return page(
        "report.html",
        index.name,
        marks=marks,
        titles=dict(zip(table["id"], table["title"], strict=True)),
        searches=review.searches().to_dict("records")[::-1],
        claims=review.claims.table().to_dict("records"),
    )


@router.get("/report.xlsx")
def download_report(index: Project) -> Response:
    return _download(f"{index.name}-report.xlsx", index.review.write)


def _cell(index: Index, entry: int, form: Deciding) -> tuple[list[Row], Row]:
    """The document's cells, and among them that of the element."""
    with model_turn:
        cells = index.review.claims.chart(entry, documents=[form.id]).to_dict("records")
    for cell in cells:
        if cell["element"] == form.element:
            return cells, cell
    raise _outdated()


def _text_of(upload: Upload) -> str:
    try:
        return read_text(upload.paths[0])
    except PhraseMatchError as error:
        raise PhraseMatchError(upload.shown(error.cause), error.remedy) from None
    finally:
        upload.discard()


def _download(name: str, write: Callable[[Path], object]) -> Response:
    with tempfile.TemporaryDirectory(prefix="phrasematch-") as folder:
        path = Path(folder, name)
        write(path)
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
        return Response(path.read_bytes(), headers=headers, media_type="application/octet-stream")


def _outdated() -> PhraseMatchError:
    return PhraseMatchError("the chart has been changed in another tab.", "Reload this page.")
