"""The dashboard's server. It listens on loopback, and answers only its own page, holding the link's token."""

import json
import secrets
import socket
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Thread

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from sapwood.errors import SapwoodError, UnreadableRunError, UsageError
from sapwood.search.budget import Ledger
from sapwood.store.documents import Json
from sapwood.store.record import Entry, Record
from sapwood.store.runs import Runs, StoredRun, is_live
from sapwood.store.state import RunState, fold
from sapwood.views.report.page import page
from sapwood.views.report.panel import Differ, highlighted, panel
from sapwood.views.report.story import story

Steer = Callable[..., object]

ACT_FIELDS = ("action", "node", "text", "kind", "candidate", "attempts", "tokens", "usd", "time")
MAX_ACT_BYTES = 100_000
MAX_COMPARED = 12
# Spend is no event, so a live run is told afresh this often even when nothing else has happened.
REFRESH_SECONDS = 5
HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Frame-Options": "DENY"}


class Tail(Record):
    """A record that remembers the last event that it gave."""

    seen = 0

    def events(self, after: int = 0) -> Iterator[Entry]:
        for entry in super().events(after):
            self.seen = entry.number
            yield entry


class Follower:
    """Keeps one run's state up to date. While the run is live, only the new events are folded."""

    def __init__(self, runs: Runs, folder: Path) -> None:
        self._runs, self.folder, self.version, self._seen = runs, folder, "", 0
        self._state: RunState

    @contextmanager
    def caught_up(self) -> Iterator[StoredRun]:
        live = is_live(self.folder)
        with closing(Tail(self.folder)) as record:
            if live and self._seen:
                for entry in record.events(self._seen):
                    self._state.apply(entry.seconds, entry.event)
            elif live:
                self._state = fold(record)
            self._seen = max(self._seen, record.seen) if live else 0
            version = f"{self._seen}-{record.seconds // REFRESH_SECONDS if live else record.seconds}"
            if version != self.version and live:
                ledger = self._state.ledger = Ledger(self._state.ledger.limits)
                for charge in record.spend():
                    ledger.charge(*charge)
            elif version != self.version:
                stored = self._runs.open(self.folder.name)
                stored.record.close()
                self._state = stored.state
            self.version = version
            yield StoredRun(self.folder, record, self._state)


class Dashboard:
    def __init__(self, first: Path, differ: Differ, steer: Steer, port: int) -> None:
        self._runs, self._first, self._differ, self._steer = Runs(first.parents[2]), first, differ, steer
        self._follower = Follower(self._runs, first)
        self._token = secrets.token_urlsafe(24)
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise UsageError(f"Port {port} can't be used: {error.strerror}. Give another --port, or none.") from None
        self.link = f"http://127.0.0.1:{self._socket.getsockname()[1]}/?token={self._token}"

    def serve(self, *, browse: bool) -> None:
        if browse:
            # Other users of the machine can read a browser's arguments, but not the run's folder.
            doorway = self._first / "dashboard.html"
            doorway.write_text(f'<meta http-equiv="refresh" content="0; url={self.link}">')
            Thread(target=webbrowser.open, args=[doorway.as_uri()], daemon=True).start()
        app = Starlette(routes=[Route("/{what:path}", self._guarded, methods=["GET", "POST"])])
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=2)
        with self._socket:
            uvicorn.Server(config).run([self._socket])

    async def _guarded(self, request: Request) -> Response:
        host, token = request.headers.get("host", ""), request.query_params.get("token", "")
        # Any port will do, so that a tunnel works. A name that is not loopback's is someone else's page.
        ours = host.partition(":")[0] in ("127.0.0.1", "localhost")
        if not ours or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The dashboard answers only its own page, on this machine.", 403, HEADERS)
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return PlainTextResponse("Open the whole link that `sapwood ui` printed, with its token.", 403, HEADERS)
        if request.url.path == "/":
            return HTMLResponse(page(), headers=HEADERS)
        try:
            return Response(json.dumps(await self._answer(request)), 200, HEADERS, "application/json")
        except SapwoodError as error:
            return PlainTextResponse(str(error).encode(errors="replace"), 400, HEADERS)

    async def _answer(self, request: Request) -> object:
        asked, query = (request.method, request.url.path), request.query_params
        if asked == ("GET", "/runs"):
            return self._latest_runs()
        folder = self._runs.find(query.get("run") or self._first.name)
        if asked == ("POST", "/steer"):
            return await run_in_threadpool(self._steer, run=folder.name, **await _act(request))
        if folder != self._follower.folder:
            self._follower = Follower(self._runs, folder)
        with self._follower.caught_up() as run:
            if asked == ("GET", "/story"):
                version = self._follower.version
                news = {} if query.get("since") == version else story(run) | {"error": run.state.error}
                return news | {"version": version, "now": run.record.seconds}
            if asked == ("GET", "/node"):
                return panel(run, query.get("id", ""), self._differ)
            if asked == ("GET", "/change"):
                return highlighted(self._differ(run.state.baseline, run.state.trunk))
        raise UsageError(f"The dashboard has no {' '.join(asked)}.")

    def _latest_runs(self) -> list[Json]:
        listed = []
        for run in self._runs.ids()[::-1][:MAX_COMPARED]:
            with suppress(UnreadableRunError):
                listed.append(self._compared(run))
        return listed

    def _compared(self, run: str) -> Json:
        stored = self._runs.open(run)
        with closing(stored.record):
            return story(stored) | {"nodes": [], "policy": stored.state.task["search"]["policy"]}


async def _act(request: Request) -> Json:
    if int(request.headers.get("content-length", MAX_ACT_BYTES + 1)) > MAX_ACT_BYTES:
        raise UsageError(f"An act must state its length, of at most {MAX_ACT_BYTES:,} bytes.")
    try:
        act = dict(await request.json())
    except (ValueError, TypeError, RecursionError):
        act = {}
    if "action" not in act or act.keys() - ACT_FIELDS or not all(isinstance(value, str) for value in act.values()):
        raise UsageError(f"An act is a JSON object of strings, with an action. Its keys: {', '.join(ACT_FIELDS)}.")
    if act["action"] == "approve" and "kind" not in act:
        raise UsageError("An approval must name its kind, idea or merge. Load the page again.")
    return act
