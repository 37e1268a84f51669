"""The routes."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import TypeAdapter
from starlette.exceptions import HTTPException

from bdecf.server import answers, bodies, replies
from bdecf.server.access import Token
from bdecf.server.answers import B, Json
from bdecf.server.guard import Guard, is_admitted, refusal
from bdecf.server.live import LiveModel
from bdecf.server.messages import Refused, from_pydantic
from bdecf.server.metrics import Metrics
from bdecf.serving.engine import Engine

REFUSED = (Refused, RequestValidationError, HTTPException, sqlite3.Error)
UNREADABLE = "It is not JSON in UTF-8, or is nested too deeply, or has a number that is too long."

JSON: TypeAdapter[Any] = TypeAdapter(Any)  # writes NaN as null, where `json` would not be valid


def make_app(live: LiveModel, token: Token | None = None) -> FastAPI:
    """While the app runs, it watches the model's folder."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with live.watching():
            yield

    app = FastAPI(
        title="bdecf",
        summary="A recommender that knows how sure it is.",
        version="1",
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Guard counts requests
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_oauth2_redirect_url=None,
        exception_handlers=dict.fromkeys(REFUSED, _refuse),
    )
    metrics = Metrics(live)
    # Guard checks the token, and these only tell the OpenAPI page to ask for it. A dependency
    # takes time, so one route declares the scheme and the others name it.
    scheme = [Security(HTTPBearer(auto_error=False))] if token else []
    guarded: dict[str, Any] = {
        "openapi_extra": {"security": [{"HTTPBearer": []}]} if token else None,
        "responses": {"4XX": {"model": replies.Refusal, "description": "A bad request"}},
    }

    def reply(route: Callable[[Engine, B], Json], body: B) -> Response:
        current = live.current
        return _json(answers.answer(route, current.engine, body) | {"export": current.id})

    # Short work stays on the event loop, where it need not share the interpreter's lock.
    @app.post("/recommend", response_model=replies.Recommended, **guarded)
    async def recommend(body: bodies.Recommend, request: Request) -> Response:
        """The best items for a user, a history or both."""
        if live.impressions is None:
            return reply(answers.recommend, body)
        if body.seed is not None:
            raise Refused("seed", "With it, the propensities in the log would not be true.")
        current, text = live.current, json.dumps(await request.json())
        found = answers.answer(answers.recommend, current.engine, body)
        shown = [(x["rank"], x["item"], x.get("propensity", 1.0)) for x in found["items"]]
        logged = current.id, body.user, text, shown
        id_ = await asyncio.to_thread(live.impressions.add_impressions, *logged)
        return _json(found | {"export": current.id, "request": id_})

    @app.post("/similar", response_model=replies.Neighbours, **guarded)
    async def similar(body: bodies.Similar) -> Response:
        """The items that are like one item, or are bought with it or with a cart."""
        return reply(answers.similar, body)

    @app.post("/predict", response_model=replies.Predicted, **guarded)
    async def predict(body: bodies.Predict) -> Response:
        """A score for each pair of a user and an item, in order."""
        return await asyncio.to_thread(reply, answers.predict, body)

    @app.post("/explain", response_model=replies.Explained, **guarded)
    async def explain(body: bodies.Explain) -> Response:
        """The items of a history that raise an item most, and each member's share."""
        return await asyncio.to_thread(reply, answers.explain, body)

    def write(route: Callable[..., Json], body: bodies.Body) -> Response:
        return reply(partial(route, live.writable()), body)

    @app.post("/events", response_model=replies.Accepted, **guarded)
    async def events(body: bodies.Events) -> Response:
        """Add interactions, which users' next lists and the trend then reflect."""
        return await asyncio.to_thread(write, answers.add_events, body)

    @app.post("/items", response_model=replies.Accepted, **guarded)
    async def items(body: bodies.Items) -> Response:
        """Change items' columns, such as their stock and their prices."""
        return await asyncio.to_thread(write, answers.change_items, body)

    @app.get("/health", response_model=replies.Health)
    async def health(request: Request) -> Response:
        """Always 200, since a stale export still answers."""
        current, failure = live.current, live.failure
        loaded = datetime.fromtimestamp(current.since, UTC).isoformat(timespec="seconds")
        state = {"status": "stale" if failure else "ok", "export": current.id, "loaded": loaded}
        if failure and is_admitted(request.headers, token):  # it names the server's folders
            state["problem"] = failure.problem
        return _json(state)

    @app.get("/metrics", response_class=Response, dependencies=scheme)
    async def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    paths = {route.path for route in app.routes if hasattr(route, "path")}
    app.add_middleware(Guard, token=token, metrics=metrics, routes=paths)
    return app


def _json(content: Json) -> Response:
    return Response(JSON.dump_json(content), media_type="application/json")


async def _refuse(request: Request, error: Any) -> Response:
    if isinstance(error, Refused):
        return refusal(error)
    if isinstance(error, sqlite3.Error):
        return refusal(Refused(None, f"The store cannot be used: {error}.", 503))
    if isinstance(error, RequestValidationError):
        # A misspelt field is also a missing one, and the misspelling says more.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        return refusal(from_pydantic(first))
    field, problem = {
        400: ("body", UNREADABLE),
        404: (None, "There is no such route. /docs lists the routes."),
        405: (None, f"This route does not take {request.method}. /docs lists the routes."),
    }.get(error.status_code, ("body", error.detail))
    response = refusal(Refused(field, problem, error.status_code))
    response.headers.update(error.headers or {})
    return response
