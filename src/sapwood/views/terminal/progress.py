"""One line for each event that a person watching would care about. No held-out score is among them."""

from sapwood.search.tree import Node
from sapwood.store import events
from sapwood.store.documents import Json
from sapwood.store.state import RunState
from sapwood.text import count, list_some, number, one_line
from sapwood.views.research import cited
from sapwood.views.terminal.phrases import awaiting


def describe(state: RunState, event: events.Event | events.Notice) -> str | None:
    match event:
        case events.Notice():
            return event.message
        case events.SessionBegan():
            return _session(state)
        case events.BaselineScored():
            return f"Baseline: {state.task['metric']} {number(event.dev)} on dev"
        case events.CapabilitiesLearned() if event.capabilities.get("calls_tools") is False:
            return f"{event.model} cannot call tools, so it will rewrite whole files."
        case events.ApprovalAwaited():
            return awaiting(event.node, event.what)
        case events.Steered():
            words = (event.action, event.node, one_line(event.text, 100))
            return f"You: {' '.join(filter(None, words))}"
        case events.Researched():
            return _finding(event.finding)
        case events.FilesLent() if event.changed:
            return f"Ignored files have changed ({list_some(event.changed, 4)}), so the scores are measured afresh."
        case events.Rebranched():
            return f"A branch of yours is in the way, so the result goes to {event.branch}."
        case events.Dispatched():
            return _dispatch(state, state.tree[event.node])
        case events.Judged():
            return _judgement(state.tree[event.node])
        case events.Retried():
            return f"    {event.node} goes before the gate again, on new seeds."
        case events.Dropped():
            return f"    {event.node} is taken out again: the trunk scores as well without it."
        case events.FoundUnreliable():
            return f"    {event.node} fails more often than other code, so it is refused."
        case events.FailedByChance() if _is_first(state, event):
            return f"The {event.split} command failed, and worked when tried again. The result counts such failures."
    return None


def _is_first(state: RunState, event: events.FailedByChance) -> bool:
    """The state has taken the event in already."""
    return state.chance_failures.total() == event.failures


def _session(state: RunState) -> str:
    agents = []
    for role in (state.task["coordinator"], state.task["executor"]):
        name = one_line(role["model"] or role["agent"] or role["command"], 40)
        if name and name not in agents:
            agents.append(name)
    sandbox = "NO SANDBOX" if state.sandbox == "none" else f"sandbox {state.sandbox}"
    return f"Run {state.id}: agent {' and '.join(agents)}, policy {state.task['search']['policy']}, {sandbox}"


def _finding(finding: Json) -> str:
    shown = cited(finding)
    quotes = count(len(shown["evidence"]), "quotation")
    return f"{shown['title']}, with {quotes}. {shown['trust']} {one_line(shown['answer'], 150)}"


def _dispatch(state: RunState, node: Node) -> str:
    position = str(len(state.attempts))
    if state.ledger.limits.attempts:
        position += f"/{state.ledger.limits.attempts}"
    return f"[{position}] {node.id}: {one_line(node.hypothesis, 110)}"


def _judgement(node: Node) -> str:
    text = f"    {node.id} {node.status}"
    if node.dev is not None:
        text += f", dev {number(node.dev)}"
    text += f". {one_line(node.reason, 200)}"
    if node.left_out and node.rounds:
        text += f" Left out: {one_line(list_some(node.left_out, 3), 100)}."
    return text.rstrip()
