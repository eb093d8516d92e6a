"""Carry out what the user has asked of a live run, and record each act."""

from sapwood.engine.session import Session
from sapwood.search.tree import ROOT
from sapwood.store import events, inbox

USER_PRIOR = 0.9


def take_requests(session: Session) -> bool:
    """Whether there were any."""
    journal, tree = session.journal, session.tree
    requests = inbox.waiting(journal.record.folder)
    for path, act in requests:
        # A kill between the commit and the unlink leaves a request that is already done.
        if not session.state.steering.has_taken(path.stem):
            if act["action"] == "add":
                parent = tree[act["node"] or ROOT]
                act["node"] = tree.next_id(parent)
                journal.emit(events.Proposed(parent.id, act["text"] or "", USER_PRIOR, {}, "The user's own idea."))
            journal.emit(events.Steered(request=path.stem, **act))
            if act["action"] == "veto" and act["node"]:
                for node in list(tree.subtree(tree[act["node"]])):
                    if node.status in ("pending", "done") or node.id == act["node"]:
                        journal.emit(
                            events.Pruned(node=node.id, reason=f"The user vetoed it. {act['text'] or ''}".strip())
                        )
            journal.record.commit()
        path.unlink()
    return bool(requests)
