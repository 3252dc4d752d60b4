"""Stands before the routes: it refuses unwanted requests, and bodies beyond a limit."""

from collections.abc import Callable, Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Refuse = Callable[[str, Mapping[str, str]], tuple[int, str] | None]
"""From a request's path and headers to the status and message that refuse it, if any do."""


def guarded(
    app: ASGIApp,
    refusal: Callable[[Request], Response | None],
    byte_limit: Callable[[Request], int],
) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        request, size = Request(scope), 0
        limit = byte_limit(request)
        stated = request.headers.get("content-length", "")

        async def receive_within_limit() -> Message:
            """The body is counted as it comes, since a chunked one states no length."""
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limit or (stated.isdecimal() and int(stated) > limit):
                raise HTTPException(413, f"the limit is {limit:,} bytes. Send less.")
            return message

        await (refusal(request) or app)(scope, receive_within_limit, send)

    return guard
