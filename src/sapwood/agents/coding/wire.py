"""Read the transcript and the usage from what passes between a program and its provider."""

import json
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from genai_prices import Usage, extract_usage

from sapwood.models.conversation import Message
from sapwood.models.relay.messages import (
    Json,
)

NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}
LEAST_THINKING = 1_024


@dataclass
class Answer:
    # Whether the provider finished it.
    whole: bool = False
    cut_off: bool = False
    text: str = ""
    calls: list[Message] = field(default_factory=list)
    usage: Usage | None = None

    def call(self, call_id: str, name: str, arguments: str) -> None:
        self.calls.append({"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}})


class Protocol(typing.Protocol):
    def told(self, request: Json) -> Iterator[Message]:
        """What a request tells the model, without the model's own earlier turns."""

    def answer(self, events: list[Json]) -> Answer: ...

    def reply_limit(self, request: Json) -> int | None: ...

    def limited(self, request: Json, tokens: int) -> Json:
        """The request, with a lower limit on its reply."""


class Messages:
    """Anthropic's."""

    def reply_limit(self, request: Json) -> int | None:
        return _count(request.get("max_tokens"))

    def limited(self, request: Json, tokens: int) -> Json:
        thinking = request.get("thinking")
        if not (isinstance(thinking, dict) and _count(thinking.get("budget_tokens"))):
            return request | {"max_tokens": tokens}
        # The API wants a budget for thinking of at least 1,024 tokens, and below the limit.
        budget = max(LEAST_THINKING, min(thinking["budget_tokens"], tokens - 1))
        return request | {"max_tokens": max(tokens, budget + 1), "thinking": thinking | {"budget_tokens": budget}}

    def told(self, request: Json) -> Iterator[Message]:
        yield {"role": "system", "content": _text(request.get("system"))}
        for message in request["messages"]:
            if message["role"] == "assistant":
                continue
            blocks = _blocks(message["content"])
            for result in (block for block in blocks if block["type"] == "tool_result"):
                yield {"role": "tool", "content": _text(result.get("content")), "tool_call_id": result["tool_use_id"]}
            if text := _text([block for block in blocks if block["type"] != "tool_result"]):
                yield {"role": "user", "content": text}

    def answer(self, events: list[Json]) -> Answer:
        answer = Answer()
        counts: Json = {}
        blocks: list[Json] = []
        for event in events:
            message, delta = event.get("message", event), event.get("delta", {})
            answer.whole |= event.get("type") in ("message", "message_stop")
            answer.cut_off |= "max_tokens" in (message.get("stop_reason"), delta.get("stop_reason"))
            # Each count is a running total.
            counts |= {name: count for name, count in (message.get("usage") or {}).items() if count}
            blocks += [event["content_block"]] if "content_block" in event else message.get("content", [])
            for part in delta.keys() & {"text", "partial_json"}:
                blocks[event["index"]][part] = blocks[event["index"]].get(part, "") + delta[part]
        answer.text = _text([block for block in blocks if block["type"] == "text"])
        for block in (block for block in blocks if block["type"] == "tool_use"):
            answer.call(block["id"], block["name"], block.get("partial_json") or json.dumps(block["input"]))
        answer.usage = _usage(counts, "anthropic", "default") if counts else None
        return answer


class Responses:
    """OpenAI's."""

    def reply_limit(self, request: Json) -> int | None:
        return _count(request.get("max_output_tokens"))

    def limited(self, request: Json, tokens: int) -> Json:
        return request | {"max_output_tokens": tokens}

    def told(self, request: Json) -> Iterator[Message]:
        system = [request.get("instructions")]
        told: list[Message] = []
        for item in request["input"]:
            if item.get("role") in ("system", "developer") and not told:
                system.append(_text(item.get("content")))
            elif "output" in item and "call_id" in item:
                told.append({"role": "tool", "content": _text(item["output"]), "tool_call_id": item["call_id"]})
            elif item.get("role", "assistant") != "assistant" and item.get("content"):
                told.append({"role": "user", "content": _text(item["content"])})
        yield {"role": "system", "content": "\n\n".join(filter(None, system))}
        yield from told

    def answer(self, events: list[Json]) -> Answer:
        answer = Answer()
        for event in events:
            answer.whole |= event.get("type") in ("response.completed", "response.incomplete")
            answer.cut_off |= event.get("type") == "response.incomplete"
            if counts := event.get("response", event).get("usage"):
                answer.usage = _usage(counts, "openai", "responses")
            item = event["item"] if event.get("type") == "response.output_item.done" else {}
            if item.get("type") == "message":
                answer.text += _text(item["content"])
            elif "call_id" in item:
                given = item.get("arguments", {"input": item.get("input")})
                arguments = given if isinstance(given, str) else json.dumps(given)
                answer.call(item["call_id"], item.get("name", item["type"]), arguments)
        return answer


def _count(given: object) -> int | None:
    return given if isinstance(given, int) and given > 0 else None


def _usage(counts: Json, provider: str, api: str) -> Usage:
    return extract_usage({"usage": NO_TOKENS | counts}, provider_id=provider, api_flavor=api).usage


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content: Any) -> str:
    return "\n\n".join(block.get("text", f"[{block['type']}]") for block in _blocks(content))
