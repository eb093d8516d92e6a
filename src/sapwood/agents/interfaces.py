"""What the loop asks of a coordinator and an executor, and all that they may use in return."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from sapwood.search.tree import Node, Round, Tree

if TYPE_CHECKING:
    from sapwood.agents.skills.skill_set import SkillSet


class Files(Protocol):
    """A workspace as an agent sees it: no hidden file is in it. Paths are relative to its root."""

    def paths(self) -> list[str]: ...

    def editable(self) -> list[str]: ...

    def read(self, path: str) -> str: ...


@dataclass(frozen=True, slots=True)
class CommandOutput:
    stdout: str
    stderr: str
    # 0 on success. `trouble` says in words how it ended otherwise.
    code: int
    trouble: str | None
    # By something other than us, such as the kernel when memory runs out.
    killed: bool = False


class AgentWorkspace(Files, Protocol):
    """A workspace, with the run's dev evidence and skills."""

    skills: "SkillSet"

    async def run(
        self,
        command: str,
        stdin: str = "",
        during: AbstractAsyncContextManager[object] | None = None,
        **permissions: Any,
    ) -> CommandOutput:
        """`jail` widens the sandbox for this command alone, by the fields of `Jail`. `during` shares its turn."""

    def paused(self, port: int) -> AbstractAsyncContextManager[None]:
        """Hold still the running command that was given this port, and give up its turn meanwhile."""

    def dev_log(self, node: Node) -> str: ...

    def diff(self, node: Node) -> str: ...


@dataclass(frozen=True, slots=True)
class Idea:
    hypothesis: str
    plan: dict[str, str] = field(default_factory=dict)
    prior: float = 0.5
    rationale: str = ""


@dataclass(frozen=True, slots=True)
class CoordinatorRequest:
    """One request to the coordinator. Any of its three parts may be empty."""

    tree: Tree
    # The trunk's code.
    files: AgentWorkspace
    # Revise the insights on the paths from the root to these attempts.
    reflect_on: tuple[Node, ...] = ()
    # Propose `count` children of this node.
    parent: Node | None = None
    count: int = 0
    # Pick one of these to run next.
    choices: tuple[Node, ...] = ()


@dataclass(slots=True)
class CoordinatorReply:
    insights: dict[str, str] = field(default_factory=dict)
    ideas: list[Idea] = field(default_factory=list)
    prune: dict[str, str] = field(default_factory=dict)
    choice: str | None = None


@dataclass(frozen=True, slots=True)
class Review:
    approved: bool
    reason: str


@dataclass(frozen=True, slots=True)
class Change:
    """What a reviewer is given. None of it is held out."""

    # Those whose work it holds, the newest last.
    nodes: list[Node]
    # From the trunk to what would take its place.
    diff: str
    # Whether it also undoes a rival that has merged.
    replaces_trunk: bool
    trunk_dev: float
    dev: float
    dev_log: str
    # The files that score it.
    evaluator: list[str]
    doubt: str | None


class Coordinator(Protocol):
    async def think(self, agenda: CoordinatorRequest) -> CoordinatorReply: ...


class Reviewer(Protocol):
    async def review(self, desk: AgentWorkspace, tree: Tree, change: Change) -> Review | None:
        """Look for gaming and drift. None is no opinion."""


@dataclass(frozen=True, slots=True)
class Feedback:
    round: Round
    # Whether this is the best round so far, and better than the start.
    improved: bool
    # The score, the dev log and the rounds left, in words for a model.
    text: str


class AttemptWorkspace(AgentWorkspace, Protocol):
    """One attempt's workspace. The harness hands in its best round, whatever the executor says."""

    tree: Tree
    node: Node

    @property
    def rounds_left(self) -> int: ...

    def write(self, path: str, text: str) -> None: ...

    async def evaluate(self) -> Feedback:
        """Commit the workspace and score that commit on dev. It uses one round, kept in `node.rounds`."""

    async def restore_best(self) -> None:
        """Put the workspace back to the best round so far, or to the start if none improved on it."""


@dataclass(frozen=True, slots=True)
class Report:
    summary: str = ""
    insight: str = ""
    # Set when the executor itself broke down, so that its half-done edits are not taken as evidence.
    failure: str | None = None
    # Whether that was because something outside had killed it.
    killed: bool = False


class Executor(Protocol):
    async def attempt(self, bench: AttemptWorkspace) -> Report:
        """Test `bench.node`. After a resume, `node.rounds` is not empty and the files are the last round's."""
