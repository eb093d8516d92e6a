"""Any program as an agent: one JSON object in, and one on its last line out."""

import json
import logging
import re
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from sapwood.agents.context import briefs
from sapwood.agents.context.tree_view import tree_view
from sapwood.agents.interfaces import (
    AgentWorkspace,
    AttemptWorkspace,
    Change,
    CommandOutput,
    CoordinatorReply,
    CoordinatorRequest,
    Idea,
    Report,
    Review,
)
from sapwood.agents.replies import FREE_PLAN, ideas_in, reflection_in, text_of
from sapwood.agents.skills.skill_set import COMMAND_ROOM
from sapwood.errors import OutageError
from sapwood.models.conversation import Conversation, last_object
from sapwood.models.usage import UsageLog
from sapwood.search.budget import Spend
from sapwood.search.tree import ROOT, Node, Tree
from sapwood.task.schema import Role, Task
from sapwood.text import clip

logger = logging.getLogger(__name__)

T = TypeVar("T")
Json = dict[str, Any]
Step = Literal["reflect", "ideate", "select", "review"]
# What a shell or an interpreter prints after the name of a program that it can't start.
NOT_STARTED = r"'?: (command not found|not found|No such file|Permission denied|\[Errno (2|13)\])"
# The program is among a command's first words, as in `uv run agent.py`.
PROGRAM_WORDS = 3
TRIES = 3
# A count of tokens beyond this is taken for a mistake.
MAX_TOKENS = 1e12
# How much of a command's input or output is used for each purpose.
STORED_CHARACTERS = 2_000_000
OUTAGE_CHARACTERS = 1500
FIRST_LINE_CHARACTERS = 1000
REPORT_CHARACTERS = 600
QUOTED_CHARACTERS = 200


