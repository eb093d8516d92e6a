"""Step into a run."""

import time
from typing import Any

from sapwood.api.common import Place, opened
from sapwood.errors import UsageError
from sapwood.store import inbox
from sapwood.store.record import Json
from sapwood.store.runs import StoredRun, is_live
from sapwood.store.state import RunState
from sapwood.views.summary import find_node

# What each action must be given.
ACTIONS = {
    "add": "text",
    "guide": "text",
    "veto": "node",
    "prioritise": "node",
    "approve": "node",
    "budget": "budget",
    "pause": None,
    "continue": None,
    "stop": None,
}

MAX_TEXT = 20_000

WAIT_SECONDS = 3


def steer(
    action: str,
    run: str | None = None,
    *,
    repo: Place = ".",
    node: str | None = None,
    text: str | None = None,
    kind: str | None = None,
    candidate: str | None = None,
    **budget: Any,
) -> Json:
    """`taken` is false while the act waits: for a run that is not live, until it is resumed.

    An approval may name the `kind` and `candidate` that `awaiting` showed, and is refused if they are out of date.
    """
    if action not in ACTIONS:
        raise UsageError(f"There is no action {action!r}. Use {', '.join(ACTIONS)}.")
    if not isinstance(text, str | None) or not isinstance(node, str | None) or len(text or "") > MAX_TEXT:
        raise UsageError(f"A node and a text must be strings, the text of at most {MAX_TEXT:,} characters.")
    with opened(repo, run) as stored:
        act: Json = {
            "action": action,
            "node": find_node(stored, node).id if node else None,
            "text": (text or "").strip().encode(errors="replace").decode() or None,
            "budget": _limits(stored, budget),
        }
        live = is_live(stored.folder)
        _check(stored, act, live)
        if action == "approve":
            act |= _what_is_approved(stored.state, act["node"], kind, candidate)
        elif kind or candidate:
            raise UsageError("Only an approval names a kind or a candidate.")
    if action == "budget":
        act["text"] = ", ".join(f"{name} {limit:g}" for name, limit in act["budget"].items())
    path, deadline = inbox.post(stored.folder, act), time.monotonic() + WAIT_SECONDS
    while live and path.exists() and time.monotonic() < deadline:
        time.sleep(0.03)
    return {"run": stored.state.id, "action": action, "kind": act.get("kind"), "live": live, "taken": not path.exists()}


def _what_is_approved(state: RunState, node: str, kind: str | None, candidate: str | None) -> Json:
    """The act carries this, so that it can't approve anything else by the time that the run takes it."""
    if kind not in (None, "idea", "merge"):
        raise UsageError(f"An approval is of an idea or a merge, not {kind!r}.")
    waiting = state.steering.awaiting.get(node, "idea")
    if kind and kind != waiting:
        raise UsageError(
            f"Nothing was approved: it is the {waiting} of {node} that waits, not its {kind}. "
            f"Look at `sapwood show {node}`, then `sapwood steer approve {node} {waiting}`."
        )
    tree = state.attempts[node].candidate_tree if waiting == "merge" else None
    if candidate and candidate != tree:
        raise UsageError(f"Nothing was approved: the change of {node} is no longer the one that you saw. Look again.")
    return {"kind": waiting, "candidate": tree}


def _limits(stored: StoredRun, budget: Json) -> Json:
    given = {name: value for name, value in budget.items() if value is not None}
    if not given:
        return {}
    from sapwood.task.load import build_task

    limits = build_task({**stored.state.task, "budget": given}, {}, "the budget").budget
    if limits.usd and stored.state.ledger.total.unpriced_tokens:
        raise UsageError("This run's model has no known price, so a limit in dollars could not be kept. Use tokens.")
    return limits.model_dump(exclude_none=True)


def _check(stored: StoredRun, act: Json, live: bool) -> None:
    action, state = act["action"], stored.state
    if (needed := ACTIONS[action]) and not act[needed]:
        what = "attempts, tokens, usd or time" if needed == "budget" else f"a {needed}"
        raise UsageError(f"To {action}, give {what}.")
    executor, coordinator = (state.task[role] for role in ("executor", "coordinator"))
    alone = not (executor["model"] or executor["command"] or executor["agent"])
    if live and action == "add" and (coordinator if alone else executor)["agent"] == "tune":
        raise UsageError("The tune agent only searches constants, and can't carry out an idea. Resume with a model.")
    if act["budget"] and action != "budget":
        raise UsageError("A new budget is an act of its own: `sapwood steer budget --attempts N`.")
    if not live and (action == "budget" or not needed):
        raise UsageError(f"Run {state.id} is not live. `sapwood resume` goes on, and takes a new budget.")
    node = state.tree.nodes.get(act["node"])
    if node and action == "veto" and node is state.tree.root:
        raise UsageError("The root can't be vetoed. `sapwood stop` ends the run.")
    if node and action == "add" and node.id in state.steering.vetoed:
        raise UsageError(f"Node {node.id} was vetoed. Add the idea under another, or under the root.")
    waits = node and (node.status == "pending" or (action == "approve" and node.id in state.steering.awaiting))
    if node and action in ("prioritise", "approve") and not waits:
        raise UsageError(
            f"Node {node.id} is {node.status}, and not waiting. To go further there, add an idea under it."
        )
