"""One request to a model: charged before it is sent, retried when that can help, and recorded."""

import asyncio
import json
import math
import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import exceptions as faults
from pydantic_ai import messages as native
from pydantic_ai.direct import model_request
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from sapwood.errors import OutageError
from sapwood.models.capabilities import Capabilities
from sapwood.models.conversation import Conversation, Message, context_of, offered, size
from sapwood.models.conversion import _said, _to_native
from sapwood.models.faults import REFUSES_TOOLS, TOO_LONG, _unreachable
from sapwood.models.providers import Endpoint
from sapwood.models.usage import Account, UsageLog
from sapwood.search.budget import CHARACTERS_PER_TOKEN, Spend
from sapwood.task.secrets import Secrets
from sapwood.text import one_line

# Every request pays for the whole conversation again, so it is compacted well before the window is full.
CONTEXT_CHARACTERS = 120_000
REQUEST_SECONDS = 900
ANTHROPIC_REPLY_TOKENS = 16_000
RETRIES, RATE_LIMIT_RETRIES, FIRST_CONTACT_RETRIES = 6, 10, 3


class NoToolsError(Exception):
    """The model or its server has turned out not to call tools."""


class Client:
    def __init__(self, endpoint: Endpoint, usage_log: UsageLog, secrets: Secrets) -> None:
        self.endpoint = endpoint
        self.usage_log = usage_log
        self._secrets = secrets
        self._has_answered = False
        # The smallest limit on a reply that the server has refused, as beyond its model.
        self._refused_limit = math.inf

    @property
    def capabilities(self) -> Capabilities:
        return self.usage_log.capabilities(self.endpoint.label)

    @property
    def room(self) -> int:
        """How many characters a conversation may hold before it is compacted."""
        limits = [CONTEXT_CHARACTERS]
        if window := self.endpoint.model.context_window:
            limits.append(int(window * 0.6 * CHARACTERS_PER_TOKEN))
        if self.capabilities.context_characters is not None:
            limits.append(self.capabilities.context_characters)
        return min(limits)

    @property
    def calls_tools(self) -> bool:
        return self.endpoint.provider != "local" and self.capabilities.calls_tools is not False

    def give_up_tools(self) -> None:
        """Raise `NoToolsError`, unless the model has already shown that it can call them."""
        if not self.capabilities.calls_tools:
            self._learn(replace(self.capabilities, calls_tools=False))
            raise NoToolsError

    def _learn(self, capabilities: Capabilities) -> None:
        if capabilities != self.capabilities:
            self.usage_log.learn(self.endpoint.label, capabilities)

    async def ask(
        self,
        conversation: Conversation,
        *,
        tools: list[ToolDefinition] | None = None,
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
    ) -> Message:
        """`schema` constrains the reply where the server can. `max_tokens` binds models on this machine."""
        if size(context_of(conversation.messages)) > self.room:
            conversation.compact(self.room)
        failures = 0
        while True:
            constrained = schema if self.capabilities.takes_json_schema else None
            try:
                return await self._send(conversation, tools or [], constrained, max_tokens)
            except (faults.AgentRunError, faults.UserError, ValueError) as error:
                said = self._secrets.redact(one_line(str(getattr(error, "body", None) or error), 400))
                status = getattr(error, "status_code", None)
                if isinstance(error, faults.ModelContextWindowExceededError) or (
                    status in (400, 413) and TOO_LONG.search(said)
                ):
                    self._make_room(conversation, said)
                    continue
                rejected = status in (400, 404, 422, 501) or isinstance(error, faults.UserError)
                if tools and (rejected or status == 500) and REFUSES_TOOLS.search(said):
                    self.give_up_tools()
                if constrained and rejected:
                    self._learn(replace(self.capabilities, takes_json_schema=False))
                    continue
                failures += 1
                await self._wait_or_stop(error, status, said, failures)

    def _make_room(self, conversation: Conversation, said: str) -> None:
        room = min(self.room, size(context_of(conversation.messages)) * 2 // 3)
        self._learn(replace(self.capabilities, context_characters=room))
        if not conversation.compact(self.room):
            fix = "A resume sends shorter briefs, as far as the task allows. Better, give the model a larger window."
            raise self._outage(f"its context window is too small for the brief: {said}\n{fix}") from None

    async def _wait_or_stop(self, error: Exception, status: int | None, said: str, failures: int) -> None:
        if isinstance(error, faults.ModelAuthenticationError):
            raise self._outage(f"it refused the key ({status}). Check {self.endpoint.key_name}. {said}")
        what = f"{f'HTTP {status}' if status else type(error).__name__}: {said}"
        final = isinstance(error, faults.ModelQuotaExceededError | faults.UserError)
        if final or (status and status < 500 and status not in (408, 409, 429)):
            raise self._outage(what)
        allowed = RATE_LIMIT_RETRIES if status in (429, 529) else RETRIES
        if _unreachable(error) and not self._has_answered:
            allowed, what = FIRST_CONTACT_RETRIES, f"nothing answers at {self.endpoint.model.base_url}"
        if failures > allowed:
            raise self._outage(f"{what} (tried {failures} times)")
        pause = getattr(error, "retry_after", None)
        if pause is None:
            pause = min(60, 0.25 * 2**failures) * random.uniform(0.75, 1)
        self.usage_log.note(f"{self.endpoint.label}: {one_line(what, 120)}; trying again in {min(pause, 300):.0f} s")
        await asyncio.sleep(min(pause, 300))

    def _outage(self, what: str) -> OutageError:
        return OutageError(self._secrets.redact(f"The model {self.endpoint.label} can't be used: {what}"))

    async def _send(
        self,
        conversation: Conversation,
        tools: list[ToolDefinition],
        schema: dict[str, Any] | None,
        limit: int | None,
    ) -> Message:
        context = context_of(conversation.messages)
        parameters = ModelRequestParameters(function_tools=tools)
        if schema:
            shape = OutputObjectDefinition(schema, name="reply")
            parameters = ModelRequestParameters(output_mode="native", output_object=shape)
        settings = ModelSettings(max_retries=0)
        if self.endpoint.provider == "anthropic":
            settings |= ModelSettings(cache=True, max_tokens=ANTHROPIC_REPLY_TOKENS)
        if self.endpoint.provider != "local":
            settings |= ModelSettings(timeout=REQUEST_SECONDS, request_timeout=REQUEST_SECONDS)
        if limit and self.endpoint.on_this_machine:
            settings["max_tokens"] = limit
        sent = size(context) + sum(len(json.dumps(tool.parameters_json_schema)) + 100 for tool in tools)
        quote = self.endpoint.prices.quote(sent, settings.get("max_tokens"))
        request = partial(self._request, conversation.account, _to_native(context), parameters, sent)
        async with conversation.account.admit(quote) as affordable:
            if affordable and affordable <= self._refused_limit / 2:
                response = await self._within(affordable, request, settings)
            else:
                response = await request(settings)
        said = _said(response)
        # This says nothing of the hypothesis, nor of whether the model can call tools.
        if not said and response.finish_reason in ("error", "content_filter"):
            raise faults.UnexpectedModelBehavior(f"the provider withheld its reply ({response.finish_reason})")
        return self._record(conversation, response, tools)

    async def _within(
        self, limit: int, request: Callable[[ModelSettings], Awaitable[native.ModelResponse]], settings: ModelSettings
    ) -> native.ModelResponse:
        """A server refuses a limit that its model could never reach, and then no limit is needed."""
        try:
            return await request(settings | ModelSettings(max_tokens=limit))
        except faults.AgentRunError as error:
            if getattr(error, "status_code", None) not in (400, 422):
                raise
        response = await request(settings)
        self._refused_limit = limit
        return response

    async def _request(
        self,
        account: Account,
        messages: list[native.ModelMessage],
        parameters: ModelRequestParameters,
        sent: int,
        settings: ModelSettings,
    ) -> native.ModelResponse:
        prices = self.endpoint.prices
        async with self.usage_log.computing() if self.endpoint.on_this_machine else nullcontext():
            reservation = account.reserve(prices.estimate(sent))
            try:
                response = await model_request(
                    self.endpoint.model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=parameters,
                    instrument=False,
                )
            except Exception as error:
                # A request that never arrived, or was turned away at the door, is not billed.
                if _unreachable(error) or 400 <= getattr(error, "status_code", 0) < 500:
                    account.settle(reservation, Spend(requests=1))
                raise
        self._has_answered = True
        if response.usage.input_tokens or response.usage.output_tokens:
            account.settle(reservation, prices.spend(response.usage))
        else:
            account.settle(reservation, prices.estimate(sent, len(_said(response))))
        return response

    def _record(
        self, conversation: Conversation, response: native.ModelResponse, tools: list[ToolDefinition]
    ) -> Message:
        redact = self._secrets.redact
        ended_early = response.finish_reason in ("length", "content_filter", "error")
        fields: Message = {"cut_off": True} if ended_early else {}
        if response.tool_calls:
            self._learn(replace(self.capabilities, calls_tools=True))
            fields["tool_calls"] = [
                {
                    "id": call.tool_call_id,
                    "type": "function",
                    "function": {"name": call.tool_name, "arguments": redact(call.args_as_json_str())},
                }
                for call in response.tool_calls
            ]
        # Signed reasoning must go back to its provider exactly as it came.
        if any(
            isinstance(part, native.ThinkingPart) or getattr(part, "provider_details", None) for part in response.parts
        ):
            fields["native"] = redact(native.ModelMessagesTypeAdapter.dump_json([response]).decode())
        given = [offered(tool.name, tool.description, tool.parameters_json_schema) for tool in tools]
        return conversation.reply(redact(response.text or ""), given, **fields)
