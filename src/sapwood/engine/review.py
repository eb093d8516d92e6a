"""Show a change that the gate would keep to the reviewer, and then to the user if they have asked for that."""

import asyncio
import posixpath

from sapwood.agents.interfaces import Change
from sapwood.engine.agent_workspace import SandboxedWorkspace, evidence_of
from sapwood.engine.session import Session
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.threads import in_thread
from sapwood.models.errors import BudgetSpentError
from sapwood.search.tree import Node
from sapwood.store import events
from sapwood.store.documents import StoredReview

APPROVAL_POLL_SECONDS = 0.1


async def refusal_by_review(
    session: Session, node: Node, candidate: str, trunk_dev: float, reading: Reading
) -> str | None:
    """The reviewer's reason, if it refuses. It sees each git tree once."""
    attempt = session.state.attempts[node.id]
    git_tree = session.repository.git_tree_of(candidate)
    reviewer = session.team.reviewer
    if reviewer and not (attempt.review and attempt.review["tree"] == git_tree):
        change = await _change(session, node, candidate, trunk_dev, reading)
        timeout = session.task.coordinator.timeout
        async with session.pool.workspace(candidate) as workspace:
            files = SandboxedWorkspace(session, workspace, timeout, f"the reviewer of {node.id}")
            review = await reviewer.review(files, session.tree, change)
        if review:
            stored = StoredReview(approved=review.approved, reason=review.reason, tree=git_tree)
            session.journal.emit(events.Reviewed(node.id, stored))
    if attempt.review and not attempt.review["approved"]:
        return attempt.review["reason"]
    return None


async def _change(session: Session, node: Node, candidate: str, trunk_dev: float, reading: Reading) -> Change:
    state = session.state
    repository = session.repository
    settings = session.pool.settings
    nodes = [node]
    while state.attempts[nodes[0].id].stacked and nodes[0].parent in state.attempts:
        nodes.insert(0, session.tree[nodes[0].parent])
    diff = await in_thread(lambda: repository.diff(state.trunk, candidate))
    fork = await in_thread(lambda: repository.merge_base(state.trunk, candidate))
    assert reading.score is not None
    return Change(
        nodes=nodes,
        diff=settings.secrets.redact(diff),
        replaces_trunk=fork != state.trunk,
        trunk_dev=trunk_dev,
        dev=reading.score,
        dev_log=evidence_of(reading),
        evaluator=[posixpath.relpath(f"/{path}", f"/{settings.rules.folder}") for path in settings.rules.scoring],
        doubt=state.attempts[node.id].doubt,
    )


def merges_need_approval(session: Session) -> bool:
    return session.task.search.approve in ("merges", "both")


async def wait_for_approval(session: Session, node: Node, git_tree: str) -> None:
    steering = session.state.steering
    if not steering.allows_merge(node.id, git_tree):
        session.journal.emit(events.ApprovalAwaited(node.id, "merge"))
    while not steering.allows_merge(node.id, git_tree):
        if steering.stopping:
            raise BudgetSpentError("stopped")
        await asyncio.sleep(APPROVAL_POLL_SECONDS)
