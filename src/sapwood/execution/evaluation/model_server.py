"""An evaluation's one way out: to the task's model server, with the real key added and the tokens counted."""

import asyncio
import json
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from sapwood.errors import OutageError, UsageError
from sapwood.execution.evaluation.reading import Admit, Charge
from sapwood.execution.sandbox import Outcome
from sapwood.models.keys import is_well_formed
from sapwood.models.relay.forwarding import FailedReplyError, Forwarder, Provider, read_request
from sapwood.models.relay.messages import UNREACHED, HttpReply, HttpRequest, Json
from sapwood.models.relay.server import ModelRelay
from sapwood.models.relay.usage import TokenCounts, openai_token_counts
from sapwood.models.retry import EVALUATION_RETRIES, GREETING_RETRIES, RequestFailedError
from sapwood.search.budget import Spend, tokens_in
from sapwood.task.schema import Server

# The paths that are passed on, each with a request that any server of it answers.
GREETINGS: dict[str, Json] = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Say OK."}]},
    "/v1/completions": {"prompt": "Say OK.", "max_tokens": 1},
    "/v1/responses": {"input": "Say OK."},
    "/v1/embeddings": {"input": "OK"},
}
GREETING_SECONDS = 120
# At some hosts these choose other models, search the web, or spend after the reply.
REFUSED_FIELDS = ("models", "plugins", "web_search_options", "search_parameters", "background")
# The last chunk of a stream of completions, which holds its usage and no choices.
USAGE_CHUNK = re.compile(rb'^data:.*"choices": ?\[\].*\r?\n\r?\n', re.MULTILINE)
# The fields of a reply that hold what the model wrote.
TEXT_FIELDS = ("content", "text", "arguments")


@dataclass(frozen=True)
class _Completion:
    """What was read from one reply."""

    whole: bool
    events: list[Json]
    reported: TokenCounts

    @property
    def output_tokens(self) -> int:
        return self.reported.received


NO_COMPLETION = _Completion(whole=False, events=[], reported=TokenCounts(sent=0, received=0))


