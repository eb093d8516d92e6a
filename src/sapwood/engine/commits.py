"""What a run does in git: its attempts' commits, their grafts onto the trunk, and its branch."""

import logging

from sapwood.engine.session import Session
from sapwood.execution.git import Repository
from sapwood.execution.threads import in_thread
from sapwood.search.tree import Node
from sapwood.store import events
from sapwood.store.run_kind import RunKind
from sapwood.store.state import RunState
from sapwood.text import one_line

logger = logging.getLogger(__name__)

# Of the hypothesis, in a commit's message.
SUBJECT_CHARACTERS = 72
BODY_CHARACTERS = 2000


async def commit_for_node(session: Session, git_tree: str, parent: str, node: Node) -> str:
    subject = one_line(node.hypothesis, SUBJECT_CHARACTERS)
    body = one_line(node.hypothesis, BODY_CHARACTERS)
    message = f"{subject}\n\n{body}\n\nSapwood-Node: {node.id}"
    return await in_thread(lambda: session.repository.commit(git_tree, parent, message, keep_under=session.state.id))


async def graft_on_trunk(session: Session, node: Node) -> str | None:
    """The trunk with this node's change grafted onto it, or None on a conflict."""
    assert node.last_commit
    repository = session.repository
    trunk = session.state.trunk
    change = node.last_commit
    if node.start == trunk:
        return change
    fork = await in_thread(lambda: repository.merge_base(trunk, change))
    if fork == trunk:
        return change
    git_tree = await in_thread(lambda: repository.graft(fork, change, trunk))
    if not git_tree:
        logger.debug("node %s conflicts with the trunk %s", node.id, trunk)
        return None
    if git_tree == repository.git_tree_of(trunk):
        return trunk
    return await commit_for_node(session, git_tree, trunk, node)


async def move_branch(session: Session) -> None:
    """Point the run's branch at the trunk. If that branch is the user's now, the run takes another."""
    state = session.state
    repository = session.repository
    session.journal.record.commit()
    if state.kind is RunKind.BATCH:
        await in_thread(lambda: repository.set_ref(f"refs/{state.branch}", state.trunk))
        return

    # Git can't have both a branch `sapwood` and one under `sapwood/`.
    nothing_merged = state.trunk == state.baseline
    if nothing_merged and "/" in state.branch and repository.resolve("refs/heads/sapwood"):
        session.journal.emit(events.Rebranched(branch=state.branch.replace("/", "-")))

    while not await in_thread(lambda: _try_to_move_branch(repository, state)):
        session.journal.emit(events.Rebranched(branch=f"{state.branch}-next"))


def _try_to_move_branch(repository: Repository, state: RunState) -> bool:
    """A branch that the user has checked out or added to is theirs, and stays where it is."""
    branch = state.branch
    trunk = state.trunk
    tip = repository.resolve(f"refs/heads/{branch}")
    must_move = tip not in (None, trunk)
    if must_move and (tip not in state.trunks or repository.is_checked_out(branch)):
        return False
    repository.set_ref(f"refs/heads/{branch}", trunk)
    return True
