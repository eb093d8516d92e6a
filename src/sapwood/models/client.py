"""One request to a model: charged before it is sent, retried when that can help, and recorded."""

import json
import logging
import math
import time
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import AgentRunError, UnexpectedModelBehavior
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from sapwood.errors import OutageError
from sapwood.models import faults
from sapwood.models.capabilities import Capabilities
from sapwood.models.conversation import Conversation, Message, context_of, size, tool_definition
from sapwood.models.conversion import generated_text, reply_fields, to_native
from sapwood.models.faults import Fault, FaultKind
from sapwood.models.providers import Endpoint
from sapwood.models.retry import CLIENT_RETRIES, RequestFailedError, retry_notice
from sapwood.models.settings import request_settings, with_reply_limit
from sapwood.models.usage import Account, UsageLog
from sapwood.search.budget import CHARACTERS_PER_TOKEN, Spend
from sapwood.task.secrets import Secrets

logger = logging.getLogger(__name__)

# Every request pays for the whole conversation again, so it is compacted well before the window is full.
CONTEXT_CHARACTERS = 120_000
CONTEXT_WINDOW_SHARE = 0.6
# About what a tool's name and description add to its schema.
TOOL_OVERHEAD_CHARACTERS = 100
WITHHELD_REASONS = ("error", "content_filter")


class NoToolsError(Exception):
    """The model or its server has turned out not to call tools."""


@dataclass(frozen=True)
class _Request:
    account: Account
    messages: list[ModelMessage]
    parameters: ModelRequestParameters
    settings: ModelSettings
    # The size of the messages and the tools, from which the cost is estimated.
    characters: int


