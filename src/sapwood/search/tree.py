"""The hypothesis tree: frontier, memory and audit trail. It holds dev scores only, never held-out ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

ROOT = "0"
DEFAULT_PRIOR = 0.5

Status = Literal["pending", "running", "done", "failed", "merged", "pruned"]


@dataclass(frozen=True, slots=True)
class Round:
    """One edit and its measurement. A failure has a reason and no score."""

    commit: str | None
    dev: float | None
    failure: str | None = None


@dataclass(slots=True, eq=False)
class Node:
    """A hypothesis, and the attempt that tested it once there is one."""

    # Its path from the root: "2.1" is the first child of the root's second child.
    id: str
    parent: str | None
    hypothesis: str
    plan: dict[str, str] = field(default_factory=dict)
    # How promising the coordinator thinks it is, from 0 to 1.
    prior: float = DEFAULT_PRIOR
    rationale: str = ""
    status: Status = "pending"
    children: list[str] = field(default_factory=list)
    # The coordinator has said that it has no more children to offer.
    exhausted: bool = False
    # The commit that the attempt started from, and its dev score on the attempt's seed.
    start: str | None = None
    start_dev: float | None = None
    rounds: list[Round] = field(default_factory=list)
    commit: str | None = None
    dev: float | None = None
    # The attempt's cost, as a share of the budget's scarcest resource.
    cost: float = 0.0
    summary: str = ""
    insight: str | None = None
    # What this attempt itself taught. Revising `insight` never overwrites it.
    lesson: str | None = None
    reason: str | None = None
    # New files that the attempt made, and that are not in its commit.
    left_out: list[str] = field(default_factory=list)

    @property
    def depth(self) -> int:
        if self.parent is None:
            return 0
        return self.id.count(".") + 1

    @property
    def approach(self) -> str:
        """The id of the root's child that this node descends from."""
        return self.id.partition(".")[0]

    @property
    def last_commit(self) -> str | None:
        """The commit handed in or, for an attempt without a score, the last one tried."""
        if self.commit:
            return self.commit
        for round_ in reversed(self.rounds):
            if round_.commit:
                return round_.commit
        return None

    def public(self) -> dict[str, str | float | None]:
        """The node as scripts and command agents get it."""
        fields = ("id", "parent", "hypothesis", "status", "dev", "commit", "insight", "reason")
        return {name: getattr(self, name) for name in fields}


@dataclass(slots=True)
class Approach:
    """A child of the root, and the finished attempts at or below it."""

    id: str
    finished: list[Node] = field(default_factory=list)
    merges: int = 0
    # How many attempts the whole tree had finished when this approach last finished one.
    latest: int = 0


class Tree:
    def __init__(self, goal: str, *, maximize: bool, baseline: float) -> None:
        # A score times this is higher when it is better.
        self.sign = 1.0 if maximize else -1.0
        self.root = Node(ROOT, None, goal, prior=1.0, status="done", dev=baseline)
        self.nodes = {ROOT: self.root}
        # By id, in order of arrival, so that nobody scans a large tree for its frontier.
        self.pending: dict[str, Node] = {}
        self.running: dict[str, Node] = {}
        self.finished: list[Node] = []
        self.merged: list[Node] = []
        self.approaches: dict[str, Approach] = {}
        # The node whose commit is the best admitted one.
        self.trunk = self.root
        # What the user has told the agents during the run.
        self.guidance: list[str] = []
        # What the researcher found in the task's sources.
        self.prior_work: list[dict[str, Any]] = []

    def __getitem__(self, node_id: str) -> Node:
        return self.nodes[node_id]

    def next_id(self, parent: Node) -> str:
        number = len(parent.children) + 1
        if parent is self.root:
            return str(number)
        return f"{parent.id}.{number}"

    def add(self, parent: Node, hypothesis: str, prior: float = DEFAULT_PRIOR) -> Node:
        node = Node(self.next_id(parent), parent.id, hypothesis, prior=prior)
        parent.children.append(node.id)
        self.nodes[node.id] = node
        self.pending[node.id] = node
        return node

    def move(self, node: Node, status: Status) -> None:
        """Change a node's status. Nothing else may, since the indexes above follow it."""
        self.pending.pop(node.id, None)
        was_running = self.running.pop(node.id, None) is not None
        node.status = status
        if status == "pending":
            self.pending[node.id] = node
        elif status == "running":
            self.running[node.id] = node
        elif was_running:
            self._add_finished(node)
        if status == "merged":
            self.merged.append(node)
            self.trunk = node

    def _add_finished(self, node: Node) -> None:
        self.finished.append(node)
        approach = self.approaches.setdefault(node.approach, Approach(node.approach))
        approach.finished.append(node)
        approach.latest = len(self.finished)
        if node.status == "merged":
            approach.merges += 1

    def reopen(self, node: Node) -> None:
        """Take an attempt that has ended, and did not merge, back among the running."""
        self.finished.remove(node)
        self.approaches[node.approach].finished.remove(node)
        node.reason = None
        self.move(node, "running")

    def unmerge(self, node: Node, reason: str) -> None:
        """A merged node's change has been taken out of the trunk again."""
        self.merged.remove(node)
        self.approaches[node.approach].merges -= 1
        self.trunk = self.merged[-1] if self.merged else self.root
        node.status = "pruned"
        node.reason = reason

    def prune(self, node: Node, reason: str) -> None:
        """Close a node and the untried ideas below it. Running and merged nodes keep their status."""
        is_unmerged_attempt = node.status == "done" and node.parent is not None
        if node.status == "pending" or is_unmerged_attempt:
            node.reason = reason
            self.move(node, "pruned")
        for descendant in self.subtree(node):
            if descendant.status == "pending":
                descendant.reason = f"{node.id} was pruned"
                self.move(descendant, "pruned")

    def gain(self, node: Node) -> float | None:
        """How much the attempt improved on the code that it started from. Positive is better."""
        if node.dev is None or node.start_dev is None:
            return None
        return self.sign * (node.dev - node.start_dev)

    def children(self, node: Node) -> list[Node]:
        return [self.nodes[child] for child in node.children]

    def path(self, node: Node) -> list[Node]:
        """From the root down to the node."""
        path = [node]
        while (parent := path[-1].parent) is not None:
            path.append(self.nodes[parent])
        path.reverse()
        return path

    def subtree(self, node: Node) -> Iterator[Node]:
        """The node and its descendants, parents first, without recursion: a chain can be thousands deep."""
        stack = [node]
        while stack:
            current = stack.pop()
            yield current
            stack.extend(self.nodes[child] for child in reversed(current.children))
