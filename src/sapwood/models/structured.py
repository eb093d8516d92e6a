"""Get a JSON answer from any model: by a tool call where it has them, by constrained text otherwise."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sapwood.models.client import Client, NoToolsError
from sapwood.models.conversation import Conversation, Message, last_object
from sapwood.models.reasoning import Span, final_answer
from sapwood.models.tools import Tool, answer, define, definitions

T = TypeVar("T")
LOOKUPS = 6
REPAIRS = 3
SUBMIT = "submit"


class UnusableReplyError(Exception):
    """The model gave nothing that fits, also after being told what was wrong."""


async def structured(
    client: Client,
    open_conversation: Callable[[], Conversation],
    system: str,
    brief: Callable[[], str],
    schema: Callable[[], dict[str, Any]],
    parse: Callable[[dict[str, Any]], T],
    tools: Mapping[str, Tool],
) -> T:
    """`parse` raises ValueError to ask for a repair. Briefs are shorter for a model without tools."""
    if client.calls_tools:
        conversation = open_conversation()
        conversation.begin(f"{system}\n\nAnswer by calling {SUBMIT}.", brief())
        try:
            return await by_tool(client, conversation, schema(), parse, tools)
        except NoToolsError:
            pass
    conversation = open_conversation()
    conversation.begin(system, f"{brief()}\n\nReply with JSON alone, like this: {json.dumps(_sample(schema()))}")
    for _ in range(REPAIRS):
        reply = await client.ask(conversation, schema=schema(), max_tokens=4000)
        try:
            return _parsed(_answer_in(reply), parse)
        except ValueError as problem:
            conversation.say("user", f"That can't be used: {problem}. Reply again, with JSON alone.")
    raise UnusableReplyError


async def by_tool(
    client: Client,
    conversation: Conversation,
    schema: dict[str, Any],
    parse: Callable[[dict[str, Any]], T],
    tools: Mapping[str, Tool],
) -> T:
    offered = [*definitions(tools), define(SUBMIT, "Give your answer.", schema)]
    repairs = 0
    for turn in range(LOOKUPS + REPAIRS):
        reply = await client.ask(conversation, tools=offered)
        for call in reply.get("tool_calls", ()):
            if call["function"]["name"] == SUBMIT:
                try:
                    return _parsed(call["function"]["arguments"], parse)
                except ValueError as problem:
                    result = f"Error: {problem}. Call {SUBMIT} again."
                    repairs += 1
            else:
                result = await answer(tools, call) if turn < LOOKUPS else f"No more look-ups. Call {SUBMIT}."
            conversation.say("tool", result, tool_call_id=call["id"])
        if "tool_calls" not in reply:
            try:
                return _parsed(_answer_in(reply), parse)
            except ValueError:
                if (repairs := repairs + 1) > 1 and not reply.get("cut_off"):
                    client.give_up_tools()
                conversation.say("user", f"Call {SUBMIT} with your answer.")
        if repairs >= REPAIRS:
            break
    raise UnusableReplyError


def _answer_in(reply: Message) -> str:
    """The reply without its reasoning, where an object is only a draft. Empty if it came to no answer."""
    text: str = reply["content"]
    objects = _object_spans(text)
    answer = final_answer(text, objects) or ""
    # Reasoning that was cut off may bear no marker at all. A bare object is no reasoning, though.
    if reply.get("cut_off") and not (answer.lstrip().startswith("{") and answer.rstrip().endswith("}")):
        return ""
    return answer


def _object_spans(text: str) -> list[Span]:
    decoder = json.JSONDecoder(strict=False)
    spans: list[Span] = []
    end = 0
    for brace in re.finditer(r'\{\s*"', text):
        if brace.start() < end:
            continue
        try:
            _, end = decoder.raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue
        spans.append((brace.start(), end))
    return spans


def _parsed(text: str, parse: Callable[[dict[str, Any]], T]) -> T:
    if (data := last_object(text)) is None or "INVALID_JSON" in data:
        raise ValueError("it is not one whole JSON object; if it was cut off, be briefer")
    return parse(data)


def _sample(schema: dict[str, Any]) -> Any:
    if schema.get("type") == "object":
        return {name: _sample(part) for name, part in schema["properties"].items()}
    if schema.get("type") == "array":
        return [_sample(schema["items"])]
    if "enum" in schema:
        return " or ".join(schema["enum"][:8])
    return 0.5 if schema["type"] == "number" else f"<{schema.get('description', 'text')}>"
