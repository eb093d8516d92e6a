"""How far a running attempt has got, in words that hold no held-out score."""

from sapwood.search.tree import Node
from sapwood.store.state import RunState
from sapwood.text import count


def stage(state: RunState, node: Node) -> str:
    attempt = state.attempts[node.id]
    if node.id in state.steering.awaiting:
        return "waits for your approval"
    if not attempt.handed_in:
        return f"round {len(node.rounds) + 1}"
    # A retried attempt still has the evidence that refused it.
    if attempt.evidence and attempt.evidence["merge"]:
        return "in review"
    # Indexing would add an account, while the loop's thread may be reading them.
    spend = state.ledger.by_node.get(node.id)
    evaluations = spend.evaluations if spend else 0
    return f"at the gate, {count(evaluations, 'evaluation')} so far"
