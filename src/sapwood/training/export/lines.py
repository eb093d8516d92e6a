"""A weighed trajectory as lines of training data, in OpenAI chat form."""

from collections.abc import Iterator

from sapwood.models.conversation import Message, context_of, tool_definition
from sapwood.store.documents import Json
from sapwood.store.runs import StoredRun
from sapwood.training.export.selection import Selector, Trajectory
from sapwood.training.export.weights import EARLIER, TARGETS

# A stored message's other fields are Sapwood's own.
CHAT_FIELDS = ("role", "content", "tool_calls", "tool_call_id")


def lines_of(trajectory: Trajectory) -> Iterator[Json]:
    """One line for each context that a weighted turn was written in: a compaction starts a new one."""
    # A reply that a compaction spared is in two contexts. The first takes its reason from here, and so its weight.
    unused_reasons = {id(turn.reply): turn.why for turn in trajectory.turns}
    for conversation in trajectory.conversations:
        messages = _usable_part(conversation, trajectory.role)
        for context in _contexts(messages):
            reasons = {}
            for index, message in enumerate(context):
                if message["role"] == "assistant":
                    reasons[index] = unused_reasons.pop(id(message), EARLIER)
            if TARGETS.isdisjoint(reasons.values()):
                continue
            yield {
                "messages": [_exported(message, reasons.get(index)) for index, message in enumerate(context)],
                "tools": _tools(messages),
                "meta": {"weights": [{"message": index, "why": why} for index, why in reasons.items()]},
            }


def describe(run: StoredRun, selector: Selector, trajectory: Trajectory, part: int, parts: int) -> Json:
    """Where a line came from. It gives dev scores only."""
    task = selector.task
    node = trajectory.node
    if trajectory.role == "executor":
        model = task.executor.label or task.coordinator.label
        baseline = node.start_dev
        score = node.dev
        rounds = [each.dev for each in node.rounds]
    else:
        model = task.coordinator.label or task.executor.label
        baseline = run.state.tree.root.dev
        score = run.state.tree.trunk.dev
        rounds = []
    return {
        "id": f"{selector.environment}/{run.state.id}/{trajectory.name}/{part}",
        "environment": selector.environment,
        "run": run.state.id,
        "node": node.id,
        "role": trajectory.role,
        "model": model,
        "part": part,
        "parts": parts,
        "metric": task.metric,
        "direction": task.direction,
        "baseline": baseline,
        "score": score,
        "rounds": rounds,
    }


def _usable_part(conversation: list[Message], role: str) -> list[Message]:
    """Up to the first reply whose context was not recorded."""
    messages = []
    for message in conversation:
        if message.get("other_context"):
            break
        messages.append(message)
    # The executor's last calls are not run when it is past its allowance.
    if role == "executor" and messages and "tool_calls" in messages[-1]:
        messages.pop()
    return messages


def _contexts(messages: list[Message]) -> Iterator[list[Message]]:
    """What the model saw just before each compaction, and at the end."""
    for index, message in enumerate(messages):
        if message["role"] == "compaction":
            yield context_of(messages[:index])
    yield context_of(messages)


def _exported(message: Message, why: str | None) -> Message:
    exported = {key: message[key] for key in CHAT_FIELDS if key in message}
    if why is not None:
        exported["weight"] = 1 if why in TARGETS else 0
    return exported


def _tools(messages: list[Message]) -> list[Message]:
    """An older record has no definitions, and gives only the names of the tools that were called."""
    names: set[str] = set()
    for message in messages:
        if "tools" in message:
            definitions: list[Message] = message["tools"]
            return definitions
        names.update(call["function"]["name"] for call in message.get("tool_calls", ()))
    return [tool_definition(name, None, {"type": "object", "properties": {}}) for name in sorted(names)]
