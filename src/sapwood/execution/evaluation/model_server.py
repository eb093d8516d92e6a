"""An evaluation's one way out: to the task's model server, with the real key added and the tokens counted."""

import asyncio
import json
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from sapwood.errors import OutageError, UsageError
from sapwood.execution.evaluation.reading import Admit, Charge
from sapwood.execution.sandbox import Outcome
from sapwood.models.relay.forwarding import new_client, post
from sapwood.models.relay.hosted_tools import refuse_hosted_tools
from sapwood.models.relay.messages import (
    UNREACHED,
    HttpReply,
    HttpRequest,
    Json,
)
from sapwood.models.relay.server import ModelRelay
from sapwood.search.budget import Spend, tokens_in
from sapwood.task.schema import Server

# The paths that are passed on, each with a request that any server of it answers.
GREETINGS: dict[str, Json] = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Say OK."}]},
    "/v1/completions": {"prompt": "Say OK.", "max_tokens": 1},
    "/v1/responses": {"input": "Say OK."},
    "/v1/embeddings": {"input": "OK"},
}
# At some hosts these choose other models, search the web, or spend after the reply.
REFUSED_FIELDS = {"models", "plugins", "web_search_options", "search_parameters", "background"}
GREETING_SECONDS = 120
USAGE_CHUNK = re.compile(rb'^data:.*"choices": ?\[\].*\r?\n\r?\n', re.MULTILINE)


