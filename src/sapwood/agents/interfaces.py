"""What the loop asks of an agent, and all that the agent may use in return.

There are three roles. A `Coordinator` proposes hypotheses and draws insights, an `Executor` tests one hypothesis, and
a `Reviewer` reads a change before it merges. To add a kind of agent, write a class with the method of each role that
it fills, and have `TeamFactory` in team.py choose it. `CommandAgent` in command.py is a short example of all three.

One object serves the whole run, and its calls can overlap. An agent that can't go on at all, say because its model is
out of reach, raises `OutageError`. Nothing here holds a held-out score or output.
"""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from sapwood.search.tree import Node, Round, Tree

if TYPE_CHECKING:
    from sapwood.agents.skills.skill_set import SkillSet

DEFAULT_PRIOR = 0.5

NO_ROUNDS_LEFT = "No rounds are left. Give your report."


class Files(Protocol):
    """A workspace as an agent sees it: no hidden file is in it. Paths are relative to its root."""

    def paths(self) -> list[str]:
        """Every file that the agent may see."""

    def editable(self) -> list[str]:
        """The files that the task lets an executor change."""

    def read(self, path: str) -> str:
        """A file's text, or a folder's entries. Raises `RefusedError`, with a reason meant for the agent."""


@dataclass(frozen=True, slots=True)
class CommandOutput:
    """What a command printed, and how it ended."""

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
        """Run a shell command in the sandbox, once no timed evaluation needs the machine.

        `permissions` widen the sandbox for this command alone. `during` is entered for as long as the command runs.
        """

    def paused(self, port: int) -> AbstractAsyncContextManager[None]:
        """Pause the running command that was given this port, and let others use the machine meanwhile."""

    def dev_log(self, node: Node) -> str:
        """What the dev evaluation of the node's last commit printed. Empty if there is none."""

    def diff(self, node: Node) -> str:
        """The change that the node's attempt made. Empty if there is none."""


@dataclass(frozen=True, slots=True)
class Idea:
    """A proposed hypothesis, before it becomes a node."""

    hypothesis: str
    # Text by the name of its part, such as "implementation".
    plan: dict[str, str] = field(default_factory=dict)
    # The chance of a real gain, from 0 to 1.
    prior: float = DEFAULT_PRIOR
    rationale: str = ""


@dataclass(frozen=True, slots=True)
class CoordinatorRequest:
    """One request to the coordinator: to reflect, to propose and to choose. Any of the three may be empty."""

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

    @property
    def subject(self) -> Node:
        """The node under which the conversation is kept."""
        if self.reflect_on:
            return self.reflect_on[-1]
        return self.parent or self.tree.root


@dataclass(slots=True)
class CoordinatorReply:
    """What a coordinator answers. The loop applies it: an agent never changes the tree itself."""

    # Revised insights, by node id.
    insights: dict[str, str] = field(default_factory=dict)
    # Children for the request's `parent`.
    ideas: list[Idea] = field(default_factory=list)
    # Why to close each of these nodes, by its id.
    prune: dict[str, str] = field(default_factory=dict)
    # The id of one of the request's `choices`.
    choice: str | None = None


@dataclass(frozen=True, slots=True)
class Review:
    """Whether a change may merge, and why."""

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
    # A reason to look harder at it, if there is one.
    doubt: str | None


class Coordinator(Protocol):
    """Decides what is worth trying, and what the attempts so far have taught."""

    async def think(self, request: CoordinatorRequest, /) -> CoordinatorReply:
        """Answer each part of the request that is not empty."""


class Reviewer(Protocol):
    """Reads a change that has cleared the gate, before it merges."""

    async def review(self, workspace: AgentWorkspace, tree: Tree, change: Change, /) -> Review | None:
        """Look for gaming of the evaluator, and for drift from the hypothesis. None is no opinion."""


@dataclass(frozen=True, slots=True)
class Feedback:
    """The result of one round."""

    round: Round
    # Whether this is the best round so far, and better than the start.
    improved: bool
    # The score, the dev log and the rounds left, in words for a model.
    text: str


class AttemptWorkspace(AgentWorkspace, Protocol):
    """One attempt's workspace. The harness hands in its best round, whatever the executor says."""

    tree: Tree
    # The hypothesis to test.
    node: Node

    @property
    def rounds_left(self) -> int:
        """How many more times `evaluate` may be called."""

    def write(self, path: str, text: str) -> None:
        """Replace or create a file. Raises `RefusedError`, with a reason meant for the agent."""

    async def evaluate(self) -> Feedback:
        """Commit the workspace and score that commit on dev. It uses one round, kept in `node.rounds`."""

    async def restore_best(self) -> None:
        """Put the workspace back to the best round so far, or to the start if none improved on it."""


@dataclass(frozen=True, slots=True)
class Report:
    """What an executor says of its attempt. No score is taken from it."""

    summary: str = ""
    # What later attempts should know.
    insight: str = ""
    # Set when the executor itself broke down, so that its half-done edits are not taken as evidence.
    failure: str | None = None
    # Whether that was because something outside had killed it.
    killed: bool = False


class Executor(Protocol):
    """Edits the code to test one hypothesis."""

    async def attempt(self, workspace: AttemptWorkspace, /) -> Report:
        """Test `workspace.node`. After a resume, `node.rounds` is not empty and the files are the last round's."""
