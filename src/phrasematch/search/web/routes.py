"""The server's routes: scoring, search, synonyms, charts and reranking."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, field_validator
from starlette.exceptions import HTTPException

from phrasematch import __version__
from phrasematch.errors import PhraseMatchError, quoted_list
from phrasematch.runtime.turns import Ticket, Turns
from phrasematch.search.api import CANDIDATES, Index
from phrasematch.search.charts.writing import chart_page
from phrasematch.search.scoring import PairScorer
from phrasematch.search.web.guard import Refuse, guarded
from phrasematch.search.web.reranker import first_words, logits, score_documents

LIMITS = {"bytes": 1_000_000, "texts": 1_000, "characters": 10_000, "requests": 64}
Text = Annotated[str, Field(max_length=LIMITS["characters"])]
Count = Annotated[int, Field(ge=1, le=LIMITS["texts"])]


class Scoring(BaseModel):
    model_config = ConfigDict(extra="forbid")

    anchor: Text
    context: Text | None = None
    independent: bool = False
    relations: bool = False
    targets: list[Text] = Field(max_length=LIMITS["texts"])


class Finding(BaseModel):
    model_config = ConfigDict(extra="forbid")

    context: Text | None = None
    top: Count = 10
    before: Text | None = None
    cpc: Text | None = None


class Searching(Finding):
    anchor: list[Text] = Field(max_length=LIMITS["texts"])
    candidates: Count = CANDIDATES
    independent: bool = True
    relations: bool = False

    @field_validator("anchor", mode="before")
    @classmethod
    def _listed(cls, anchor: object) -> object:
        return anchor if isinstance(anchor, list) else [anchor]


class Synonyms(Finding):
    anchor: Text


class Charting(Finding):
    claim: Text
    number: int | None = None
    documents: list[Text] | None = Field(None, max_length=LIMITS["texts"])
    top: Count = 5


class Reranking(BaseModel):
    """As the clients send it. Their further fields, such as `model`, are unread."""

    query: Text
    context: Text | None = None
    # Cohere and Jina
    documents: list[str | dict[str, Any]] | None = Field(None, max_length=LIMITS["texts"])
    rank_fields: list[str] | None = None
    max_tokens_per_doc: int | None = Field(None, ge=1)
    top_n: int | None = None
    return_documents: bool | None = None
    # Hugging Face's Text Embeddings Inference (TEI)
    texts: list[str] | None = Field(None, max_length=LIMITS["texts"])
    raw_scores: bool | None = None
    return_text: bool | None = None


def build_app(name: str, scorer: PairScorer, index: Index | None, refuse: Refuse) -> FastAPI:
    # No pages of documentation: they would load scripts from the internet.
    app = FastAPI(title="phrasematch", version=__version__, docs_url=None, redoc_url=None)

    def refusal(request: Request) -> Response | None:
        reason = refuse(request.scope["path"], request.headers)
        return _refusal(*reason) if reason else None

    app.add_middleware(guarded, refusal=refusal, byte_limit=lambda _: LIMITS["bytes"])
    for kind in (HTTPException, RequestValidationError, PhraseMatchError):
        app.add_exception_handler(kind, _explain)
    queue = RequestQueue()

    @app.get("/health")
    async def health() -> dict[str, Any]:
        rows = None if index is None else len(index)
        return {
            "status": "ok",
            "model": name,
            "index_rows": rows,
            "requests": len(queue),
            "limits": LIMITS,
        }

    @app.post("/score")
    async def score(body: Scoring, request: Request) -> Response:
        return await queue.answer(request, lambda: _score(scorer, body))

    async def from_index(
        request: Request, work: Callable[[Index, Any], Any], body: Finding
    ) -> Response:
        if index is None:
            return _refusal(404, "this server has no index. Start it with --index.")
        return await queue.answer(request, lambda: work(index, body))

    @app.post("/search")
    async def search(body: Searching, request: Request) -> Response:
        return await from_index(request, _search, body)

    @app.post("/synonyms")
    async def synonyms(body: Synonyms, request: Request) -> Response:
        return await from_index(request, _synonyms, body)

    @app.post("/chart")
    async def chart(body: Charting, request: Request) -> Response:
        return await from_index(request, _chart, body)

    @app.post("/rerank")
    @app.post("/v1/rerank")
    @app.post("/v2/rerank")
    async def rerank(body: Reranking, request: Request) -> Response:
        if body.documents is None and body.texts is not None:
            return await queue.answer(request, lambda: _rerank_texts(scorer, body))
        return await queue.answer(request, lambda: {"model": name, **_rerank(scorer, body)})

    return app


class RequestQueue:
    """Requests take turns and share no batch, so that one's scores never depend on another's."""

    def __init__(self) -> None:
        self._turns, self._threads = Turns(), ThreadPoolExecutor(LIMITS["requests"])
        self._jobs: set[asyncio.Future[Any]] = set()

    def __len__(self) -> int:
        return len(self._jobs)

    async def answer(self, request: Request, work: Callable[[], Any]) -> Response:
        if len(self) >= LIMITS["requests"]:
            refusal = _refusal(503, f"{len(self)} requests are waiting. Try again shortly.")
            refusal.headers["Retry-After"] = "1"
            return refusal
        ticket = Ticket()
        job = asyncio.wrap_future(self._threads.submit(self._turns.run, ticket, work))
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        # The body has been read, so the next message says that the client has gone.
        gone = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([job, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            self._turns.cancel(ticket)
        if job.done():
            return _json(job.result())
        await asyncio.gather(job, return_exceptions=True)  # it stops at its next pause
        return Response(status_code=499)  # which nobody reads


def _score(scorer: PairScorer, body: Scoring) -> dict[str, Any]:
    anchor, targets, context = body.anchor, body.targets, body.context
    if not body.relations:
        return {
            "scores": scorer.score(anchor, targets, context, independent=body.independent).tolist()
        }
    table = scorer.rank(
        anchor,
        targets,
        context,
        top=LIMITS["texts"],
        independent=body.independent,
        keep_rows=True,
        relations=True,
    )
    table = table.sort_index()
    relations = table[["relation", "probability"]].to_dict("records")
    return {"scores": table["score"].tolist(), "relations": relations}


def _search(index: Index, body: Searching) -> dict[str, Any]:
    return {"results": index.search(**body.model_dump()).to_dict("records")}


def _synonyms(index: Index, body: Synonyms) -> dict[str, Any]:
    table = index.synonyms(**body.model_dump())
    return {"results": table.to_dict("records"), "queries": table.attrs["queries"]}


def _chart(index: Index, body: Charting) -> dict[str, Any]:
    cells = index.chart(**body.model_dump())
    return {"cells": cells.to_dict("records"), "html": chart_page(cells)}


def _rerank(scorer: PairScorer, body: Reranking) -> dict[str, Any]:
    if body.documents is None:
        raise PhraseMatchError("documents: Field required.")
    texts = []
    for position, document in enumerate(body.documents):
        if not isinstance(document, str):
            document = _text_of(document, body.rank_fields or ["text"], position)
        texts.append(first_words(document, body.max_tokens_per_doc))
    scores = score_documents(scorer, [body.query] * len(texts), texts, body.context)
    best = (-scores).argsort(kind="stable").tolist()
    if body.top_n and body.top_n > 0:  # clients ask for all with 0 or -1
        best = best[: body.top_n]
    results: list[dict[str, Any]] = [
        {"index": position, "relevance_score": scores[position]} for position in best
    ]
    if body.return_documents:
        for result in results:
            document = body.documents[result["index"]]
            result["document"] = {"text": document} if isinstance(document, str) else document
    words = sum(len(text.split()) for text in [body.query, *texts])
    return {"results": results, "usage": {"total_tokens": words}}


def _text_of(document: dict[str, Any], fields: list[str], position: int) -> str:
    if not any(field in document for field in fields):
        raise PhraseMatchError(
            f"documents.{position} has no field {quoted_list(fields)}.",
            "Name the fields to read in rank_fields.",
        )
    return "\n".join(str(document[field]) for field in fields if document.get(field) is not None)


def _rerank_texts(scorer: PairScorer, body: Reranking) -> list[dict[str, Any]]:
    texts = body.texts or []
    scores = score_documents(scorer, [body.query] * len(texts), texts, body.context)
    if body.raw_scores:
        scores = logits(scores)
    results = [
        {"index": position, "score": score} for position, score in enumerate(scores.tolist())
    ]
    if body.return_text:
        results = [{**result, "text": texts[result["index"]]} for result in results]
    return sorted(results, key=lambda result: -result["score"])


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _refusal(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:3])) or "the body"
        status = 413 if first["type"].endswith("too_long") else 422
        return _refusal(status, f"{place}: {first['msg']}.")
    return _refusal(422, str(error))


def _refusal(status: int, message: str) -> Response:
    """Cohere's clients read `message`, and Jina's `detail`."""
    return _json({"message": message, "detail": message}, status)


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a document that is sent back may hold half of a surrogate pair."""
    return Response(json.dumps(content), status, media_type="application/json")
