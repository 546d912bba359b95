"""The routes, and how each failure is answered."""

import asyncio
import re
import secrets
import time
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metatgn.errors import InputError, MetaTGNError
from metatgn.server import bodies
from metatgn.server.metrics import Metrics
from metatgn.server.service import Service

_FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": bodies.Failure, "description": "A mistake. Nothing has changed."},
    "503": {"model": bodies.Failure, "description": "Busy, or the disk is full. Try again."},
}


def make_app(service: Service, host: str, token: str | None) -> ASGIApp:
    app = FastAPI(
        title="metatgn",
        summary="Predictions from a run, and new events for it.",
        dependencies=[Depends(_token_check(token))] if token else [],
        responses=_FAILURES,
        max_body_size=bodies.MOST_BYTES,
    )
    _add_routes(app, service)
    for kind in MetaTGNError, HTTPException, RequestValidationError:
        app.add_exception_handler(kind, _failure)
    return _measured(_guarded(app, None if token else {host, "localhost"}), service.metrics)


def _add_routes(app: FastAPI, service: Service) -> None:
    async def reply(request: bodies.Request) -> Any:
        body: Any = await asyncio.wrap_future(service.submit(request))
        return Response(body.model_dump_json(), media_type="application/json")  # Valid as it is.

    @app.post("/events")
    async def events(request: bodies.Events) -> bodies.Taken:
        """Take in events, all or none. They are on the disk before the reply is sent."""
        return await reply(request)

    @app.post("/score")
    async def score(request: bodies.Pairs) -> bodies.Rows:
        """The rows with a `score`. With a head, rows that have features get `label_score` too."""
        return await reply(request)

    @app.post("/labels")
    async def labels(request: bodies.Table) -> bodies.TakenLabels:
        """Take in labels of known events. A row has the event's id, or its ends and time."""
        return await reply(request)

    @app.post("/recommend")
    async def recommend(request: bodies.Recommend) -> bodies.Rows:
        """Each source's best destinations, as `src`, `rank`, `dst` and `score`."""
        return await reply(request)

    @app.post("/similar")
    async def similar(request: bodies.Similar) -> bodies.Rows:
        """The destinations most like each given one, as `id`, `rank`, `similar` and `score`."""
        return await reply(request)

    @app.get("/health")
    async def health() -> bodies.Health:
        """How many events the run holds."""
        return await reply(bodies.Request())

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _token_check(token: str) -> Any:
    bearer = Depends(HTTPBearer(auto_error=False))

    async def check(given: Annotated[HTTPAuthorizationCredentials | None, bearer]) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            message = "Send the header Authorization: Bearer TOKEN, with this server's token."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    return check


async def _failure(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return JSONResponse({"error": _in_plain_words(error.errors()[0])}, 422)
    if isinstance(error, InputError):
        return JSONResponse({"error": str(error).replace("--allow-jump", "allow_jump")}, 400)
    return JSONResponse({"error": str(error)}, 503, {"Retry-After": "1"})


def _in_plain_words(error: dict[str, Any]) -> str:
    _, *path = error["loc"]
    if error["type"] == "json_invalid":
        return f"The body is not JSON: {error['ctx']['error']}, at character {path[0]}."
    if not path:
        return "The body must be a JSON object, sent as application/json."
    place = ".".join(map(str, path[:3])).encode(errors="replace").decode()
    if path[0] == "rows" and len(path) > 3:
        return (
            f"{place}: a cell must be a number, null, a flat list or valid text of moderate size."
        )
    return f"{place}: {error['msg']}."


def _guarded(app: ASGIApp, names: set[str] | None) -> ASGIApp:
    """Without a token, only requests to one of these `names` are answered. Otherwise a web page
    could reach the server, under a name of its own that it has pointed at this machine."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers, answer = Headers(scope=scope), app
        name = re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")
        if int(headers.get("content-length", 0)) > bodies.MOST_BYTES:
            message = f"A body may have {bodies.MOST_BYTES:,} bytes. Send fewer rows at a time."
            answer = JSONResponse({"error": message}, 413)
        elif names and name not in names:
            message = "To be reached under another name than localhost, the server needs a token."
            answer = JSONResponse({"error": message}, 400)
        await answer(scope, receive, send)

    return guarded


def _measured(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    async def measured(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Paths that lead nowhere share a label, or anyone could make endless series.
                path = scope["path"] if "endpoint" in scope else "other"
                metrics.seconds.labels(path, message["status"]).observe(
                    time.perf_counter() - started
                )
            await send(message)

        await app(scope, receive, send_and_count)

    return measured
