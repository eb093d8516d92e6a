"""Get a JSON answer from any model: by a tool call where it has them, by constrained text otherwise."""

import json
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sapwood.models.client import Client, NoToolsError
from sapwood.models.conversation import Conversation, Message
from sapwood.models.reasoning import Span, final_answer
from sapwood.models.reply_schema import Schema
from sapwood.models.tools import Tool, ToolResult, answer, define, definitions, whole_object
from sapwood.search.tree import ROOT

logger = logging.getLogger(__name__)

T = TypeVar("T")
# Turns in which the model may call other tools before it must answer.
LOOKUPS = 6
# Unusable answers before the model is given up on.
REPAIRS = 3
SUBMIT = "submit"
TEXT_REPLY_TOKENS = 4000
SAMPLE_CHOICES = 8
SAMPLE_NUMBER = 0.5


class UnusableReplyError(Exception):
    """The model gave nothing that fits, also after being told what was wrong."""


@dataclass(frozen=True, kw_only=True)
class Question(Generic[T]):
    """What a model is asked, and how its answer is read."""

    system: str
    brief: str
    # What the answer should look like: see `terse_schema`. Only `parse` decides whether it will do.
    schema: Schema
    # Reads the answer's JSON object. If it raises ValueError, the model is told why and asked again.
    parse: Callable[[dict[str, Any]], T]
    # What a model that calls tools may use before it answers.
    tools: Mapping[str, Tool] = field(default_factory=dict)


async def structured(client: Client, question: Question[T], *, role: str, node: str = ROOT) -> T:
    """The parsed answer, by whichever way the model can give one. Raises `UnusableReplyError`.

    The usage log keeps the conversation and its cost under `role` and `node`.
    """
    if client.calls_tools:
        with suppress(NoToolsError):
            return await by_tool(client, Conversation(client.usage_log.open(role, node)), question)
    return await by_text(client, Conversation(client.usage_log.open(role, node)), question)


async def by_tool(client: Client, conversation: Conversation, question: Question[T]) -> T:
    """Ask in a new conversation, with a tool that takes the answer. Raises `NoToolsError` or `UnusableReplyError`."""
    conversation.begin(f"{question.system}\n\nAnswer by calling {SUBMIT}.", question.brief)
    offered = [*definitions(question.tools), define(SUBMIT, "Give your answer.", question.schema)]
    repairs = 0
    for turn in range(LOOKUPS + REPAIRS):
        reply = await client.ask(conversation, tools=offered)
        for call in reply.get("tool_calls", ()):
            if call["function"]["name"] == SUBMIT:
                try:
                    return _parsed(call["function"]["arguments"], question)
                except ValueError as problem:
                    logger.debug("asking to repair a submitted answer: %s", problem)
                    result = ToolResult(f"Error: {problem}. Call {SUBMIT} again.", refused=True)
                    repairs += 1
            elif turn < LOOKUPS:
                result = await answer(question.tools, call)
            else:
                result = ToolResult(f"No more look-ups. Call {SUBMIT}.", refused=True)
            conversation.say("tool", result.text, tool_call_id=call["id"], refused=result.refused)
        if "tool_calls" not in reply:
            try:
                return _parsed(_answer_in(reply), question)
            except ValueError as problem:
                logger.debug("asking to repair a reply that called no tool: %s", problem)
                repairs += 1
                if repairs > 1 and not reply.get("cut_off"):
                    client.give_up_tools()
                conversation.say("user", f"Call {SUBMIT} with your answer.")
        if repairs >= REPAIRS:
            break
    raise UnusableReplyError


async def by_text(client: Client, conversation: Conversation, question: Question[T]) -> T:
    """Ask in a new conversation for JSON alone, held to the schema if the server can. Raises `UnusableReplyError`."""
    sample = json.dumps(_sample(question.schema))
    conversation.begin(question.system, f"{question.brief}\n\nReply with JSON alone, like this: {sample}")
    for _ in range(REPAIRS):
        reply = await client.ask(conversation, schema=question.schema, max_tokens=TEXT_REPLY_TOKENS)
        try:
            return _parsed(_answer_in(reply), question)
        except ValueError as problem:
            logger.debug("asking to repair a reply: %s", problem)
            conversation.say("user", f"That can't be used: {problem}. Reply again, with JSON alone.")
    raise UnusableReplyError


def _answer_in(reply: Message) -> str:
    """The reply without its reasoning, where an object is only a draft. Empty if it came to no answer."""
    text: str = reply["content"]
    final = final_answer(text, _object_spans(text)) or ""
    is_bare_object = final.lstrip().startswith("{") and final.rstrip().endswith("}")
    # Reasoning that was cut off may bear no marker at all. A bare object is no reasoning, though.
    if reply.get("cut_off") and not is_bare_object:
        return ""
    return final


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


def _parsed(text: str, question: Question[T]) -> T:
    data = whole_object(text)
    if data is None:
        raise ValueError("it is not one whole JSON object; if it was cut off, be briefer")
    return question.parse(data)


def _sample(schema: Schema) -> Any:
    """An example answer, with a placeholder for each value."""
    if schema.get("type") == "object":
        return {name: _sample(part) for name, part in schema["properties"].items()}
    if schema.get("type") == "array":
        return [_sample(schema["items"])]
    if "enum" in schema:
        return " or ".join(schema["enum"][:SAMPLE_CHOICES])
    if schema["type"] == "number":
        return SAMPLE_NUMBER
    return f"<{schema.get('description', 'text')}>"
