"""Conversations in OpenAI chat form, stored whole. Compaction changes only what is sent."""

import json
from typing import Any

from sapwood.models.usage import Account
from sapwood.text import one_line

Message = dict[str, Any]
# The system text and the brief, which are always sent.
OPENING = 2
DIGEST_CHARACTERS = 5000


def context_of(messages: list[Message]) -> list[Message]:
    """What the model sees of these messages: the opening, the latest digest, and the turns that it spared."""
    context: list[Message] = []
    for message in messages:
        if message["role"] == "compaction":
            spared = context[len(context) - message["spared"] :]
            context = [*context[:OPENING], {"role": "user", "content": message["content"]}, *spared]
        else:
            context.append(message)
    return context


def size(messages: list[Message]) -> int:
    calls = (call["function"]["arguments"] for message in messages for call in message.get("tool_calls", ()))
    return sum(len(message["content"] or "") + 30 for message in messages) + sum(map(len, calls))


def offered(name: str, description: str | None, schema: dict[str, Any]) -> Message:
    """A tool's definition. A conversation's first reply keeps those that it was offered, under `tools`."""
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": schema}}


class Conversation:
    def __init__(self, account: Account) -> None:
        self.account = account
        self.messages = account.history()

    def begin(self, system: str, brief: str) -> None:
        if not self.messages:
            self.say("system", system)
            self.say("user", brief)

    def say(self, role: str, content: str | None, **fields: Any) -> Message:
        # A lone surrogate, from an odd file name or a broken reply, can't be sent on.
        message = {"role": role, "content": content and content.encode(errors="replace").decode(), **fields}
        self.messages.append(message)
        self.account.record(message)
        return message

    def reply(self, content: str, tools: list[Message], **fields: Any) -> Message:
        if tools and not any("tools" in message for message in self.messages):
            fields["tools"] = tools
        return self.say("assistant", content, **fields)

    def compact(self, room: int) -> bool:
        """Replace old turns with a digest written by rule, which costs no request. False if none can go."""
        context = context_of(self.messages)
        turns = [index for index, message in enumerate(context) if message["role"] == "assistant"]
        fitting = (index for index in turns[1:] if size(context[index:]) <= room // 2)
        if not turns:
            return False
        spared = len(context) - next(fitting, len(context))
        said = [message for message in self.messages if message["role"] != "compaction"]
        notes = [note for message in said[OPENING : len(said) - spared] for note in _notes(message)]
        limit = min(DIGEST_CHARACTERS, room // 3)
        scores = [note for note in notes if note.startswith("result:")][-10:]
        recent = "\n".join(note for note in notes if not note.startswith("result:"))[-limit:]
        digest = "\n".join(["Earlier turns were cut to save room. Your edits are still in place.", recent, *scores])
        self.say("compaction", digest, spared=spared)
        return True


def _notes(message: Message) -> list[str]:
    if "round" in message:
        return [f"result: {one_line(message['content'], 200)}"]
    if message["role"] != "assistant":
        return []
    calls = (call["function"] for call in message.get("tool_calls", ()))
    thought = [f"you said: {one_line(message['content'], 400)}"] if message["content"] else []
    return thought + [f"you called {call['name']} {one_line(call['arguments'], 140)}" for call in calls]


def last_object(text: str) -> dict[str, Any] | None:
    """The JSON object in a reply that may wrap it in words or a fence."""
    try:
        found = json.loads(text[text.find("{") : text.rfind("}") + 1], strict=False)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
