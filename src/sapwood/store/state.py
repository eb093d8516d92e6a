"""A run as a fold over its events. The loop, a resume and every view share this one reading of them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import assert_never

from sapwood.failure import Cause
from sapwood.models.capabilities import Capabilities
from sapwood.search.budget import Ledger, Limits
from sapwood.search.policy import Start
from sapwood.search.tree import Node, Round, Tree
from sapwood.store import events
from sapwood.store.documents import GateEvidence, Json, StoredReview, StoredTask
from sapwood.store.events import Event, RunStatus
from sapwood.store.record import Record
from sapwood.store.run_kind import RunKind
from sapwood.store.steering import Steering, TakenAct

DROPPED = "It merged, and was taken out again: the trunk scores as well without it."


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
    report: events.Reported | None = None
    handed_in: bool = False
    # Why any of its rounds failed, or it did itself.
    causes: tuple[Cause, ...] = ()
    evidence: GateEvidence | None = None
    review: StoredReview | None = None
    # What code has found of its claimed gain: why it can't confirm it, or that it is false.
    doubt: str | None = None
    saving_refused: bool = False
    is_unreliable: bool = False
    # How often it has been put before the gate again.
    retries: int = 0
    started_at: float = 0.0
    judged_at: float | None = None


@dataclass
class RunState:
    id: str
    kind: RunKind
    created: str
    task: StoredTask
    folder: str
    task_file: str | None
    baseline: str
    baseline_git_tree: str
    tree: Tree
    ledger: Ledger
    trunk: str
    trunk_git_tree: str
    branch: str
    # Every commit that has been the trunk, the baseline first and the present one last.
    trunks: list[str]
    state: RunStatus = "running"
    stop_reason: str | None = None
    error: str | None = None
    screened_error: str | None = None
    sandbox: str | None = None
    sealed: bool = True
    attempts: dict[str, Attempt] = field(default_factory=dict)
    since_merge: int = 0
    # Git trees that have been before the gate, with the node that brought each.
    judged: dict[str, str] = field(default_factory=dict)
    unreflected: dict[str, Node] = field(default_factory=dict)
    # By git tree, the failures that a later try made good, and the splits that they were on.
    chance_failures: Counter[str] = field(default_factory=Counter)
    flaky_splits: set[str] = field(default_factory=set)
    dropped: list[str] = field(default_factory=list)
    # By model.
    capabilities: dict[str, Capabilities] = field(default_factory=dict)
    # The researcher's findings, oldest first.
    research: list[Json] = field(default_factory=list)
    result: events.Measured | None = None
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

    def can_retry(self, node: Node) -> bool:
        """Whether it was refused or failed, and left code to measure."""
        has_ended = node.id in self.attempts and node.status in ("done", "failed", "pruned")
        return has_ended and bool(node.last_commit) and node.id not in self.steering.vetoed

    def set_aside_running(self) -> None:
        """For showing a run that is not live: its unfinished attempts wait for a resume."""
        for node in list(self.tree.running.values()):
            self.tree.move(node, "pending")

    def apply(self, seconds: float, event: Event) -> None:
        """`seconds` is the run's clock when the event happened."""
        self.now = seconds
        match event:
            case events.Created():
                raise AssertionError("a run is created once")
            case events.SessionBegan():
                self._begin_session(event)
            case events.BaselineScored():
                self.tree.root.dev = event.dev
                self.scores_outdated = False
            case events.FilesLent():
                self._lend(event)
            case events.Proposed():
                node = self.tree.add(self.tree[event.parent], event.hypothesis, event.prior)
                node.plan = event.plan
                node.rationale = event.rationale
            case events.Exhausted():
                self.tree[event.node].exhausted = True
            case events.Dispatched():
                self.tree.move(self.tree[event.node], "running")
                self.attempts[event.node] = Attempt(event.seed, event.base, started_at=seconds)
            case events.Started():
                self._start(event)
            case events.RoundScored():
                self._add_round(event)
            case events.WriteRefused():
                self._add_cause(event.node, Cause.FORBIDDEN_CHANGE)
            case events.Reported():
                self.attempts[event.node].report = event
            case events.HandedIn():
                self._hand_in(event)
            case events.Rescored():
                self._rescore(event)
            case events.Challenged():
                self._challenge(event.node, event.commit, event.tree)
            case events.Doubted():
                self.attempts[event.node].doubt = event.doubt
                self.attempts[event.node].saving_refused = event.refused
            case events.Gated():
                self.attempts[event.node].evidence = event.evidence
            case events.Reviewed():
                self.attempts[event.node].review = event.review
            case events.Judged():
                self._judge(event)
            case events.FailedByChance():
                self.chance_failures[event.git_tree] += event.failures
                self.flaky_splits.add(event.split)
            case events.FoundUnreliable():
                self.attempts[event.node].is_unreliable = True
            case events.Retried():
                self._retry(event)
            case events.Dropped():
                self._drop(event)
            case events.Reflected():
                self._reflect(event)
            case events.Pruned():
                self._prune(event)
            case events.ApprovalAwaited():
                self.steering.awaiting[event.node] = event.what
            case events.Steered():
                self._steer(event)
            case events.Rebranched():
                self.branch = event.branch
            case events.CapabilitiesLearned():
                known = self.capabilities.get(event.model, Capabilities())
                self.capabilities[event.model] = replace(known, **event.capabilities)
            case events.Researched():
                self._add_finding(event.finding)
            case events.Measured():
                self.result = event
                self.result_outdated = False
            case events.Ended():
                self.end(event)
            case _:
                assert_never(event)

    def end(self, event: events.Ended) -> None:
        self.state = event.state
        self.stop_reason = event.stop_reason
        self.error = event.error
        self.screened_error = event.screened_error

    def _begin_session(self, event: events.SessionBegan) -> None:
        self.state = "running"
        self.stop_reason = None
        self.error = None
        self.screened_error = None
        self.steering.paused = False
        self.steering.stopping = False
        self.steering.stop_awaiting_ideas()
        self.task = event.task
        self.sandbox = event.sandbox
        if event.sandbox == "none":
            self.sealed = False
        self.ledger.limits = Limits(**event.task["budget"]).or_default()

    def _lend(self, event: events.FilesLent) -> None:
        self.lent = event.digests
        if event.changed:
            self.changed_data = sorted({*self.changed_data, *event.changed})
            self.scores_outdated = True
            self.result_outdated = True

    def _start(self, event: events.Started) -> None:
        node = self.tree[event.node]
        node.start = event.start
        node.start_dev = event.start_dev
        attempt = self.attempts[event.node]
        attempt.stacked = event.stacked
        if event.stacked:
            attempt.against = event.trunk or self.trunk
        else:
            attempt.against = event.start

    def _add_round(self, event: events.RoundScored) -> None:
        node = self.tree[event.node]
        node.rounds.append(Round(event.commit, event.dev, event.failure))
        node.left_out = sorted({*node.left_out, *event.left_out})
        self._add_cause(event.node, event.cause)

    def _hand_in(self, event: events.HandedIn) -> None:
        node = self.tree[event.node]
        node.commit = event.commit
        node.dev = event.dev
        node.reason = event.reason
        node.summary = event.summary
        node.insight = event.insight or None
        node.lesson = event.insight or None
        node.left_out = event.left_out
        self.attempts[event.node].handed_in = True
        self._add_cause(event.node, event.cause)

    def _add_cause(self, node: str, cause: Cause | None) -> None:
        if cause:
            self.attempts[node].causes += (Cause(cause),)

    def _rescore(self, event: events.Rescored) -> None:
        node = self.tree[event.node]
        node.rounds = [Round(**each) for each in event.rounds]
        node.start_dev = event.start_dev
        node.dev = event.dev
        node.reason = event.reason

    def _challenge(self, node: str, commit: str, git_tree: str) -> None:
        attempt = self.attempts[node]
        attempt.against = self.trunk
        attempt.candidate = commit
        attempt.candidate_tree = git_tree

    def _judge(self, event: events.Judged) -> None:
        node = self.tree[event.node]
        node.cost = event.cost
        if event.reason is not None:
            node.reason = event.reason
        if event.commit is not None:
            node.commit = event.commit
            node.dev = event.dev
        if event.start is not None:
            node.start = event.start
            node.start_dev = event.start_dev
        self.tree.move(node, event.status)
        self._add_cause(node.id, event.cause)
        self.steering.awaiting.pop(node.id, None)
        self.attempts[node.id].judged_at = self.now
        self.unreflected[node.id] = node
        self.since_merge += 1
        if event.candidate_tree:
            self.judged[event.candidate_tree] = node.id
        if event.status == "merged":
            assert node.commit and event.candidate_tree
            self._merge(node, node.commit, event.candidate_tree)

    def _merge(self, node: Node, commit: str, git_tree: str) -> None:
        self._challenge(node.id, commit, git_tree)
        self._move_trunk(commit, git_tree)
        self.since_merge = 0
        # A new trunk is new ground for ideas.
        for each in self.tree.path(node):
            each.exhausted = each.id in self.steering.vetoed

    def _move_trunk(self, commit: str, git_tree: str) -> None:
        self.trunk = commit
        self.trunk_git_tree = git_tree
        self.trunks.append(commit)
        self.result = None

    def _retry(self, event: events.Retried) -> None:
        self.tree.reopen(self.tree[event.node])
        self.judged = {git_tree: node for git_tree, node in self.judged.items() if node != event.node}
        attempt = self.attempts[event.node]
        attempt.seed = event.seed
        attempt.retries += 1
        attempt.handed_in = True
        attempt.is_unreliable = False
        attempt.judged_at = None

    def _drop(self, event: events.Dropped) -> None:
        self.tree.unmerge(self.tree[event.node], DROPPED)
        self.tree.trunk.commit = event.commit
        self.dropped.append(event.node)
        self._move_trunk(event.commit, event.git_tree)

    def _reflect(self, event: events.Reflected) -> None:
        for node_id, insight in event.insights.items():
            node = self.tree[node_id]
            node.insight = insight
            if node_id in event.nodes and insight != node.lesson:
                node.lesson = f"{node.lesson} {insight}" if node.lesson else insight
        for node_id in event.nodes:
            self.unreflected.pop(node_id, None)

    def _prune(self, event: events.Pruned) -> None:
        node = self.tree[event.node]
        reason = f"{node.reason} Pruned: {event.reason}" if node.reason else event.reason
        self.tree.prune(node, reason)
        for each in self.tree.subtree(node):
            each.exhausted = True
            if each.status == "pruned":
                self.steering.awaiting.pop(each.id, None)

    def _steer(self, event: events.Steered) -> None:
        steering = self.steering
        steering.acts.append(TakenAct(self.now, event))
        match event.action:
            case "approve" if event.node and (event.kind or steering.awaiting.get(event.node)) == "merge":
                self._approve_merge(event.node, event.candidate)
            case "add" | "prioritise" | "approve" if event.node:
                self._approve_idea(event.node)
            case "veto" if event.node:
                steering.vetoed.update(each.id for each in self.tree.subtree(self.tree[event.node]))
            case "guide" if event.text:
                self.tree.guidance.append(event.text)
            case "budget":
                self.ledger.limits = replace(self.ledger.limits, **event.budget)
                self.task["budget"] = asdict(self.ledger.limits)
            case "pause":
                steering.paused = True
            case "continue":
                steering.paused = False
            case "stop":
                steering.paused = False
                steering.stopping = True

    def _approve_merge(self, node: str, candidate: str | None) -> None:
        if candidate in (self.attempts[node].candidate_tree, None):
            self.steering.approved_merges[node] = candidate
            self.steering.awaiting.pop(node, None)

    def _approve_idea(self, node: str) -> None:
        self.steering.approved_ideas.add(node)
        if node in self.tree.pending:
            self.steering.first.append(node)
            self.steering.stop_awaiting_ideas()

    def _add_finding(self, finding: Json) -> None:
        self.research.append(finding)
        if finding["kind"] != "novelty" and finding["evidence"]:
            self.tree.prior_work.append(finding)


