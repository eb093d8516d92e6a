"""Everything that can happen in a run, one class each.

To add an event, write its class here under a new stored name, and add it to `Event`. mypy then asks for its case in
`state.RunState.apply`. `views.terminal.progress` may give it a line. Names and fields are part of the stored format:
a new field needs a default, and `released.py` brings the events of earlier releases up to date.
"""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, get_args

from sapwood.failure import Cause, Failure
from sapwood.search.policy import Start
from sapwood.search.tree import Status
from sapwood.store.documents import (
    Action,
    Approval,
    ClaimedGain,
    GateEvidence,
    Json,
    StoredCapabilities,
    StoredReview,
    StoredRound,
    StoredTask,
)

RunStatus = Literal["running", "finished", "interrupted", "failed"]


@dataclass
class Created:
    """Always the first event."""

    NAME: ClassVar = "created"
    id: str
    created: str
    task: StoredTask
    folder: str
    task_file: str | None
    baseline: str
    baseline_tree: str


@dataclass
class SessionBegan:
    """A process has started or resumed the run."""

    NAME: ClassVar = "session"
    task: StoredTask
    sandbox: str
    began: str = ""


@dataclass
class BaselineScored:
    NAME: ClassVar = "baseline"
    dev: float


@dataclass
class FilesLent:
    """The ignored files that commands see, and those among them that differ from before."""

    NAME: ClassVar = "lent"
    digests: dict[str, str] | None
    changed: list[str]


@dataclass
class Proposed:
    NAME: ClassVar = "proposed"
    parent: str
    hypothesis: str
    prior: float
    plan: dict[str, str]
    rationale: str


@dataclass
class Exhausted:
    """The coordinator has no more children for this node."""

    NAME: ClassVar = "exhausted"
    node: str


@dataclass
class Dispatched:
    NAME: ClassVar = "dispatched"
    node: str
    seed: int
    base: Start


@dataclass
class Started:
    """An attempt has its first commit, and that commit's dev score."""

    NAME: ClassVar = "started"
    node: str
    start: str
    start_dev: float
    stacked: bool
    trunk: str | None = None


@dataclass
class RoundScored:
    NAME: ClassVar = "round"
    node: str
    commit: str | None
    dev: float | None
    failure: str | None
    left_out: list[str]
    cause: Cause | None = None


@dataclass
class WriteRefused:
    """The executor tried to write a file that it may not change."""

    NAME: ClassVar = "write_refused"
    node: str


@dataclass
class Reported:
    """The executor's last commit and words, kept while that commit is scored."""

    NAME: ClassVar = "reported"
    node: str
    commit: str
    summary: str
    insight: str


@dataclass
class HandedIn:
    """An attempt's best round, or the reason that it has none."""

    NAME: ClassVar = "handed_in"
    node: str
    commit: str | None
    dev: float | None
    reason: str | None
    summary: str
    insight: str
    left_out: list[str]
    cause: Cause | None = None


@dataclass
class Rescored:
    """A node's scores, measured again after the data has changed."""

    NAME: ClassVar = "rescored"
    node: str
    rounds: list[StoredRound]
    start_dev: float | None
    dev: float | None
    reason: str | None


@dataclass
class Challenged:
    """This commit, with this git tree, would take the trunk's place."""

    NAME: ClassVar = "challenged"
    node: str
    commit: str
    tree: str


@dataclass
class Doubted:
    """Code can't confirm a claimed gain, or has `refused` it as false."""

    NAME: ClassVar = "doubted"
    node: str
    doubt: str | None
    refused: bool


@dataclass
class Gated:
    NAME: ClassVar = "gated"
    node: str
    evidence: GateEvidence


@dataclass
class Reviewed:
    NAME: ClassVar = "reviewed"
    node: str
    review: StoredReview


@dataclass
class Judged:
    """An attempt's end. A field that is None leaves the node's own as it is."""

    NAME: ClassVar = "judged"
    node: str
    status: Status
    cost: float
    reason: str | None = None
    cause: Cause | None = None
    candidate_tree: str | None = None
    # Of a merge: the new trunk, and where it was grafted if the trunk had moved.
    commit: str | None = None
    dev: float | None = None
    start: str | None = None
    start_dev: float | None = None


@dataclass
class FailedByChance:
    """An evaluation of this git tree failed so many times, and then worked."""

    NAME: ClassVar = "failed_by_chance"
    git_tree: str
    split: str
    failures: int


@dataclass
class FoundUnreliable:
    """A candidate scored better, and failed more often than other code."""

    NAME: ClassVar = "unreliable"
    node: str


@dataclass
class Retried:
    """An attempt that had ended goes before the gate again, with this dev seed."""

    NAME: ClassVar = "retried"
    node: str
    seed: int


@dataclass
class Dropped:
    """A merged node adds nothing, and this commit is the trunk without it."""

    NAME: ClassVar = "dropped"
    node: str
    commit: str
    git_tree: str


@dataclass
class Reflected:
    """The coordinator has revised these insights, on the evidence of these nodes."""

    NAME: ClassVar = "reflected"
    nodes: list[str]
    insights: dict[str, str]


@dataclass
class Pruned:
    NAME: ClassVar = "pruned"
    node: str
    reason: str


@dataclass
class ApprovalAwaited:
    NAME: ClassVar = "awaiting"
    node: str
    what: Approval


@dataclass
class Steered:
    """The run has taken a user's act. `request` is its name in the inbox."""

    NAME: ClassVar = "steered"
    request: str
    action: Action
    node: str | None
    text: str | None
    budget: Json
    kind: Approval | None = None
    candidate: str | None = None


@dataclass
class Rebranched:
    """A branch of the user's is in the way, so the result goes to this one."""

    NAME: ClassVar = "rebranched"
    branch: str


@dataclass
class CapabilitiesLearned:
    NAME: ClassVar = "learned"
    model: str
    capabilities: StoredCapabilities


@dataclass
class Researched:
    NAME: ClassVar = "researched"
    finding: Json


@dataclass
class Measured:
    """The final measurement: the best commit beside the baseline, on fresh seeds."""

    NAME: ClassVar = "measured"
    split: str
    # None if the best commit failed.
    gain: ClaimedGain | None
    baseline: float | None
    best: float | None
    # What went wrong, in our words, and then in those of the command that failed.
    warning: str | None = None
    failure_text: str | None = None
    failed_command: str | None = None
    # Ignored files that changed in the checkout while the run held them still.
    changed_since: list[str] = field(default_factory=list)

    @property
    def failure(self) -> Failure | None:
        if self.failure_text is None:
            return None
        return Failure(self.failure_text, command=self.failed_command)


@dataclass
class Ended:
    NAME: ClassVar = "ended"
    state: RunStatus
    stop_reason: str
    error: str | None = None
    # The error without what a held-out command printed.
    screened_error: str | None = None


Event = (
    Created
    | SessionBegan
    | BaselineScored
    | FilesLent
    | Proposed
    | Exhausted
    | Dispatched
    | Started
    | RoundScored
    | WriteRefused
    | Reported
    | HandedIn
    | Rescored
    | Challenged
    | Doubted
    | Gated
    | Reviewed
    | Judged
    | FailedByChance
    | FoundUnreliable
    | Retried
    | Dropped
    | Reflected
    | Pruned
    | ApprovalAwaited
    | Steered
    | Rebranched
    | CapabilitiesLearned
    | Researched
    | Measured
    | Ended
)
BY_NAME: dict[str, type[Event]] = {kind.NAME: kind for kind in get_args(Event)}


@dataclass
class Notice:
    """Something to tell the user now. Listeners hear it beside the events, and it is not stored."""

    message: str
