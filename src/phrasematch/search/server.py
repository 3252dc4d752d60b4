"""Scoring, search and reranking over HTTP."""

import hmac
import ipaddress
import logging
import socket
import threading
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import pandas as pd
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from phrasematch import __version__
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.matcher import Matcher
from phrasematch.search.index import CANDIDATES, Index

log = logging.getLogger(__name__)

LIMITS = {"bytes": 1_000_000, "texts": 1_000, "characters": 10_000}
Text = Annotated[str, Field(max_length=LIMITS["characters"])]
Count = Annotated[int, Field(ge=1, le=LIMITS["texts"])]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid")

    anchor: Text
    context: Text | None = None
    independent: bool = False
    relations: bool = False


class Scoring(Query):
    targets: list[Text] = Field(max_length=LIMITS["texts"])


class Searching(Query):
    top: Count = 10
    candidates: Count = CANDIDATES


class Document(BaseModel):
    text: Text


class Reranking(BaseModel):
    """As Cohere's and Jina's clients send it. Their further fields, such as `model`, are unread."""

    query: Text
    documents: list[Text | Document] = Field(max_length=LIMITS["texts"])
    top_n: int | None = Field(default=None, ge=1)
    return_documents: bool | None = None
    context: Text | None = None


def build_app(name: str, matcher: Matcher, index: Index | None, key: str | None) -> FastAPI:
    # No pages of documentation: they would load scripts from the internet.
    app = FastAPI(title="phrasematch", version=__version__, docs_url=None, redoc_url=None)
    # Requests take turns and share no batch, so that one's scores never depend on another's.
    turn = threading.Lock()

    @app.middleware("http")
    async def admit(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
        shown = request.headers.get("authorization", "").encode("latin-1")
        is_open = not key or request.scope["path"] == "/health"
        if not (is_open or hmac.compare_digest(shown, f"Bearer {key}".encode())):
            return _refusal(401, "send the server's key as `Authorization: Bearer KEY`.")
        if "transfer-encoding" in request.headers:  # whose size is known only once it is read
            return _refusal(411, "send the body with a Content-Length.")
        if int(request.headers.get("content-length", 0)) > LIMITS["bytes"]:
            return _refusal(413, f"the limit is {LIMITS['bytes']:,} bytes. Split the request.")
        return await handle(request)

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:3])) or "the body"
        return _refusal(
            413 if first["type"].endswith("too_long") else 422, f"{place}: {first['msg']}."
        )

    @app.exception_handler(PhraseMatchError)
    def refused(_: Request, error: PhraseMatchError) -> Response:
        return _refusal(422, str(error))

    @app.get("/health")
    async def health() -> dict[str, Any]:
        rows = None if index is None else len(index)
        return {"status": "ok", "model": name, "index_rows": rows, "limits": LIMITS}

    @app.post("/score")
    def score(asked: Scoring) -> dict[str, Any]:
        alone = asked.independent
        with turn:
            scores = matcher.score(asked.anchor, asked.targets, asked.context, independent=alone)
            answer = {"scores": scores.tolist()}
            if asked.relations:
                pairs = pd.DataFrame({"target": asked.targets})
                pairs = pairs.assign(anchor=asked.anchor, context=asked.context)
                answer["relations"] = matcher.relations(pairs, independent=alone).to_dict("records")
        return answer

    @app.post("/search")
    def search(asked: Searching) -> Any:
        if index is None:
            return _refusal(404, "this server has no index. Start it with --index.")
        with turn:
            return {"results": index.search(**asked.model_dump()).to_dict("records")}

    @app.post("/rerank")
    @app.post("/v1/rerank")
    @app.post("/v2/rerank")
    def rerank(asked: Reranking) -> dict[str, Any]:
        texts = [each if isinstance(each, str) else each.text for each in asked.documents]
        with turn:
            scores = matcher.score(asked.query, texts, asked.context, independent=True)
        results = [
            {"index": at, "relevance_score": scores[at]}
            | ({"document": {"text": texts[at]}} if asked.return_documents else {})
            for at in (-scores).argsort(kind="stable")[: asked.top_n].tolist()
        ]
        return {"model": name, "results": results}

    return app


def listen(host: str, port: int) -> socket.socket:
    """Before the models load, so that a port in use is reported at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise PhraseMatchError(
            f"cannot listen on {host}, port {port} ({first_line(error)}). Change --host or --port."
        ) from None


def run(app: FastAPI, listening: socket.socket, has_key: bool) -> None:
    host, port = listening.getsockname()[:2]
    if not (has_key or ipaddress.ip_address(host).is_loopback):
        log.warning("anyone who reaches this machine may use the server. --key restricts that.")
    log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    log.info(
        "A request may have %s bytes and %s texts of %s characters.",
        *(f"{limit:,}" for limit in LIMITS.values()),
    )
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"message": message}, status)
