"""Step into a run."""

import time
from pathlib import Path
from typing import Unpack, cast

from sapwood.api.common import Place, opened
from sapwood.errors import UsageError
from sapwood.search.tree import Node
from sapwood.store import inbox
from sapwood.store.documents import Act, Json
from sapwood.store.runs import is_live
from sapwood.store.state import RunState
from sapwood.task.overrides import BudgetOverrides
from sapwood.views.summary import find_node

# What each action must be given.
ACTIONS = {
    "add": "text",
    "guide": "text",
    "veto": "node",
    "prioritise": "node",
    "approve": "node",
    "retry": "node",
    "budget": "budget",
    "pause": None,
    "continue": None,
    "stop": None,
}
# The other actions can wait for a resume.
LIVE_ONLY_ACTIONS = ("budget", "pause", "continue", "stop")
MAX_TEXT = 20_000
WAIT_SECONDS = 3
POLL_SECONDS = 0.03


def steer(
    action: str,
    run: str | None = None,
    *,
    repo: Place = ".",
    node: str | None = None,
    text: str | None = None,
    kind: str | None = None,
    candidate: str | None = None,
    **budget: Unpack[BudgetOverrides],
) -> Json:
    """`taken` is false while the act waits: for a run that is not live, until it is resumed.

    An approval may name the `kind` and `candidate` that `awaiting` showed, and is refused if they are out of date.
    """
    _check_arguments(action, node, text)
    with opened(repo, run) as stored:
        act: Json = {
            "action": action,
            "node": find_node(stored, node).id if node else None,
            "text": _storable(text),
            "budget": _limits(stored.state, budget),
        }
        live = is_live(stored.folder)
        _check_act(stored.state, act, live)
        if action == "approve":
            act |= _what_is_approved(stored.state, act["node"], kind, candidate)
        elif kind or candidate:
            raise UsageError("Only an approval names a kind or a candidate.")
    if action == "budget":
        act["text"] = ", ".join(f"{name} {limit:g}" for name, limit in act["budget"].items())
    path = inbox.post(stored.folder, cast(Act, act))
    if live:
        _wait_until_taken(path)
    return {"run": stored.state.id, "action": action, "kind": act.get("kind"), "live": live, "taken": not path.exists()}


def _check_arguments(action: str, node: str | None, text: str | None) -> None:
    if action not in ACTIONS:
        raise UsageError(f"There is no action {action!r}. Use {', '.join(ACTIONS)}.")
    are_strings = isinstance(text, str | None) and isinstance(node, str | None)
    if not are_strings or len(text or "") > MAX_TEXT:
        raise UsageError(f"A node and a text must be strings, the text of at most {MAX_TEXT:,} characters.")


def _storable(text: str | None) -> str | None:
    """A command line may hold bytes that are not UTF-8."""
    stripped = (text or "").strip()
    return stripped.encode(errors="replace").decode() or None


def _limits(state: RunState, budget: BudgetOverrides) -> Json:
    given = {name: value for name, value in budget.items() if value is not None}
    if not given:
        return {}
    from sapwood.task.load import build_task

    limits = build_task({**state.task, "budget": given}, {}, "the budget").budget
    if limits.usd and state.ledger.total.unpriced_tokens:
        raise UsageError("This run's model has no known price, so a limit in dollars could not be kept. Use tokens.")
    return limits.model_dump(exclude_none=True)


def _check_act(state: RunState, act: Json, live: bool) -> None:
    action = act["action"]
    needed = ACTIONS[action]
    if needed and not act[needed]:
        what = "attempts, tokens, usd, time or evaluations" if needed == "budget" else f"a {needed}"
        raise UsageError(f"To {action}, give {what}.")
    if live and action == "add" and _executing_agent(state) == "tune":
        raise UsageError("The tune agent only searches constants, and can't carry out an idea. Resume with a model.")
    if act["budget"] and action != "budget":
        raise UsageError("A new budget is an act of its own: `sapwood steer budget --attempts N`.")
    if not live and action in LIVE_ONLY_ACTIONS:
        raise UsageError(f"Run {state.id} is not live. `sapwood resume` goes on, and takes a new budget.")
    if node := state.tree.nodes.get(act["node"]):
        _check_node(state, action, node)


def _executing_agent(state: RunState) -> str | None:
    """Where the task names no executor, the coordinator does that work too."""
    role = state.task["executor"]
    if not (role["model"] or role["command"] or role["agent"]):
        role = state.task["coordinator"]
    return role["agent"]


def _check_node(state: RunState, action: str, node: Node) -> None:
    if action == "veto" and node is state.tree.root:
        raise UsageError("The root can't be vetoed. `sapwood stop` ends the run.")
    if action == "add" and node.id in state.steering.vetoed:
        raise UsageError(f"Node {node.id} was vetoed. Add the idea under another, or under the root.")
    if action == "retry" and not state.can_retry(node):
        raise UsageError(f"Node {node.id} can't be measured again: {_why_not_retry(state, node)}.")
    if action == "approve" and node.id in state.steering.awaiting:
        return
    if action in ("prioritise", "approve") and node.status != "pending":
        raise UsageError(
            f"Node {node.id} is {node.status}, and not waiting. To go further there, add an idea under it."
        )


def _why_not_retry(state: RunState, node: Node) -> str:
    if node.id in state.steering.vetoed:
        return "you vetoed it"
    if node.parent is None:
        return "it is the baseline, which `sapwood eval` scores"
    if node.status in ("merged", "pending", "running"):
        return f"it is {node.status}"
    return "it left no code. Add the idea again, with `sapwood steer add`"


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
    git_tree = state.attempts[node].candidate_tree if waiting == "merge" else None
    if candidate and candidate != git_tree:
        raise UsageError(f"Nothing was approved: the change of {node} is no longer the one that you saw. Look again.")
    return {"kind": waiting, "candidate": git_tree}


def _wait_until_taken(path: Path) -> None:
    """The run removes an act's file once it has taken the act."""
    deadline = time.monotonic() + WAIT_SECONDS
    while path.exists() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
