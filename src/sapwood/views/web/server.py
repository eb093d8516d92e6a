"""The dashboard's server. It listens on loopback, and answers only its own page, holding the link's token."""

import json
import logging
import secrets
import socket
import webbrowser
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus
from pathlib import Path
from threading import Thread

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from sapwood.errors import SapwoodError, UnreadableRunError, UsageError
from sapwood.store.documents import Json
from sapwood.store.runs import Runs, StoredRun
from sapwood.views.report.diff import Differ
from sapwood.views.report.page import page
from sapwood.views.report.panel import panel, whole_change
from sapwood.views.report.story import story
from sapwood.views.web.follower import Follower

logger = logging.getLogger(__name__)

Steer = Callable[..., object]

ACT_FIELDS = ("action", "node", "text", "kind", "candidate", "attempts", "tokens", "usd", "time", "evaluations")
MAX_ACT_BYTES = 100_000
MAX_COMPARED = 12
TOKEN_BYTES = 24
LOOPBACK_NAMES = ("127.0.0.1", "localhost")
HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Frame-Options": "DENY"}


class Dashboard:
    def __init__(self, run_folder: Path, differ: Differ, steer: Steer, port: int) -> None:
        """`run_folder` is the run that is shown unless the page asks for another."""
        self._runs = Runs(run_folder.parents[2])
        self._run_folder = run_folder
        self._differ = differ
        self._steer = steer
        self._follower = Follower(self._runs, run_folder)
        self._token = secrets.token_urlsafe(TOKEN_BYTES)
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise UsageError(f"Port {port} can't be used: {error.strerror}. Give another --port, or none.") from None
        bound_port = self._socket.getsockname()[1]
        self.link = f"http://127.0.0.1:{bound_port}/?token={self._token}"

    def serve(self, *, browse: bool) -> None:
        if browse:
            self._open_browser()
        app = Starlette(routes=[Route("/{what:path}", self._respond, methods=["GET", "POST"])])
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=2)
        with self._socket:
            uvicorn.Server(config).run([self._socket])

    def _open_browser(self) -> None:
        # Other users of the machine can read a browser's arguments, but not the run's folder.
        redirect = self._run_folder / "dashboard.html"
        redirect.write_text(f'<meta http-equiv="refresh" content="0; url={self.link}">')
        Thread(target=webbrowser.open, args=[redirect.as_uri()], daemon=True).start()

    async def _respond(self, request: Request) -> Response:
        if not _is_from_own_page(request):
            return _forbidden("The dashboard answers only its own page, on this machine.")
        if not self._has_token(request):
            return _forbidden("Open the whole link that `sapwood ui` printed, with its token.")
        if request.url.path == "/":
            return HTMLResponse(page(), headers=HEADERS)
        try:
            answer = await self._answer(request)
        except SapwoodError as error:
            return PlainTextResponse(str(error).encode(errors="replace"), HTTPStatus.BAD_REQUEST, HEADERS)
        return Response(json.dumps(answer), headers=HEADERS, media_type="application/json")

    def _has_token(self, request: Request) -> bool:
        given = request.query_params.get("token", "")
        return secrets.compare_digest(given.encode(), self._token.encode())

    async def _answer(self, request: Request) -> object:
        route = f"{request.method} {request.url.path}"
        query = request.query_params
        if route == "GET /runs":
            return self._latest_runs()
        folder = self._runs.find(query.get("run") or self._run_folder.name)
        if route == "POST /steer":
            act = await _read_act(request)
            return await run_in_threadpool(self._steer, run=folder.name, **act)
        if folder != self._follower.folder:
            logger.debug("The dashboard now follows run %s", folder.name)
            self._follower = Follower(self._runs, folder)
        with self._follower.caught_up() as run:
            if route == "GET /story":
                return self._news(run, known_version=query.get("since"))
            if route == "GET /node":
                return panel(run, query.get("id", ""), self._differ)
            if route == "GET /change":
                return whole_change(run, self._differ)
        raise UsageError(f"The dashboard has no {route}.")

    def _news(self, run: StoredRun, known_version: str | None) -> Json:
        """The story, unless the page has this version of it."""
        news: Json = {}
        if known_version != self._follower.version:
            news = story(run)
            # Unlike a report, the dashboard is not sent on.
            news["error"] = run.state.error
        return news | {"version": self._follower.version, "now": run.record.seconds}

    def _latest_runs(self) -> list[Json]:
        listed = []
        for run_id in reversed(self._runs.ids()[-MAX_COMPARED:]):
            with suppress(UnreadableRunError):
                listed.append(self._story_to_compare(run_id))
        return listed

    def _story_to_compare(self, run_id: str) -> Json:
        stored = self._runs.open(run_id)
        with closing(stored.record):
            return story(stored) | {"nodes": [], "policy": stored.state.task["search"]["policy"]}


def _is_from_own_page(request: Request) -> bool:
    host = request.headers.get("host", "")
    # Any port will do, so that a tunnel works. A name that is not loopback's is someone else's page.
    name = host.partition(":")[0]
    if name not in LOOPBACK_NAMES:
        return False
    return request.headers.get("origin") in (None, f"http://{host}")


def _forbidden(reason: str) -> Response:
    return PlainTextResponse(reason, HTTPStatus.FORBIDDEN, HEADERS)


async def _read_act(request: Request) -> Json:
    length = request.headers.get("content-length")
    if length is None or int(length) > MAX_ACT_BYTES:
        raise UsageError(f"An act must state its length, of at most {MAX_ACT_BYTES:,} bytes.")
    try:
        act = dict(await request.json())
    except (ValueError, TypeError, RecursionError):
        act = {}
    if not _is_well_formed(act):
        raise UsageError(f"An act is a JSON object of strings, with an action. Its keys: {', '.join(ACT_FIELDS)}.")
    if act["action"] == "approve" and "kind" not in act:
        raise UsageError("An approval must name its kind, idea or merge. Load the page again.")
    return act


def _is_well_formed(act: Json) -> bool:
    if "action" not in act:
        return False
    return all(name in ACT_FIELDS and isinstance(value, str) for name, value in act.items())