class ModelServerAccess:
    """Serves one command. `charge` hears of each reply. What it raises ends the command, as an outage does."""

    def __init__(self, server: Server, charge: Charge, admit: Admit, *, known_up: bool) -> None:
        self._admit = admit
        self._server, self._charge, self._key = server, charge, _key_of(server)
        self.known_up = known_up
        self._client = new_client()
        self._relay = ModelRelay(self._answer)
        # The latest failure that a request had to wait out, and whether a caller went without its answer.
        self._delay: HttpReply | None = None
        self._unanswered = False
        self._path = ""

    async def run(self, command: Callable[..., Awaitable[Outcome]], env: dict[str, str]) -> Outcome:
        relay = self._relay
        ours = {
            "OPENAI_BASE_URL": f"{relay.url}/v1",
            "OPENAI_MODEL": self._server.model,
            "OPENAI_API_KEY": relay.dummy_key,
        }
        async with self._client:
            async with relay.serving():
                outcome = await relay.host(command(env=env | ours, port=relay.port))
            # An evaluator may score a missing answer as a wrong one, so the server must not be to blame for any.
            if self._delay and (self._unanswered or outcome.stopped):
                raise self._outage(f"it kept the evaluation waiting too long. {self._delay}")
            if self._unanswered:
                await self._greet()
        return outcome

    async def _answer(self, request: HttpRequest) -> HttpReply:
        if request.path == "/v1/models":
            model = {"id": self._server.model, "object": "model", "created": 0, "owned_by": "sapwood"}
            return HttpReply.of(200, {"object": "list", "data": [model]})
        if request.path not in GREETINGS:
            return HttpReply.refusal(404, f"Sapwood passes on only {', '.join(GREETINGS)}.")
        try:
            asked = json.loads(request.body) | {"model": self._server.model}
            refuse_hosted_tools(asked)
            if fields := [name for name in REFUSED_FIELDS if asked.get(name, False) not in (None, False)]:
                raise ValueError(f"{fields[0]} is not allowed")
            options = dict(asked.get("stream_options") or {})
        except (ValueError, TypeError, RecursionError) as error:
            return HttpReply.refusal(400, f"Sapwood refused the request: {error}")
        # A stream of completions reports usage only on request, in a last chunk that other callers don't expect.
        adds_usage = asked.get("stream") and request.path.endswith("completions") and not options.get("include_usage")
        if adds_usage:
            asked["stream_options"] = options | {"include_usage": True}
        try:
            async with self._admit():
                reply = await self._ask(request.path, asked)
        except asyncio.CancelledError:
            self._unanswered = True
            raise
        except Exception as error:
            return await self._relay.abort(error)
        self._unanswered |= request.abandoned()
        kind = {"content-type": reply.headers.get("content-type", "application/json")}
        return HttpReply(reply.status, USAGE_CHUNK.sub(b"", reply.body) if adds_usage else reply.body, kind)

    async def _ask(self, path: str, asked: Json) -> HttpReply:
        failures, self._path = 0, path
        while not _succeeded(reply := await self._send(path, asked)):
            pause = reply.pause(failures)
            if pause is None or (reply.status == UNREACHED and not self.known_up):
                if reply.status in (408, 429) or reply.status > 501:
                    raise self._outage(str(reply))
                # Servers use the other statuses both for one bad request and for a bad key, model or address.
                await self._greet()
                break
            self._delay, failures = reply, failures + 1
            await asyncio.sleep(pause)
        return reply

    async def _greet(self) -> None:
        """Ask something trivial on the path that the command used, since a server may have no other."""
        hello = {"model": self._server.model, **GREETINGS[self._path]}
        try:
            async with asyncio.timeout(GREETING_SECONDS):
                failures = 0
                while (reply := await self._send(self._path, hello)).status == 429 and (
                    pause := reply.pause(failures)
                ) is not None:
                    failures += 1
                    await asyncio.sleep(pause)
        except TimeoutError:
            raise self._outage(f"it was silent for {GREETING_SECONDS} s") from None
        if reply.status in (401, 403):
            fix = f"Check {self._server.key_env}" if self._key else "Name the key's variable in evaluate.server.key_env"
            raise self._outage(f"it refused the key. {fix}. {reply}")
        if not _succeeded(reply):
            raise self._outage(str(reply))

    async def _send(self, path: str, asked: Json) -> HttpReply:
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {self._key}"} if self._key else {})
        url, body = self._server.base_url.rstrip("/") + path.removeprefix("/v1"), json.dumps(asked).encode()
        try:
            reply = await post(self._client, url, headers, body)
        except asyncio.CancelledError:
            # It may be billed all the same. The command is over, so there is nothing left to stop.
            with suppress(Exception):
                self._charge(self._spend([], body))
            raise
        if not _succeeded(reply):
            return reply.without(self._key)
        self.known_up = True
        self._charge(self._spend(reply.events(), body))
        return reply

    def _spend(self, events: list[Json], body: bytes) -> Spend:
        reported = ((event.get("response") or event).get("usage") for event in reversed(events))
        usage: Json = next(filter(None, reported), {})
        sent = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
        received = usage.get("completion_tokens") or usage.get("output_tokens") or 0
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        cached = details.get("cached_tokens") or 0
        if estimated := not sent + received:
            sent, received = tokens_in(len(body)), tokens_in(_text_length(events))
        usd = self._server.price.of(sent, received, cached) if self._server.price else None
        return Spend.of_request(sent, received, cached, usd, estimated=estimated)

    def _outage(self, what: str) -> OutageError:
        return OutageError(
            f"The evaluation's model server, {self._server.model} at {self._server.base_url}, can't be used: {what}\n"
            "Check that it is running, and that [evaluate.server] or SAPWOOD_SERVER_URL names it."
        )


def _key_of(server: Server) -> str:
    key = os.environ.get(server.key_env or "", "").strip()
    if server.key_env and not (key and key.isascii() and key.isprintable()):
        raise UsageError(f"evaluate.server.key_env names {server.key_env}, which holds no API key. Set it.")
    return key


def _succeeded(reply: HttpReply) -> bool:
    """A server that fails part of the way through has already sent status 200."""
    events = reply.events()
    return bool(events) and not any(
        event.get("error") or event.get("type") in ("error", "response.failed") for event in events
    )


def _text_length(node: Any, name: str = "") -> int:
    if isinstance(node, dict):
        return sum(_text_length(value, key) for key, value in node.items())
    if isinstance(node, list):
        return sum(map(_text_length, node))
    return len(node) if isinstance(node, str) and name in ("content", "text", "arguments") else 0
