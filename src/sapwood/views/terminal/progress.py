"""One line for each event that a person watching would care about. No held-out score is among them."""

from sapwood.store.record import Json
from sapwood.store.state import RunState
from sapwood.text import count, list_some, number, one_line
from sapwood.views.research import cited
from sapwood.views.terminal.text import awaiting


def describe(state: RunState, kind: str, data: Json) -> str | None:
    node = state.tree.nodes.get(data.get("node", ""))
    match kind:
        case "note":
            return str(data["message"])
        case "session":
            roles = (state.task[role] for role in ("coordinator", "executor"))
            agents = {one_line(role["model"] or role["agent"] or role["command"], 40): 0 for role in roles}
            sandbox = "NO SANDBOX" if state.sandbox == "none" else f"sandbox {state.sandbox}"
            policy = state.task["search"]["policy"]
            return f"Run {state.id}: agent {' and '.join(filter(None, agents))}, policy {policy}, {sandbox}"
        case "baseline":
            return f"Baseline: {state.task['metric']} {number(data['dev'])} on dev"
        case "learned" if data["capabilities"]["calls_tools"] is False:
            return f"{data['model']} cannot call tools, so it will rewrite whole files."
        case "awaiting":
            return awaiting(data["node"], data["what"])
        case "steered":
            return f"You: {' '.join(filter(None, (data['action'], data['node'], one_line(data['text'], 100))))}"
        case "researched":
            shown = cited(data)
            quotes = count(len(shown["evidence"]), "quotation")
            return f"{shown['title']}, with {quotes}. {shown['trust']} {one_line(shown['answer'], 150)}"
        case "lent" if data["changed"]:
            return f"Ignored files have changed ({list_some(data['changed'], 4)}), so the scores are measured afresh."
        case "rebranched":
            return f"A branch of yours is in the way, so the result goes to {data['branch']}."
        case "dispatched" if node:
            limit = state.ledger.limits.attempts
            nth = f"{len(state.attempts)}/{limit}" if limit else len(state.attempts)
            return f"[{nth}] {node.id}: {one_line(node.hypothesis, 110)}"
        case "judged" if node:
            score = "" if node.dev is None else f", dev {number(node.dev)}"
            left_out = (
                f" Left out: {one_line(list_some(node.left_out, 3), 100)}." if node.left_out and node.rounds else ""
            )
            return f"    {node.id} {node.status}{score}. {one_line(node.reason, 200)}{left_out}".rstrip()
    return None
