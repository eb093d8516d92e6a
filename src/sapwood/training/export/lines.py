"""A trajectory as lines of training data."""

from collections.abc import Iterator

from sapwood.models.conversation import Message, context_of, offered
from sapwood.store.record import Json
from sapwood.store.runs import StoredRun
from sapwood.training.export.selection import Selector, Trajectory
from sapwood.training.export.weights import EARLIER, TARGETS


def _meta(run: StoredRun, selector: Selector, found: Trajectory, part: int, parts: int) -> Json:
    """Dev scores only."""
    task, tree, node = selector.task, run.state.tree, found.node
    executor = found.role == "executor"
    labels = (task.executor.label, task.coordinator.label)[:: 1 if executor else -1]
    return {
        "id": f"{selector.environment}/{run.state.id}/{found.name}/{part}",
        "environment": selector.environment,
        "run": run.state.id,
        "node": node.id,
        "role": found.role,
        "model": labels[0] or labels[1],
        "part": part,
        "parts": parts,
        "metric": task.metric,
        "direction": task.direction,
        "baseline": node.start_dev if executor else tree.root.dev,
        "score": node.dev if executor else tree.trunk.dev,
        "rounds": [each.dev for each in node.rounds if executor],
    }


def _lines(found: Trajectory) -> Iterator[Json]:
    """One line for each context that a weighted turn was written in: a compaction starts a new one."""
    reasons = {id(turn.reply): turn.why for turn in found.turns}
    for said in found.conversations:
        said = said[: next((at for at, each in enumerate(said) if each.get("other_context")), len(said))]
        # The executor's last calls are not run when it is past its allowance.
        said = said[:-1] if found.role == "executor" and said and "tool_calls" in said[-1] else said
        for end in [*(at for at, each in enumerate(said) if each["role"] == "compaction"), len(said)]:
            context = context_of(said[:end])
            replies = (at for at, each in enumerate(context) if each["role"] == "assistant")
            why = {at: reasons.pop(id(context[at]), EARLIER) for at in replies}
            if not TARGETS.isdisjoint(why.values()):
                weights = [{"message": at, "why": why[at]} for at in why]
                messages = [_public(each, why.get(at)) for at, each in enumerate(context)]
                yield {"messages": messages, "tools": _tools(said), "meta": {"weights": weights}}


def _public(message: Message, why: str | None) -> Message:
    shown: Message = {key: message[key] for key in ("role", "content", "tool_calls", "tool_call_id") if key in message}
    return shown if why is None else shown | {"weight": int(why in TARGETS)}


def _tools(said: list[Message]) -> list[Message]:
    """An older record has no definitions, and gives only the names of the tools that were called."""
    names = sorted({call["function"]["name"] for each in said for call in each.get("tool_calls", ())})
    bare = [offered(name, None, {"type": "object", "properties": {}}) for name in names]
    return next((each["tools"] for each in said if "tools" in each), bare)
