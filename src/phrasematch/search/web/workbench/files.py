"""The list of projects, and the page on which a project takes files."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response, UploadFile

from phrasematch.errors import PhraseMatchError
from phrasematch.search.web.workbench.projects import Upload
from phrasematch.search.web.workbench.rendering import (
    AllProjects,
    address,
    go_to,
    is_part,
    page,
)
from phrasematch.store.indexes import INDEXES

router = APIRouter()

LISTED = 100


@router.get("/")
def home(projects: AllProjects) -> Response:
    return page("home.html", projects=projects.listed(), folder=INDEXES.absolute())


@router.post("/sample")
def open_sample(request: Request, projects: AllProjects) -> Response:
    return go_to(request, address(projects.open_sample()))


@router.post("/projects")
def create(
    request: Request,
    projects: AllProjects,
    files: list[UploadFile],
    title: Annotated[str, Form()] = "",
) -> Response:
    return go_to(request, address(projects.create(title, _upload(files))))


@router.post("/projects/{name}")
def add(request: Request, name: str, projects: AllProjects, files: list[UploadFile]) -> Response:
    projects.exists(name)  # which refuses a name that no index can have
    projects.add(name, _upload(files))
    return go_to(request, address(name))


@router.get("/projects/{name}")
def show(
    request: Request, name: str, projects: AllProjects, start: Annotated[int, Query(ge=0)] = 0
) -> Response:
    upload = projects.uploads.get(name)
    if upload and not upload.is_finished:
        template = "upload.html" if is_part(request) else "files.html"
        return page(template, name, upload=upload, documents=None)
    if is_part(request):  # the page that has been waiting
        return Response(headers={"HX-Refresh": "true"})
    if upload and not projects.exists(name):
        return page("files.html", name, upload=upload, documents=None)
    collection = projects.index(name).collection
    table = collection.table[collection.is_indexed]
    numbers = table.index[start : start + LISTED]
    return page(
        "files.html",
        name,
        upload=upload,
        documents=list(map(collection.document, numbers)),
        count=len(table),
        families=table["family"].nunique(),
        dates=sorted(filter(None, table["date"])),
        start=start,
        step=LISTED,
    )


def _upload(files: list[UploadFile]) -> Upload:
    chosen = [(file.filename, file.file) for file in files if file.filename]
    if not chosen:
        raise PhraseMatchError("no file came.", "Choose an export, PDFs or Word files.")
    return Upload.of(chosen)
