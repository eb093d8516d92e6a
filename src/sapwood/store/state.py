"""A run as a fold over its events. The loop, a resume and every view share this one reading of them."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sapwood.models.capabilities import Capabilities
from sapwood.search.budget import Ledger, Limits
from sapwood.search.policy import Start
from sapwood.search.tree import Node, Round, Tree
from sapwood.store.record import Json, Record

# The ids of a comparison's runs begin so. Such a run is never the latest, and has a ref but no branch.
COMPARED = "compare-"


@dataclass(slots=True)
class Attempt:
    """What the harness knows of an attempt beyond its node. None of it is shown to agents."""

    seed: int
    base: Start
    # Whether it started from its parent's unmerged change.
    stacked: bool = False
    # The trunk that its change is to be laid against, and the commit and git tree that would take its place.
    against: str | None = None
    candidate: str | None = None
    candidate_tree: str | None = None
    # The executor's last commit and words, kept while that commit is scored.
    report: Json | None = None
    handed_in: bool = False
    # The gate's and the review's findings.
    evidence: Json | None = None
    review: Json | None = None
    # What code has found of its claimed gain: why it can't confirm it, or that it is false.
    doubt: str | None = None
    saving_refused: bool = False
    started_at: float = 0.0
    judged_at: float | None = None


@dataclass
class Steering:
    """What the user has done to the run, and what it waits for them to do."""

    acts: list[Json] = field(default_factory=list)
    paused: bool = False
    stopping: bool = False
    # Node ids. Each waits for approval of its "idea" or its "merge".
    first: list[str] = field(default_factory=list)
    vetoed: set[str] = field(default_factory=set)
    awaiting: dict[str, str] = field(default_factory=dict)
    approved_ideas: set[str] = field(default_factory=set)
    # By node, the git tree that may merge. Records from version 0.1 name none.
    approved_merges: dict[str, str | None] = field(default_factory=dict)

    def allows_merge(self, node: str, tree: str) -> bool:
        return node in self.approved_merges and self.approved_merges[node] in (tree, None)


@dataclass
class RunState:
    id: str
    created: str
    task: Json
    folder: str
    task_file: str | None
    baseline: str
    baseline_tree: str
    tree: Tree
    ledger: Ledger
    trunk: str
    trunk_git_tree: str
    branch: str
    state: str = "running"
    stop_reason: str | None = None
    error: str | None = None
    sandbox: str | None = None
    sealed: bool = True
    attempts: dict[str, Attempt] = field(default_factory=dict)
    since_merge: int = 0
    # Trees that have been before the gate, with the node that brought each.
    judged: dict[str, str] = field(default_factory=dict)
    unreflected: dict[str, Node] = field(default_factory=dict)
    # What the agents have found out about their models, such as that one can't call tools.
    capabilities: dict[str, Capabilities] = field(default_factory=dict)
    # The researcher's findings, oldest first.
    research: list[Json] = field(default_factory=list)
    result: Json | None = None
    # A digest of each ignored path as it was last lent, those that have changed, and what must be measured again.
    lent: dict[str, str] | None = None
    changed_data: list[str] = field(default_factory=list)
    scores_outdated: bool = False
    result_outdated: bool = False
    steering: Steering = field(default_factory=Steering)
    now: float = 0.0

    @property
    def merged(self) -> list[Node]:
        return self.tree.merged

    def change_of(self, node: Node) -> tuple[str, str] | None:
        """The two commits whose difference this node would bring to the trunk, an unmerged parent's work included."""
        attempt = self.attempts.get(node.id)
        if attempt is None or attempt.against is None:
            return None
        commit = attempt.candidate or node.last_commit
        return (attempt.against, commit) if commit else None

    def apply(self, seconds: float, kind: str, data: Json) -> None:
        self.now = seconds
        getattr(self, f"_on_{kind}")(**data)

    def set_aside_running(self) -> None:
        """For showing a run that is not live: its unfinished attempts wait for a resume."""
        for node in list(self.tree.running.values()):
            self.tree.move(node, "pending")

    def _on_session(self, task: Json, sandbox: str, began: str = "") -> None:
        self.state, self.stop_reason, self.error = "running", None, None
        self.steering.paused = self.steering.stopping = False
        self.steering.awaiting = {node: what for node, what in self.steering.awaiting.items() if what == "merge"}
        self.task, self.sandbox, self.sealed = task, sandbox, self.sealed and sandbox != "none"
        self.ledger.limits = Limits(**task["budget"]).or_default()

    def _on_baseline(self, dev: float) -> None:
        self.tree.root.dev = dev
        self.scores_outdated = False

    def _on_lent(self, digests: dict[str, str], changed: list[str]) -> None:
        self.lent = digests
        if changed:
            self.changed_data = sorted({*self.changed_data, *changed})
            self.scores_outdated = self.result_outdated = True

    def _on_rescored(self, node: str, rounds: list[Json], **scores: Any) -> None:
        self._update(node, rounds=[Round(**each) for each in rounds], **scores)

    def _on_doubted(self, node: str, doubt: str | None, refused: bool) -> None:
        self.attempts[node].doubt = doubt
        self.attempts[node].saving_refused = refused

    def _on_proposed(self, parent: str, hypothesis: str, prior: float, plan: dict[str, str], rationale: str) -> None:
        node = self.tree.add(self.tree[parent], hypothesis, prior)
        node.plan, node.rationale = plan, rationale

    def _on_exhausted(self, node: str) -> None:
        self.tree[node].exhausted = True

    def _on_dispatched(self, node: str, seed: int, base: Start) -> None:
        self.tree.move(self.tree[node], "running")
        self.attempts[node] = Attempt(seed, base, started_at=self.now)

    def _on_started(self, node: str, start: str, start_dev: float, stacked: bool, trunk: str | None = None) -> None:
        self._update(node, start=start, start_dev=start_dev)
        self.attempts[node].stacked = stacked
        self.attempts[node].against = (trunk or self.trunk) if stacked else start

    def _on_challenged(self, node: str, commit: str, tree: str) -> None:
        attempt = self.attempts[node]
        attempt.against = self.trunk
        attempt.candidate = commit
        attempt.candidate_tree = tree

    def _on_round(
        self, node: str, commit: str | None, dev: float | None, failure: str | None, left_out: list[str]
    ) -> None:
        self.tree[node].rounds.append(Round(commit, dev, failure))
        self.tree[node].left_out = sorted({*self.tree[node].left_out, *left_out})

    def _on_reported(self, node: str, **report: Any) -> None:
        self.attempts[node].report = report

    def _on_handed_in(self, node: str, insight: str, **fields: Any) -> None:
        self._update(node, insight=insight or None, lesson=insight or None, **fields)
        self.attempts[node].handed_in = True

    def _on_gated(self, node: str, evidence: Json) -> None:
        self.attempts[node].evidence = evidence

    def _on_reviewed(self, node: str, review: Json) -> None:
        self.attempts[node].review = review

    def _on_judged(self, node: str, status: Any, candidate_tree: str | None = None, **fields: Any) -> None:
        judged = self._update(node, **fields)
        self.tree.move(judged, status)
        self.steering.awaiting.pop(node, None)
        self.attempts[node].judged_at = self.now
        self.unreflected[node] = judged
        self.since_merge += 1
        if candidate_tree:
            self.judged[candidate_tree] = node
        if status == "merged":
            assert judged.commit and candidate_tree
            self._on_challenged(node, judged.commit, candidate_tree)
            self.trunk, self.trunk_git_tree = judged.commit, candidate_tree
            self.result, self.since_merge = None, 0
            # A new trunk is new ground for ideas.
            for each in self.tree.path(judged):
                each.exhausted = each.id in self.steering.vetoed

    def _on_reflected(self, nodes: list[str], insights: dict[str, str]) -> None:
        for node_id, insight in insights.items():
            node = self.tree[node_id]
            node.insight = insight
            if node_id in nodes and insight != node.lesson:
                node.lesson = f"{node.lesson} {insight}" if node.lesson else insight
        for node_id in nodes:
            self.unreflected.pop(node_id, None)

    def _on_pruned(self, node: str, reason: str) -> None:
        verdict = self.tree[node].reason
        self.tree.prune(self.tree[node], f"{verdict} Pruned: {reason}" if verdict else reason)
        for each in self.tree.subtree(self.tree[node]):
            each.exhausted = True
            if each.status == "pruned":
                self.steering.awaiting.pop(each.id, None)

    def _on_awaiting(self, node: str, what: str) -> None:
        self.steering.awaiting[node] = what

    def _on_steered(
        self,
        request: str,
        action: str,
        node: str | None,
        text: str | None,
        budget: Json,
        kind: str | None = None,
        candidate: str | None = None,
    ) -> None:
        steering = self.steering
        steering.acts.append({"request": request, "seconds": self.now, "action": action, "node": node, "text": text})
        if action == "approve" and node and (kind or steering.awaiting.get(node)) == "merge":
            self._approve_merge(node, candidate)
        elif action in ("add", "prioritise", "approve") and node:
            self._approve_idea(node)
        elif action == "veto" and node:
            steering.vetoed.update(each.id for each in self.tree.subtree(self.tree[node]))
        elif action == "guide" and text:
            self.tree.guidance.append(text)
        elif action == "budget":
            self.ledger.limits = replace(self.ledger.limits, **budget)
            self.task["budget"] = asdict(self.ledger.limits)
        elif action in ("pause", "continue", "stop"):
            steering.paused, steering.stopping = action == "pause", steering.stopping or action == "stop"

    def _approve_merge(self, node: str, candidate: str | None) -> None:
        if candidate in (self.attempts[node].candidate_tree, None):
            self.steering.approved_merges[node] = candidate
            self.steering.awaiting.pop(node, None)

    def _approve_idea(self, node: str) -> None:
        steering = self.steering
        steering.approved_ideas.add(node)
        if node in self.tree.pending:
            steering.first.append(node)
            steering.awaiting = {each: kind for each, kind in steering.awaiting.items() if kind == "merge"}

    def _on_rebranched(self, branch: str) -> None:
        self.branch = branch

    def _on_learned(self, model: str, capabilities: Json) -> None:
        self.capabilities[model] = Capabilities(**capabilities)

    def _on_researched(self, **finding: Any) -> None:
        self.research.append(finding)
        if finding["kind"] != "novelty" and finding["evidence"]:
            self.tree.prior_work.append(finding)

    def _on_measured(self, **result: Any) -> None:
        self.result = result
        self.result_outdated = False

    def _on_ended(self, state: str, stop_reason: str, error: str | None) -> None:
        self.state, self.stop_reason, self.error = state, stop_reason, error

    def _update(self, node_id: str, **fields: Any) -> Node:
        node = self.tree[node_id]
        for name, value in fields.items():
            setattr(node, name, value)
        return node


def fold(record: Record) -> RunState:
    try:
        return _fold(record)
    except (StopIteration, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise record.damaged(f"its events do not fit together ({error!r})") from None


def _fold(record: Record) -> RunState:
    events = record.events()
    created = next(events)[3]
    task = created["task"]
    tree = Tree(task["goal"], maximize=task["direction"] == "maximize", baseline=0.0)
    tree.root.dev, tree.root.commit = None, created["baseline"]
    ledger = Ledger(Limits(**task["budget"]))
    state = RunState(
        **created,
        tree=tree,
        ledger=ledger,
        trunk=created["baseline"],
        trunk_git_tree=created["baseline_tree"],
        branch=f"sapwood/{created['id']}" + "/best" * created["id"].startswith(COMPARED),
    )
    for _, seconds, kind, data in events:
        state.apply(seconds, kind, data)
    for role, node, spend in record.spend():
        ledger.charge(role, node, spend)
    return state
