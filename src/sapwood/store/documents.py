"""The JSON objects that events carry. Views hand them on as they are, so they are typed dictionaries."""

from typing import Any, Literal, NotRequired, TypedDict

Json = dict[str, Any]
Action = Literal["add", "guide", "veto", "prioritise", "approve", "retry", "budget", "pause", "continue", "stop"]
Approval = Literal["idea", "merge"]


class StoredRole(TypedDict):
    model: str | None
    agent: str | None
    command: str | None


class StoredCommands(TypedDict):
    dev: str
    test: str | None
    final: str | None


class StoredSearch(TypedDict):
    policy: str


class StoredTask(TypedDict):
    """The keys that are read without `task.schema`, which is slow to load. The whole task is stored."""

    goal: str
    metric: str
    direction: Literal["minimize", "maximize"]
    evaluate: StoredCommands
    search: StoredSearch
    coordinator: StoredRole
    executor: StoredRole
    budget: Json


class StoredRound(TypedDict):
    commit: str | None
    dev: float | None
    failure: str | None


class StoredCapabilities(TypedDict, total=False):
    calls_tools: bool | None
    takes_json_schema: bool
    context_characters: int | None


class Gain(TypedDict):
    """An estimate in the metric's unit, positive when better, and its 95% interval if the data support one."""

    value: float
    low: float | None
    high: float | None
    repeats: int


class ClaimedGain(Gain):
    verdict: Literal["proved", "likely", "exact", "none", "worse"]


class GateEvidence(TypedDict):
    split: str
    merge: bool
    note: str
    # If the trial ran to its end.
    gain: NotRequired[Gain]
    scores: NotRequired[dict[str, list[float]]]
    # If the candidate failed in it. This may quote held-out data.
    log: NotRequired[str]


class StoredReview(TypedDict):
    approved: bool
    reason: str
    # The git tree that was reviewed.
    tree: str


class Act(TypedDict):
    """What a user asks of a run."""

    action: Action
    node: str | None
    text: str | None
    budget: Json
    # What an approval is of: the kind, and for a merge its git tree.
    kind: NotRequired[Approval]
    candidate: NotRequired[str | None]
