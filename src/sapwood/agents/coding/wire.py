"""Read the transcript and the usage from what passes between a program and its provider."""

import json
from dataclasses import dataclass, field
from typing import Any, Protocol

from genai_prices import Usage, extract_usage

from sapwood.models.conversation import Message, tool_call
from sapwood.models.relay.messages import Json
from sapwood.models.relay.usage import anthropic_usage, openai_usage

NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}
# The smallest budget for thinking that Anthropic's API takes.
LEAST_THINKING_TOKENS = 1_024


@dataclass
class Answer:
    """The provider's reply to one request."""

    # Whether the provider finished it.
    whole: bool = False
    # Whether the model was stopped before it was done, as at the limit on its reply.
    cut_off: bool = False
    text: str = ""
    calls: list[Message] = field(default_factory=list)
    usage: Usage | None = None

    @property
    def output_tokens(self) -> int:
        if self.usage is None:
            return 0
        return int(self.usage.output_tokens or 0)


class Api(Protocol):
    """The format of one provider's requests and replies. A program that speaks another needs one more of these."""

    def inputs(self, request: Json) -> list[Message]:
        """What a request tells the model, without the model's own earlier turns. The system text comes first."""

    def answer(self, events: list[Json]) -> Answer:
        """Put a reply together from its events. A failed reply has none."""

    def reply_limit(self, request: Json) -> int | None:
        """The request's own limit on its reply, in tokens."""

    def with_reply_limit(self, request: Json, tokens: int) -> Json:
        """The request, with a lower limit on its reply."""


class Messages:
    """Anthropic's Messages API."""

    def inputs(self, request: Json) -> list[Message]:
        inputs: list[Message] = [{"role": "system", "content": _text(request.get("system"))}]
        for message in request["messages"]:
            if message["role"] == "assistant":
                continue
            other_blocks = []
            for block in _blocks(message["content"]):
                if block["type"] == "tool_result":
                    inputs.append(_tool_result(block.get("content"), block["tool_use_id"]))
                else:
                    other_blocks.append(block)
            if text := _text(other_blocks):
                inputs.append({"role": "user", "content": text})
        return inputs

    def answer(self, events: list[Json]) -> Answer:
        answer = Answer()
        for event in events:
            if event.get("type") in ("message", "message_stop"):
                answer.whole = True
            message = event.get("message", event)
            delta = event.get("delta", {})
            if "max_tokens" in (message.get("stop_reason"), delta.get("stop_reason")):
                answer.cut_off = True
        blocks = self._content_blocks(events)
        answer.text = _text([block for block in blocks if block["type"] == "text"])
        for block in blocks:
            if block["type"] == "tool_use":
                arguments = block.get("partial_json") or json.dumps(block["input"])
                answer.calls.append(tool_call(block["id"], block["name"], arguments))
        answer.usage = _usage(anthropic_usage(events), "anthropic", "default")
        return answer

    def reply_limit(self, request: Json) -> int | None:
        return _positive_integer(request.get("max_tokens"))

    def with_reply_limit(self, request: Json, tokens: int) -> Json:
        thinking = request.get("thinking")
        if not isinstance(thinking, dict) or not _positive_integer(thinking.get("budget_tokens")):
            return request | {"max_tokens": tokens}
        # The API wants a budget for thinking that is below the limit.
        budget = min(thinking["budget_tokens"], tokens - 1)
        budget = max(LEAST_THINKING_TOKENS, budget)
        return request | {"max_tokens": max(tokens, budget + 1), "thinking": thinking | {"budget_tokens": budget}}

    @staticmethod
    def _content_blocks(events: list[Json]) -> list[Json]:
        """A stream opens each block and then adds to it piece by piece. A reply that is not streamed lists them."""
        blocks: list[Json] = []
        for event in events:
            if "content_block" in event:
                blocks.append(event["content_block"])
            else:
                message = event.get("message", event)
                blocks.extend(message.get("content", []))
            delta = event.get("delta", {})
            for part in ("text", "partial_json"):
                if part in delta:
                    block = blocks[event["index"]]
                    block[part] = block.get(part, "") + delta[part]
        return blocks


class Responses:
    """OpenAI's Responses API."""

    def inputs(self, request: Json) -> list[Message]:
        system_texts = [request.get("instructions")]
        turns: list[Message] = []
        for item in request["input"]:
            role = item.get("role", "assistant")
            if role in ("system", "developer") and not turns:
                system_texts.append(_text(item.get("content")))
            elif "output" in item and "call_id" in item:
                turns.append(_tool_result(item["output"], item["call_id"]))
            elif role != "assistant" and item.get("content"):
                turns.append({"role": "user", "content": _text(item["content"])})
        system = "\n\n".join(text for text in system_texts if text)
        return [{"role": "system", "content": system}, *turns]

    def answer(self, events: list[Json]) -> Answer:
        answer = Answer()
        for event in events:
            kind = event.get("type")
            if kind == "response.completed":
                answer.whole = True
            elif kind == "response.incomplete":
                answer.whole = True
                answer.cut_off = True
            elif kind == "response.output_item.done":
                item = event["item"]
                if item.get("type") == "message":
                    answer.text += _text(item["content"])
                elif "call_id" in item:
                    answer.calls.append(self._call(item))
        answer.usage = _usage(openai_usage(events), "openai", "responses")
        return answer

    def reply_limit(self, request: Json) -> int | None:
        return _positive_integer(request.get("max_output_tokens"))

    def with_reply_limit(self, request: Json, tokens: int) -> Json:
        return request | {"max_output_tokens": tokens}

    @staticmethod
    def _call(item: Json) -> Message:
        # A custom tool takes free text as its input, and a built-in one has a type but no name.
        arguments = item.get("arguments", {"input": item.get("input")})
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        kind: str = item["type"]
        name = item.get("name", kind)
        return tool_call(item["call_id"], name, arguments)


def _positive_integer(value: object) -> int | None:
    if isinstance(value, int) and value > 0:
        return value
    return None


def _usage(reported: Json, provider: str, api_flavor: str) -> Usage | None:
    """A provider's `usage` object in the form that can be priced."""
    if not reported:
        return None
    return extract_usage({"usage": NO_TOKENS | reported}, provider_id=provider, api_flavor=api_flavor).usage


def _tool_result(content: Any, call_id: str) -> Message:
    return {"role": "tool", "content": _text(content), "tool_call_id": call_id}


def _blocks(content: Any) -> list[Json]:
    """Content is a string, a list of blocks, or absent."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def _text(content: Any) -> str:
    """A block without text, such as an image, is shown by its type."""
    return "\n\n".join(block.get("text", f"[{block['type']}]") for block in _blocks(content))
