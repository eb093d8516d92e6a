"""Carry out what the user has asked of a live run, and record each act."""

import logging

from sapwood.engine.second_thoughts import retry
from sapwood.engine.session import Session
from sapwood.search.tree import ROOT
from sapwood.store import events, inbox
from sapwood.store.documents import Act

logger = logging.getLogger(__name__)

USER_PRIOR = 0.9


def take_requests(session: Session) -> bool:
    """Whether there were any."""
    record = session.journal.record
    requests = inbox.waiting(record.folder)
    for path, act in requests:
        # A kill between the commit and the unlink leaves a request that is already done.
        if not session.state.steering.has_taken(path.stem):
            _take(session, path.stem, act)
            record.commit()
        path.unlink()
    return bool(requests)


def _take(session: Session, request: str, act: Act) -> None:
    logger.debug("the user asks: %s", act["action"])
    if act["action"] == "add":
        act["node"] = _add_idea(session, act["node"] or ROOT, act["text"] or "")
    session.journal.emit(events.Steered(request=request, **act))
    if act["action"] == "veto" and act["node"]:
        _prune_vetoed(session, act["node"], act["text"] or "")
    if act["action"] == "retry" and act["node"] and session.state.can_retry(session.tree[act["node"]]):
        retry(session, session.tree[act["node"]])


def _add_idea(session: Session, parent_id: str, hypothesis: str) -> str:
    """Returns the new node's id."""
    parent = session.tree[parent_id]
    node_id = session.tree.next_id(parent)
    session.journal.emit(events.Proposed(parent.id, hypothesis, USER_PRIOR, plan={}, rationale="The user's own idea."))
    return node_id


def _prune_vetoed(session: Session, vetoed_id: str, why: str) -> None:
    tree = session.tree
    reason = f"The user vetoed it. {why}".strip()
    for node in list(tree.subtree(tree[vetoed_id])):
        if node.status in ("pending", "done") or node.id == vetoed_id:
            session.journal.emit(events.Pruned(node=node.id, reason=reason))