class ModelServerAccess:
    """Serves one command. `charge` hears of each reply. What it raises ends the command, as an outage does."""

    def __init__(self, server: Server, charge: Charge, admit: Admit, *, known_up: bool) -> None:
        self._server = server
        self._charge = charge
        self._admit = admit
        self._provider = Provider(server.base_url.rstrip("/"), _read_key(server))
        # Whether the server has ever answered. Until then, its address may be wrong, and it is not waited for.
        self.known_up = known_up
        self._forwarder = Forwarder(_read_completion)
        self._relay = ModelRelay(self._answer)
        # The latest failure that a request had to wait out.
        self._waited_out: RequestFailedError | None = None
        # Whether a caller went without its answer.
        self._unanswered = False
        self._latest_path = ""

    async def run(self, command: Callable[..., Awaitable[Outcome]], env: dict[str, str]) -> Outcome:
        """Run the command with the variables that lead OpenAI's clients to the relay."""
        relay = self._relay
        relay_env = {
            "OPENAI_BASE_URL": f"{relay.url}/v1",
            "OPENAI_MODEL": self._server.model,
            "OPENAI_API_KEY": relay.dummy_key,
        }
        async with self._forwarder:
            async with relay.serving():
                outcome = await relay.wait_for(command(env=env | relay_env, port=relay.port))
            # An evaluator may score a missing answer as a wrong one, so the server must not be to blame for any.
            gave_up_waiting = self._unanswered or bool(outcome.stopped)
            if self._waited_out and gave_up_waiting:
                raise self._outage(f"it kept the evaluation waiting too long. {self._waited_out}")
            if self._unanswered:
                await self._require_working_server()
        return outcome

    async def _answer(self, request: HttpRequest) -> HttpReply:
        if request.path == "/v1/models":
            model = {"id": self._server.model, "object": "model", "created": 0, "owned_by": "sapwood"}
            return HttpReply.from_json(HTTPStatus.OK, {"object": "list", "data": [model]})
        if request.path not in GREETINGS:
            return HttpReply.refusal(HTTPStatus.NOT_FOUND, f"Sapwood passes on only {', '.join(GREETINGS)}.")
        try:
            payload = read_request(request.body) | {"model": self._server.model}
            _refuse_fields(payload)
            usage_is_ours = _ask_for_usage(request.path, payload)
        except (ValueError, TypeError, RecursionError) as error:
            return HttpReply.refusal(HTTPStatus.BAD_REQUEST, f"Sapwood refused the request: {error}")

        try:
            async with self._admit():
                reply = await self._ask(request.path, payload)
        except asyncio.CancelledError:
            self._unanswered = True
            raise
        except Exception as error:
            return await self._relay.abort(error)
        if request.abandoned():
            self._unanswered = True

        body = reply.body
        if usage_is_ours:
            # A caller that did not ask for this chunk does not expect it.
            body = USAGE_CHUNK.sub(b"", body)
        content_type = reply.headers.get("content-type", "application/json")
        return HttpReply(reply.status, body, {"content-type": content_type})

    async def _ask(self, path: str, payload: Json) -> HttpReply:
        """The server's reply. It is a failure only if this one request is at fault."""
        self._latest_path = path
        try_once = partial(self._send, path, payload)
        try:
            return await EVALUATION_RETRIES.run(self._server.model, try_once, self._remember_wait)
        except FailedReplyError as failure:
            reply = failure.reply
        if _is_fault_of_server(reply):
            raise self._outage(str(reply))
        # Servers use the other statuses both for one bad request and for a bad key, model or address.
        await self._require_working_server()
        return reply

    def _remember_wait(self, failure: RequestFailedError, pause: float) -> None:
        self._waited_out = failure

    async def _require_working_server(self) -> None:
        """Ask something trivial on the path that the command used, since a server may have no other."""
        greeting = {"model": self._server.model, **GREETINGS[self._latest_path]}
        try:
            async with asyncio.timeout(GREETING_SECONDS):
                await GREETING_RETRIES.run(self._server.model, lambda: self._send(self._latest_path, greeting))
        except TimeoutError:
            raise self._outage(f"it was silent for {GREETING_SECONDS} s") from None
        except FailedReplyError as failure:
            if not failure.reply.refuses_key:
                raise self._outage(str(failure)) from None
            fix = "Name the key's variable in evaluate.server.key_env"
            if self._provider.key:
                fix = f"Check {self._server.key_env}"
            raise self._outage(f"it refused the key. {fix}. {failure}") from None

    async def _send(self, path: str, payload: Json) -> HttpReply:
        """Try once, and charge a success. Raises `FailedReplyError` otherwise."""
        target = path.removeprefix("/v1")
        headers = {"content-type": "application/json"}
        body = json.dumps(payload).encode()
        try:
            reply, completion = await self._forwarder.send(
                self._provider, target, headers, body, model=self._server.model
            )
        except asyncio.CancelledError:
            # It may be billed all the same. The command is over, so there is nothing left to stop.
            with suppress(Exception):
                self._charge(self._spend(body, NO_COMPLETION))
            raise
        if not completion.whole:
            never_reached = reply.status == UNREACHED and not self.known_up
            raise FailedReplyError(reply, str(reply), never_reached=never_reached)
        self.known_up = True
        self._charge(self._spend(body, completion))
        return reply

    def _spend(self, body: bytes, completion: _Completion) -> Spend:
        """The cost of a request, estimated from the texts if the server reported no usage."""
        sent = completion.reported.sent
        received = completion.reported.received
        cached = completion.reported.cached
        estimated = sent + received == 0
        if estimated:
            sent = tokens_in(len(body))
            received = tokens_in(_text_length(completion.events))
        usd = None
        if self._server.price:
            usd = self._server.price.of(sent, received, cached)
        return Spend.of_request(sent, received, cached, usd, estimated=estimated)

    def _outage(self, why: str) -> OutageError:
        return OutageError(
            f"The evaluation's model server, {self._server.model} at {self._server.base_url}, can't be used: {why}\n"
            "Check that it is running, and that [evaluate.server] or SAPWOOD_SERVER_URL names it."
        )


def _read_key(server: Server) -> str:
    """Empty if the task names none."""
    if not server.key_env:
        return ""
    key = os.environ.get(server.key_env, "").strip()
    if not key or not is_well_formed(key):
        raise UsageError(f"evaluate.server.key_env names {server.key_env}, which holds no API key. Set it.")
    return key


def _refuse_fields(payload: Json) -> None:
    for name in REFUSED_FIELDS:
        if payload.get(name) not in (None, False):
            raise ValueError(f"{name} is not allowed")


def _ask_for_usage(path: str, payload: Json) -> bool:
    """A stream of completions reports usage only on request. Returns whether that had to be added to `payload`."""
    options = dict(payload.get("stream_options") or {})
    streams_completions = bool(payload.get("stream")) and path.endswith("completions")
    if not streams_completions or options.get("include_usage"):
        return False
    payload["stream_options"] = options | {"include_usage": True}
    return True


def _read_completion(events: list[Json]) -> _Completion:
    if not events or any(_is_error(event) for event in events):
        return NO_COMPLETION
    return _Completion(whole=True, events=events, reported=openai_token_counts(events))


def _is_error(event: Json) -> bool:
    """A server that fails part of the way through has already sent status 200."""
    return bool(event.get("error")) or event.get("type") in ("error", "response.failed")


def _is_fault_of_server(reply: HttpReply) -> bool:
    is_busy = reply.status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return is_busy or reply.status >= HTTPStatus.BAD_GATEWAY


def _text_length(node: Any, field: str = "") -> int:
    """How many characters the model wrote in this JSON value, which is stored under `field`."""
    if isinstance(node, dict):
        return sum(_text_length(value, key) for key, value in node.items())
    if isinstance(node, list):
        return sum(_text_length(each) for each in node)
    if isinstance(node, str) and field in TEXT_FIELDS:
        return len(node)
    return 0
