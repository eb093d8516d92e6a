"""A conversation as turns: each reply, what it did, and what came back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sapwood.models.conversation import Message, last_object
from sapwood.training.export.shell import writes_files

COMMAND_ARGUMENTS = ("command", "cmd")
# Codex wraps its commands in a script, where each is a JSON string after `cmd:`.
WRAPPED_COMMAND = re.compile(r'\bcmd"?: ?("(?:[^"\\]|\\.)*+")')
CODEX_PATCH = "*** Begin Patch"
EDITING_TOOL = re.compile(r"edit|write|patch", re.IGNORECASE)


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]


@dataclass
class Turn:
    """A reply, and what came back before the next one."""

    conversation: list[Message]
    # The reply's index in the conversation.
    at: int
    results: list[Message] = field(default_factory=list)
    # Whether the model has lost sight of earlier results: it is a conversation's first, or follows a compaction.
    fresh: bool = False
    # The reason for its weight, once it has been weighed.
    why: str = ""

    @property
    def reply(self) -> Message:
        return self.conversation[self.at]

    @property
    def calls(self) -> list[Call]:
        calls = []
        for call in self.reply.get("tool_calls", ()):
            function = call["function"]
            calls.append(Call(function["name"], last_object(function["arguments"]) or {}))
        return calls

    @property
    def commands(self) -> list[str]:
        """The shell commands that it runs."""
        direct = []
        wrapped = []
        for call in self.calls:
            direct += _commands_in(call.arguments)
            script = str(call.arguments.get("input", ""))
            for quoted in WRAPPED_COMMAND.findall(script):
                wrapped += _commands_in(last_object(f'{{"cmd": {quoted}}}') or {})
        return direct + wrapped

    @property
    def edits(self) -> list[str]:
        """The text of each change that it makes. A model without tools makes them in its reply."""
        calls = self.calls
        if not calls:
            return [self.reply["content"]] if self.round else []
        by_tools = [_new_text(call) for call in calls if _is_edit(call)]
        by_commands = [command for command in self.commands if writes_files(command)]
        return by_tools + by_commands

    @property
    def round(self) -> int:
        """The last round that it submitted, or 0."""
        return max((int(result.get("round", 0)) for result in self.results), default=0)

    @property
    def tool_outputs(self) -> list[str]:
        return [result["content"] or "" for result in self.results if result["role"] == "tool"]


def turns_of(conversations: Sequence[list[Message]]) -> list[Turn]:
    turns: list[Turn] = []
    for messages in conversations:
        fresh = True
        for index, message in enumerate(messages):
            if message["role"] == "assistant":
                turns.append(Turn(messages, index, fresh=fresh))
                fresh = False
            elif message["role"] == "compaction":
                fresh = True
            elif not fresh:
                turns[-1].results.append(message)
    return turns


def _commands_in(arguments: dict[str, Any]) -> list[str]:
    return [str(arguments[key]) for key in COMMAND_ARGUMENTS if key in arguments]


def _is_edit(call: Call) -> bool:
    return bool(EDITING_TOOL.search(call.name)) or CODEX_PATCH in str(call.arguments)


def _new_text(call: Call) -> str:
    """An edit's arguments, less the text that it replaces."""
    return " ".join(str(value) for key, value in call.arguments.items() if not key.startswith("old"))
