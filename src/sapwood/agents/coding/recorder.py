"""A program's transcript, put together from its requests and the provider's answers."""

import json
from collections import Counter

from sapwood.agents.coding.wire import Answer
from sapwood.models.conversation import Conversation, Message, tool_definition
from sapwood.models.relay.messages import Json
from sapwood.models.usage import Account
from sapwood.task.secrets import Secrets


class Recorder:
    """Keeps one transcript, though each request repeats the conversation so far, its old tool results maybe cut."""

    def __init__(self, account: Account, secrets: Secrets, current_round: int) -> None:
        self._conversation = Conversation(account)
        self._secrets = secrets
        self._recorded_round = current_round
        # How many messages of each identity are in the transcript.
        self._recorded: Counter[str] = Counter()
        # The latest request's inputs, without its system text.
        self._previous_inputs: list[Message] = []
        self._tools: list[Message] = []
        # Whether the program has cut or branched its conversation, so that the record is no longer what it sends.
        self._diverged = False

    def record_request(self, inputs: list[Message], tools: list[Json], current_round: int) -> None:
        """Record those of a request's inputs that are new. The first input is the system text."""
        self._tools = [_definition(tool) for tool in tools if "name" in tool]
        after_system = inputs[1:]
        if after_system[: len(self._previous_inputs)] != self._previous_inputs:
            self._diverged = True
        self._previous_inputs = after_system

        tool_results = [message for message in inputs if message["role"] == "tool"]
        last_result = tool_results[-1] if tool_results else None
        seen: Counter[str] = Counter()
        for message in inputs:
            identity = _identity(message)
            seen[identity] += 1
            if seen[identity] <= self._recorded[identity]:
                continue
            # If a round has ended since the last request, the last tool result holds its score.
            if message is last_result and current_round > self._recorded_round:
                self._recorded_round = current_round
                message = message | {"round": current_round}
            self._conversation.say(**self._redacted(message))
        # The union of two counters keeps the higher of each count.
        self._recorded |= seen

    def record_answer(self, answer: Answer) -> None:
        message: Message = {"content": answer.text}
        if answer.calls:
            message["tool_calls"] = answer.calls
        if self._diverged:
            message["other_context"] = True
        if answer.cut_off:
            message["cut_off"] = True
        self._conversation.reply(tools=self._tools, **self._redacted(message))

    def _redacted(self, message: Message) -> Message:
        text = json.dumps(message, ensure_ascii=False)
        return dict(json.loads(self._secrets.redact(text)))


def _definition(tool: Json) -> Message:
    schema = tool.get("input_schema") or tool.get("parameters") or {}
    return tool_definition(tool["name"], tool.get("description"), schema)


def _identity(message: Message) -> str:
    """What a message is known by in later requests, where the system text or a tool's result may have changed."""
    if message["role"] == "system":
        return ""
    identity: str = message.get("tool_call_id") or message["content"]
    return identity
