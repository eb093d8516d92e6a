"""What the user has done to a run, and what it waits for them to do."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sapwood.store.documents import Approval
from sapwood.store.events import Steered


class TakenAct(NamedTuple):
    seconds: float
    event: Steered


@dataclass
class Steering:
    acts: list[TakenAct] = field(default_factory=list)
    paused: bool = False
    stopping: bool = False
    # All by node id. `first` go ahead of the policy's choice.
    first: list[str] = field(default_factory=list)
    vetoed: set[str] = field(default_factory=set)
    awaiting: dict[str, Approval] = field(default_factory=dict)
    approved_ideas: set[str] = field(default_factory=set)
    # The git tree that may merge. Records from version 0.1 name none.
    approved_merges: dict[str, str | None] = field(default_factory=dict)

    def allows_merge(self, node: str, git_tree: str) -> bool:
        return node in self.approved_merges and self.approved_merges[node] in (git_tree, None)

    def has_taken(self, request: str) -> bool:
        return any(act.event.request == request for act in self.acts)

    def stop_awaiting_ideas(self) -> None:
        self.awaiting = {node: kind for node, kind in self.awaiting.items() if kind == "merge"}
