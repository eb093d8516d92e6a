"""The hypothesis tree: frontier, memory and audit trail. It holds dev scores only, never held-out ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

ROOT = "0"

Status = Literal["pending", "running", "done", "failed", "merged", "pruned"]


@dataclass(frozen=True, slots=True)
class Round:
    """One edit and its measurement. A failure has a reason and no score."""

    commit: str | None
    dev: float | None
    failure: str | None = None


@dataclass(slots=True, eq=False)
class Node:
    id: str
    parent: str | None
    hypothesis: str
    plan: dict[str, str] = field(default_factory=dict)
    prior: float = 0.5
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
    left_out: list[str] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return 0 if self.parent is None else self.id.count(".") + 1

    @property
    def approach(self) -> str:
        """The id of the root's child that this node descends from."""
        return self.id.partition(".")[0]

    @property
    def last_commit(self) -> str | None:
        """The commit handed in or, for an attempt without a score, the last one tried."""
        return self.commit or next((each.commit for each in reversed(self.rounds) if each.commit), None)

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
    # How many attempts the whole tree had finished with its last.
    latest: int = 0


class Tree:
    def __init__(self, goal: str, *, maximize: bool, baseline: float) -> None:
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
        return str(number) if parent is self.root else f"{parent.id}.{number}"

    def add(self, parent: Node, hypothesis: str, prior: float = 0.5) -> Node:
        node = Node(self.next_id(parent), parent.id, hypothesis, prior=prior)
        parent.children.append(node.id)
        self.nodes[node.id] = self.pending[node.id] = node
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
            self.finished.append(node)
            approach = self.approaches.setdefault(node.approach, Approach(node.approach))
            approach.finished.append(node)
            approach.merges += status == "merged"
            approach.latest = len(self.finished)
        if status == "merged":
            self.merged.append(node)
            self.trunk = node

    def prune(self, node: Node, reason: str) -> None:
        """Close a node and the untried ideas below it. Running and merged nodes keep their status."""
        for each in self.subtree(node):
            if each.status == "pending" or (each is node and each.status == "done" and each.parent):
                each.reason = reason if each is node else f"{node.id} was pruned"
                self.move(each, "pruned")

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
        return path[::-1]

    def subtree(self, node: Node) -> Iterator[Node]:
        """The node and its descendants, parents first, without recursion: a chain can be thousands deep."""
        stack = [node]
        while stack:
            each = stack.pop()
            yield each
            stack.extend(self.nodes[child] for child in reversed(each.children))
