"""What is checked before a body is read: the token, the content's type and its size."""

import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bdecf.server.access import Token
from bdecf.server.bodies import MAX_BODY_BYTES
from bdecf.server.messages import Refused
from bdecf.server.metrics import Metrics

OPEN_ROUTES = ("/health", "/docs", "/openapi.json")
WRITING_ROUTES = ("/events", "/items")
TOO_LARGE = f"It may have at most {MAX_BODY_BYTES:,} bytes."


class Guard:
    """Middleware, since FastAPI reads a whole body before it runs a route's dependencies."""

    def __init__(
        self, app: ASGIApp, token: Token | None, metrics: Metrics, routes: Collection[str]
    ) -> None:
        self.app, self.token, self.metrics, self.routes = app, token, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        route, start, status = path if path in self.routes else "other", time.perf_counter(), 500

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        refused = self._check(scope, route)
        app = self.app if refused is None else refusal(refused)
        try:
            await app(scope, _limited(receive), send_noting_status)
        finally:
            self.metrics.count(route, status, time.perf_counter() - start)

    def _check(self, scope: Scope, route: str) -> Refused | None:
        headers = Headers(scope=scope)
        if route not in OPEN_ROUTES and not is_admitted(headers, self.token):
            return Refused("Authorization", "It must be `Bearer` and the server's token.", 401)
        if route in WRITING_ROUTES and self.token is None:
            return Refused("Authorization", "Only a server that has a token takes writes.", 403)
        if scope["method"] != "POST" or route == "other":
            return None
        if scope["query_string"]:
            return Refused("query", "Give every field in the body, and none in the URL.", 400)
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return Refused("Content-Type", "It must be application/json.", 415)
        if headers.get("content-encoding", "identity").lower() != "identity":
            return Refused("Content-Encoding", "The body must not be compressed.", 415)
        if float(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return Refused("body", TOO_LARGE, 413)
        return None


def is_admitted(headers: Headers, token: Token | None) -> bool:
    return token is None or token.admits(headers.get("authorization", ""))


def refusal(refused: Refused) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if refused.status == 401 else None
    return JSONResponse({"field": refused.field, "detail": str(refused)}, refused.status, headers)


def _limited(receive: Receive) -> Receive:
    """A body that comes in chunks states no length."""
    size = 0

    async def receive_within_limit() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, TOO_LARGE)  # the one kind that FastAPI's parser lets through
        return message

    return receive_within_limit