# Hears of each event once it is in the state.
Listener = Callable[[RunState, Event | events.Notice], None]


def fold(record: Record) -> RunState:
    try:
        return _fold(record)
    except (StopIteration, LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise record.damaged(f"its events do not fit together ({error!r})") from None


def _fold(record: Record) -> RunState:
    entries = record.events()
    created = next(entries).event
    assert isinstance(created, events.Created)
    state = _state_at_creation(created)
    for entry in entries:
        state.apply(entry.seconds, entry.event)
    for role, node, spend in record.spend():
        state.ledger.charge(role, node, spend)
    return state


def _state_at_creation(created: events.Created) -> RunState:
    task = created.task
    tree = Tree(task["goal"], maximize=task["direction"] == "maximize", baseline=0.0)
    tree.root.dev = None
    tree.root.commit = created.baseline
    kind = RunKind.of(created.id)
    branch = f"sapwood/{created.id}"
    if kind is RunKind.BATCH:
        branch += "/best"
    return RunState(
        id=created.id,
        kind=kind,
        created=created.created,
        task=task,
        folder=created.folder,
        task_file=created.task_file,
        baseline=created.baseline,
        baseline_git_tree=created.baseline_tree,
        tree=tree,
        ledger=Ledger(Limits(**task["budget"])),
        trunk=created.baseline,
        trunk_git_tree=created.baseline_tree,
        branch=branch,
        trunks=[created.baseline],
    )