class Client:
    """Talks to one model, and learns from its refusals what it can do."""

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
            limits.append(int(window * CONTEXT_WINDOW_SHARE * CHARACTERS_PER_TOKEN))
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

    async def ask(
        self,
        conversation: Conversation,
        *,
        tools: list[ToolDefinition] | None = None,
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
    ) -> Message:
        """Get the model's next reply, and add it to the conversation.

        `schema` constrains the reply where the server can. `max_tokens` binds models on this machine.
        """
        if size(context_of(conversation.messages)) > self.room:
            conversation.compact(self.room)
        try_once = partial(self._try, conversation, tools or [], schema, max_tokens)
        try:
            return await CLIENT_RETRIES.run(self.endpoint.label, try_once, self._announce_retry)
        except RequestFailedError as failure:
            why = str(failure)
            if failure.exhausted_after:
                why += f" (tried {failure.exhausted_after} times)"
            raise self._outage(why) from None

    async def _try(
        self,
        conversation: Conversation,
        tools: list[ToolDefinition],
        schema: dict[str, Any] | None,
        max_tokens: int | None,
    ) -> Message:
        """One try. A request that we can mend, by compacting it or dropping its schema, is sent again at once."""
        while True:
            sent_schema = schema if self.capabilities.takes_json_schema else None
            try:
                request = self._prepare(conversation, tools, sent_schema, max_tokens)
                response = await self._send_within_budget(request)
                return self._record(conversation, response, tools)
            except faults.PROVIDER_ERRORS as error:
                fault = faults.classify(error, self._secrets)
            if fault.kind is FaultKind.TOO_LONG:
                self._make_room(conversation, fault)
                continue
            if tools and fault.refuses_tools:
                self.give_up_tools()
            if sent_schema and fault.rejects_request:
                self._learn(replace(self.capabilities, takes_json_schema=False))
                continue
            raise self._error_for(fault)

    def _prepare(
        self,
        conversation: Conversation,
        tools: list[ToolDefinition],
        schema: dict[str, Any] | None,
        max_tokens: int | None,
    ) -> _Request:
        context = context_of(conversation.messages)
        if schema:
            output = OutputObjectDefinition(schema, name="reply")
            parameters = ModelRequestParameters(output_mode="native", output_object=output)
        else:
            parameters = ModelRequestParameters(function_tools=tools)
        characters = size(context)
        for tool in tools:
            characters += len(json.dumps(tool.parameters_json_schema)) + TOOL_OVERHEAD_CHARACTERS
        settings = request_settings(self.endpoint, max_tokens)
        return _Request(conversation.account, to_native(context), parameters, settings, characters)

    async def _send_within_budget(self, request: _Request) -> ModelResponse:
        quote = self.endpoint.prices.quote(request.characters, request.settings.get("max_tokens"))
        async with request.account.admit(quote) as reply_limit:
            # A limit near one that was refused is likely to be beyond the model too.
            if reply_limit and reply_limit <= self._refused_limit / 2:
                response = await self._send_limited(request, reply_limit)
            else:
                response = await self._send(request)
        # This says nothing of the hypothesis, nor of whether the model can call tools.
        if not generated_text(response) and response.finish_reason in WITHHELD_REASONS:
            raise UnexpectedModelBehavior(f"the provider withheld its reply ({response.finish_reason})")
        return response

    async def _send_limited(self, request: _Request, reply_limit: int) -> ModelResponse:
        """A server refuses a limit that its model could never reach, and then no limit is needed."""
        limited = replace(request, settings=with_reply_limit(request.settings, reply_limit))
        try:
            return await self._send(limited)
        except AgentRunError as error:
            if not faults.is_invalid_request(error):
                raise
        response = await self._send(request)
        self._refused_limit = reply_limit
        return response

    async def _send(self, request: _Request) -> ModelResponse:
        """Charge an estimate, send the request, and then correct the charge."""
        prices = self.endpoint.prices
        async with self._using_machine():
            reservation = request.account.reserve(prices.estimate(request.characters))
            began = time.monotonic()
            try:
                response = await model_request(
                    self.endpoint.model,
                    request.messages,
                    model_settings=request.settings,
                    model_request_parameters=request.parameters,
                    instrument=False,
                )
            except Exception as error:
                self._log(request, type(error).__name__, began)
                if faults.is_unbilled(error):
                    request.account.settle(reservation, Spend(requests=1))
                raise
        self._has_answered = True
        if response.usage.input_tokens or response.usage.output_tokens:
            spend = prices.spend(response.usage)
        else:
            spend = prices.estimate(request.characters, len(generated_text(response)))
        self._log(request, f"{spend.output_tokens} tokens", began)
        request.account.settle(reservation, spend)
        return response

    def _using_machine(self) -> AbstractAsyncContextManager[None]:
        """A model that runs here would disturb a timed evaluation."""
        if self.endpoint.on_this_machine:
            return self.usage_log.computing()
        return nullcontext()

    def _log(self, request: _Request, outcome: str, began: float) -> None:
        seconds = time.monotonic() - began
        logger.debug(
            "%s: sent %d characters, got %s in %.1f s", self.endpoint.label, request.characters, outcome, seconds
        )

    def _record(self, conversation: Conversation, response: ModelResponse, tools: list[ToolDefinition]) -> Message:
        if response.tool_calls:
            self._learn(replace(self.capabilities, calls_tools=True))
        fields = reply_fields(response, self._secrets)
        text = self._secrets.redact(response.text or "")
        definitions = [tool_definition(tool.name, tool.description, tool.parameters_json_schema) for tool in tools]
        return conversation.reply(text, definitions, **fields)

    def _learn(self, capabilities: Capabilities) -> None:
        if capabilities != self.capabilities:
            logger.debug("%s: learned %s", self.endpoint.label, capabilities)
            self.usage_log.learn(self.endpoint.label, capabilities)

    def _make_room(self, conversation: Conversation, fault: Fault) -> None:
        """From now on, keep to two thirds of the size that was refused."""
        refused_size = size(context_of(conversation.messages))
        room = min(self.room, refused_size * 2 // 3)
        self._learn(replace(self.capabilities, context_characters=room))
        if not conversation.compact(self.room):
            fix = "A resume sends shorter briefs, as far as the task allows. Better, give the model a larger window."
            raise self._outage(f"its context window is too small for the brief: {fault.message}\n{fix}")

    def _error_for(self, fault: Fault) -> OutageError | RequestFailedError:
        """An outage if no retry can help, and otherwise a failure for the retry policy to judge."""
        if fault.kind is FaultKind.KEY_REFUSED:
            return self._outage(f"it refused the key ({fault.status}). Check {self.endpoint.key_name}. {fault.message}")
        if fault.kind is FaultKind.PERMANENT:
            return self._outage(fault.description)
        never_reached = fault.kind is FaultKind.UNREACHABLE and not self._has_answered
        why = fault.description
        if never_reached:
            why = f"nothing answers at {self.endpoint.model.base_url}"
        return RequestFailedError(why, status=fault.status, retry_after=fault.retry_after, never_reached=never_reached)

    def _announce_retry(self, failure: RequestFailedError, pause: float) -> None:
        self.usage_log.note(retry_notice(self.endpoint.label, failure, pause))

    def _outage(self, why: str) -> OutageError:
        return OutageError(self._secrets.redact(f"The model {self.endpoint.label} can't be used: {why}"))
