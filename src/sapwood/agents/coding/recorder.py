"""A program's transcript."""

import json
from collections import Counter

from sapwood.agents.coding.wire import Answer
from sapwood.models.conversation import Conversation, Message, offered
from sapwood.models.relay.messages import (
    Json,
)
from sapwood.models.usage import Account
from sapwood.task.secrets import Secrets


class Recorder:
    """Keeps one transcript, though each request repeats the conversation so far, its old tool results maybe cut."""

    def __init__(self, account: Account, secrets: Secrets, rounds: int) -> None:
        self._conversation, self._secrets, self._rounds = Conversation(account), secrets, rounds
        self._recorded: Counter[str] = Counter()
        self._told: list[Message] = []
        self._tools: list[Message] = []
        # Whether the program has cut or branched its conversation, so that the record is no longer what it sends.
        self._strayed = False

    def told(self, told: list[Message], tools: list[Json], rounds: int) -> None:
        self._tools = [
            offered(tool["name"], tool.get("description"), tool.get("input_schema") or tool.get("parameters") or {})
            for tool in tools
            if "name" in tool
        ]
        self._strayed |= told[1 : len(self._told) + 1] != self._told
        self._told = told[1:]
        last_result = next((message for message in reversed(told) if message["role"] == "tool"), None)
        seen: Counter[str] = Counter()
        for message in told:
            key = "" if message["role"] == "system" else message.get("tool_call_id") or message["content"]
            seen[key] += 1
            if seen[key] > self._recorded[key]:
                if message is last_result and rounds > self._rounds:
                    self._rounds, message = rounds, message | {"round": rounds}
                self._conversation.say(**self._redacted(message))
        self._recorded |= seen

    def answered(self, answer: Answer) -> None:
        fields = {"tool_calls": answer.calls, "other_context": self._strayed, "cut_off": answer.cut_off}
        said = {"content": answer.text} | {name: value for name, value in fields.items() if value}
        self._conversation.reply(tools=self._tools, **self._redacted(said))

    def _redacted(self, message: Message) -> Message:
        return dict(json.loads(self._secrets.redact(json.dumps(message, ensure_ascii=False))))