class CommandAgent:
    """A user's program, as coordinator, executor or reviewer. It is started once for each request."""

    def __init__(self, task: Task, role: Role, usage_log: UsageLog) -> None:
        assert role.command
        self._task = task
        self._role = role
        self._command = role.command
        self._usage_log = usage_log

    async def attempt(self, workspace: AttemptWorkspace) -> Report:
        printed, reply = await self._call(workspace, "executor", workspace.node.id, self._attempt_request(workspace))
        # That the program itself is missing says nothing about the hypothesis.
        if self._did_not_start(printed):
            raise self._outage("executor", printed)
        failure = None
        if printed.trouble:
            failure = f"The executor {printed.trouble}: {clip(printed.stderr.strip(), REPORT_CHARACTERS)}"
        summary = text_of(reply.get("summary")) if reply else clip(printed.stdout.strip(), REPORT_CHARACTERS)
        return Report(summary, text_of(reply.get("insight")), failure, printed.killed)

    async def think(self, request: CoordinatorRequest) -> CoordinatorReply:
        tree = request.tree
        workspace = request.files
        view = workspace.skills.brief(COMMAND_ROOM, can_read=False) + tree_view(self._task, request)
        reply = CoordinatorReply()
        fields: Json
        for node in request.reflect_on:
            fields = {"view": view, "path": self._nodes(tree.path(node))}
            reply.insights, reply.prune = await self._step(workspace, "reflect", node.id, fields, reflection_in)
        if parent := request.parent:
            fields = {
                "view": view,
                "count": request.count,
                "parent": self._node(parent),
                "children": self._nodes(tree.children(parent)),
            }
            reply.ideas = await self._step(workspace, "ideate", parent.id, fields, _ideas_if_any)
        if request.choices:
            fields = {"view": view, "nodes": self._nodes(list(request.choices))}
            reply.choice = await self._step(workspace, "select", ROOT, fields, _choice_in)
        return reply

    async def review(self, workspace: AgentWorkspace, tree: Tree, change: Change) -> Review | None:
        fields = {
            "view": tree_view(self._task, CoordinatorRequest(tree, workspace)),
            "nodes": self._nodes(change.nodes),
            "diff": change.diff,
            "evaluator": {"command": briefs.dev_command(self._task), "files": change.evaluator},
            "dev": {"trunk": change.trunk_dev, "candidate": change.dev, "log": change.dev_log},
            "doubt": change.doubt,
        }
        return await self._step(workspace, "review", change.nodes[-1].id, fields, _review_in)

    def _attempt_request(self, workspace: AttemptWorkspace) -> Json:
        node = workspace.node
        brief = briefs.task_brief(self._task, workspace)
        brief += workspace.skills.brief(COMMAND_ROOM, can_read=False)
        brief += briefs.assignment(self._task, workspace.tree, node)
        is_plain_text = node.plan.keys() <= {FREE_PLAN}
        plan = node.plan.get(FREE_PLAN, "") if is_plain_text else node.plan
        return {
            "goal": self._task.goal,
            "prompt": f"{brief}Edit the files to test this hypothesis, and nothing else.",
            "node": {"id": node.id, "hypothesis": node.hypothesis, "plan": plan},
        }

    def _did_not_start(self, printed: CommandOutput) -> bool:
        if not printed.code:
            return False
        words = self._command.replace("'", " ").replace('"', " ").split()
        program = "|".join(re.escape(word) for word in words[:PROGRAM_WORDS])
        first_line = printed.stderr[:FIRST_LINE_CHARACTERS].partition("\n")[0]
        return re.search(f"({program}){NOT_STARTED}", first_line) is not None

    def _node(self, node: Node) -> Json:
        public = node.public()
        if not self._task.search.insights:
            public["insight"] = None
        return public

    def _nodes(self, nodes: list[Node]) -> list[Json]:
        return [self._node(node) for node in nodes]

    async def _step(
        self, workspace: AgentWorkspace, step: Step, node_id: str, fields: Json, parse: Callable[[Json], T]
    ) -> T:
        """Ask until `parse` can use the reply. A run can do without a reflection, so that is asked for only once."""
        role = "reviewer" if step == "review" else "coordinator"
        request = {"goal": self._task.goal, "step": step, **fields}
        for _ in range(TRIES):
            printed, reply = await self._call(workspace, role, node_id, request)
            if printed.trouble:
                raise self._outage("coordinator", printed)
            try:
                if step == "ideate" and not reply:
                    _require_empty_reply(printed.stdout.strip())
                return parse(reply)
            except ValueError as error:
                logger.debug("the command's reply to %s of node %s can't be used: %s", step, node_id, error)
                problem = f"The coordinator's reply to {step} can't be used: {error}."
            if step == "reflect":
                self._usage_log.note(problem)
                return parse({})
        raise OutageError(problem)

    async def _call(
        self, workspace: AgentWorkspace, role: str, node_id: str, request: Json
    ) -> tuple[CommandOutput, Json]:
        """Run the command once, within the budget. The reply is empty if its last line is no JSON object."""
        account = self._usage_log.open(role, node_id)
        conversation = Conversation(account)
        async with account.admit(None):
            reservation = account.reserve(Spend(requests=1))
            text = json.dumps(request)
            conversation.say("user", clip(text, STORED_CHARACTERS))
            printed = await workspace.run(self._command, f"{text}\n")
            conversation.say("assistant", clip(printed.stdout + printed.stderr, STORED_CHARACTERS))
            reply = _reply_in(printed.stdout)
            account.settle(reservation, self._spend(reply.get("usage")))
        return printed, reply

    def _spend(self, usage: Any) -> Spend:
        sent = _tokens_in(usage, "input_tokens")
        received = _tokens_in(usage, "output_tokens")
        usd = self._role.price.of(sent, received) if self._role.price else None
        return Spend.of_request(sent, received, 0, usd, estimated=False)

    def _outage(self, role: str, printed: CommandOutput) -> OutageError:
        said = clip(printed.stderr.strip(), OUTAGE_CHARACTERS)
        return OutageError(
            f"The {role}'s command, `{self._command}`, {printed.trouble}:\n{said}\n"
            "It runs in the sandbox: files outside the repository need sandbox.read, and variables sandbox.env."
        )


def _reply_in(stdout: str) -> Json:
    last_line = stdout.strip().rpartition("\n")[2].strip()
    if not last_line.startswith("{"):
        return {}
    return last_object(last_line) or {}


def _require_empty_reply(stdout: str) -> None:
    """Silence or `{}` means that there are no more ideas. Other output is a reply gone wrong."""
    if stdout and not stdout.endswith("{}"):
        raise ValueError(f"its last line is not a JSON object: {stdout[-QUOTED_CHARACTERS:]!r}")


def _ideas_if_any(reply: Json) -> list[Idea]:
    return ideas_in(reply) if "hypotheses" in reply else []


def _choice_in(reply: Json) -> str:
    return text_of(reply.get("node"))


def _review_in(reply: Json) -> Review | None:
    approve = reply.get("approve")
    if approve is None:
        return None
    if not isinstance(approve, bool):
        raise ValueError('"approve" must be true or false')
    return Review(approve, text_of(reply.get("reason")))


def _tokens_in(usage: Any, name: str) -> int:
    if not isinstance(usage, dict):
        return 0
    tokens = usage.get(name)
    if isinstance(tokens, int | float) and 0 < tokens < MAX_TOKENS:
        return int(tokens)
    return 0
