"""A conversation as turns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sapwood.models.conversation import Message, last_object

WRAPPED = re.compile(r'\bcmd"?: ?("(?:[^"\\]|\\.)*+")')
EDITING_TOOL = re.compile(r"edit|write|patch", re.IGNORECASE)
WRITES = re.compile(
    r"(?<![-=>2])>>?\s*(?!/dev/|/tmp/)[\w./-]{1,200}\.(?!log|out)[a-zA-Z]|\b(sed|perl) -\w*i|\.write(_text)?\("
    r"|(^|[;&|]\s*)(tee|patch|apply_patch|mv|cp|rm|git (apply|checkout|restore))\s",
    re.MULTILINE,
)


@dataclass
class Turn:
    """A reply, and what came back before the next one."""

    conversation: list[Message]
    at: int
    results: list[Message] = field(default_factory=list)
    # Whether the model has lost sight of earlier results: it is a conversation's first, or follows a compaction.
    fresh: bool = False
    why: str = ""

    @property
    def reply(self) -> Message:
        return self.conversation[self.at]

    @property
    def calls(self) -> list[tuple[str, Message]]:
        functions = (call["function"] for call in self.reply.get("tool_calls", ()))
        return [(each["name"], last_object(each["arguments"]) or {}) for each in functions]

    @property
    def commands(self) -> list[str]:
        """Codex wraps its commands in a script."""
        scripts = (str(given.get("input", "")) for _, given in self.calls)
        wrapped = [last_object(f'{{"cmd": {text}}}') or {} for script in scripts for text in WRAPPED.findall(script)]
        every = [given for _, given in self.calls] + wrapped
        return [str(given[key]) for given in every for key in ("command", "cmd") if key in given]

    @property
    def edits(self) -> list[str]:
        """The text of each change that it makes. A model without tools makes them in its reply."""
        if not self.calls:
            return [self.reply["content"]] if self.round else []
        tools = [given for name, given in self.calls if EDITING_TOOL.search(name) or "*** Begin Patch" in str(given)]
        written = [" ".join(str(value) for key, value in given.items() if not key.startswith("old")) for given in tools]
        return written + list(filter(WRITES.search, self.commands))

    @property
    def round(self) -> int:
        """The last round that it submitted, or 0."""
        return max((int(result.get("round", 0)) for result in self.results), default=0)


def turns_of(conversations: Sequence[list[Message]]) -> list[Turn]:
    turns: list[Turn] = []
    for messages in conversations:
        fresh = True
        for at, message in enumerate(messages):
            if message["role"] == "assistant":
                turns.append(Turn(messages, at, fresh=fresh))
                fresh = False
            elif message["role"] == "compaction":
                fresh = True
            elif not fresh:
                turns[-1].results.append(message)
    return turns
