"""Conversations in OpenAI chat form, stored whole. Compaction changes only what is sent."""

import json
import logging
from typing import Any

from sapwood.models.usage import Account
from sapwood.text import one_line

logger = logging.getLogger(__name__)

Message = dict[str, Any]

# The system text and the brief, which are always sent.
OPENING_MESSAGES = 2
# About what a message's role and framing add to its content.
MESSAGE_OVERHEAD_CHARACTERS = 30

# How much a digest of earlier turns keeps.
DIGEST_CHARACTERS = 5000
DIGEST_RESULTS = 10
RESULT_CHARACTERS = 200
REPLY_CHARACTERS = 400
ARGUMENT_CHARACTERS = 140


def context_of(messages: list[Message]) -> list[Message]:
    """What the model sees of these messages: the opening, the latest digest, and the turns that it spared."""
    context: list[Message] = []
    for message in messages:
        if message["role"] == "compaction":
            digest = {"role": "user", "content": message["content"]}
            spared = context[len(context) - message["spared"] :]
            context = [*context[:OPENING_MESSAGES], digest, *spared]
        else:
            context.append(message)
    return context


def size(messages: list[Message]) -> int:
    """About how many characters these messages take in a request."""
    characters = 0
    for message in messages:
        characters += len(message["content"] or "") + MESSAGE_OVERHEAD_CHARACTERS
        for call in message.get("tool_calls", ()):
            characters += len(call["function"]["arguments"])
    return characters


def tool_definition(name: str, description: str | None, schema: dict[str, Any]) -> Message:
    """A tool's definition. A conversation's first reply keeps those that it was offered, under `tools`."""
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": schema}}


def tool_call(call_id: str, name: str, arguments: str) -> Message:
    """An entry of a reply's `tool_calls`. `arguments` is JSON text."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


class Conversation:
    """Each message is recorded in the account as it is added, so that a resume can go on from there."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self.messages = account.history()

    def begin(self, system: str, brief: str) -> None:
        """Add the opening, unless this conversation is being resumed."""
        if not self.messages:
            self.say("system", system)
            self.say("user", brief)

    def say(self, role: str, content: str | None, **fields: Any) -> Message:
        """Add a message. `fields` are its further JSON keys, such as `tool_call_id`."""
        if content:
            # A lone surrogate, from an odd file name or a broken reply, can't be sent on.
            content = content.encode(errors="replace").decode()
        message = {"role": role, "content": content, **fields}
        self.messages.append(message)
        self.account.record(message)
        return message

    def reply(self, content: str, tools: list[Message], **fields: Any) -> Message:
        """Add the model's reply. `tools` are those that it was offered."""
        if tools and not any("tools" in message for message in self.messages):
            fields["tools"] = tools
        return self.say("assistant", content, **fields)

    def compact(self, room: int) -> bool:
        """Replace old turns with a digest written by rule, which costs no request. False if none can go.

        The latest turns keep up to half of `room`, and the digest's account of the others up to a third.
        """
        context = context_of(self.messages)
        turn_starts = [index for index, message in enumerate(context) if message["role"] == "assistant"]
        if not turn_starts:
            return False
        spared = 0
        # The first turn always goes.
        for start in turn_starts[1:]:
            if size(context[start:]) <= room // 2:
                spared = len(context) - start
                break
        originals = [message for message in self.messages if message["role"] != "compaction"]
        dropped = originals[OPENING_MESSAGES : len(originals) - spared]
        logger.debug("compacting to %d characters: %d messages dropped, %d spared", room, len(dropped), spared)
        digest = _digest(dropped, min(DIGEST_CHARACTERS, room // 3))
        self.say("compaction", digest, spared=spared)
        return True


def _digest(messages: list[Message], limit: int) -> str:
    """The last `limit` characters of what the model did, and then its latest results."""
    actions: list[str] = []
    results: list[str] = []
    for message in messages:
        if "round" in message:
            results.append(f"result: {one_line(message['content'], RESULT_CHARACTERS)}")
        elif message["role"] == "assistant":
            actions.extend(_actions(message))
    heading = "Earlier turns were cut to save room. Your edits are still in place."
    recent_actions = "\n".join(actions)[-limit:]
    return "\n".join([heading, recent_actions, *results[-DIGEST_RESULTS:]])


def _actions(reply: Message) -> list[str]:
    actions = []
    if reply["content"]:
        actions.append(f"you said: {one_line(reply['content'], REPLY_CHARACTERS)}")
    for call in reply.get("tool_calls", ()):
        function = call["function"]
        actions.append(f"you called {function['name']} {one_line(function['arguments'], ARGUMENT_CHARACTERS)}")
    return actions


def last_object(text: str) -> dict[str, Any] | None:
    """The JSON object in a reply that may wrap it in words or a fence."""
    start = text.find("{")
    end = text.rfind("}") + 1
    try:
        found = json.loads(text[start:end], strict=False)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
