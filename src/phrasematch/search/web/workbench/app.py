"""Joins the pages into an application that no other site can read or change."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime.faults import explained
from phrasematch.search.web.guard import Refuse, guarded
from phrasematch.search.web.workbench import charting, files, searching
from phrasematch.search.web.workbench.projects import Projects
from phrasematch.search.web.workbench.rendering import UPLOAD_BYTES, is_part, page

FORM_BYTES = 1_000_000
HEADERS = {
    # No script or style but ours runs, nothing is fetched from elsewhere, and no site frames us.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def build_workbench(projects: Projects, refuse: Refuse) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.projects = projects
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for module in (files, searching, charting):
        app.include_router(module.router)
    for kind in (HTTPException, RequestValidationError, PhraseMatchError, OSError, Exception):
        app.add_exception_handler(kind, _explain)

    def refusal(request: Request) -> Response | None:
        if refuse(request.scope["path"], request.headers):
            return _failure(request, 403, "the workbench answers only to localhost and 127.0.0.1.")
        if _is_from_elsewhere(request):
            advice = "Type its address into the address bar."
            return _failure(request, 403, f"the workbench answers no other site. {advice}")
        return None

    app.add_middleware(guarded, refusal=refusal, byte_limit=_byte_limit)
    app.add_middleware(_with_headers)
    return app


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await app(scope, receive, send_with_headers)

    return answer


def _is_from_elsewhere(request: Request) -> bool:
    """Browsers say where a request comes from, and no page can change what they say.

    A page on another port of this machine is `same-site`, and is refused too.
    """
    if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return True
    origin = request.headers.get("origin")
    if origin is None:
        return request.method not in ("GET", "HEAD")
    return origin != f"http://{request.headers['host']}"


def _byte_limit(request: Request) -> int:
    has_files = request.headers.get("content-type", "").startswith("multipart/form-data")
    return UPLOAD_BYTES if has_files else FORM_BYTES


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = "there is no such page." if error.status_code == 404 else error.detail
        return _failure(request, error.status_code, message)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return _failure(request, 422, f"{first['loc'][-1]}: {first['msg']}.")
    if isinstance(error, PhraseMatchError):
        return _failure(request, 422, str(error))
    if isinstance(error, OSError):
        return _failure(request, 500, explained(error))
    return _failure(request, 500, f"that failed ({first_line(error)}). The terminal has details.")


def _failure(request: Request, status: int, message: str) -> Response:
    """Within a page, the message goes to its notice, and what the user has typed stays."""
    if is_part(request):
        return Response(message, status, media_type="text/plain")
    response = page("failure.html", message=message)
    response.status_code = status
    return response
