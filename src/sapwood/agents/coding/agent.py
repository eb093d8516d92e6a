"""A coding agent as executor, coordinator and reviewer, with the briefs that a model gets."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from sapwood.agents.coding.gateway import run_program
from sapwood.agents.coding.programs import Program
from sapwood.agents.coding.upstream import RequestLimitError, Upstream
from sapwood.agents.context import briefs
from sapwood.agents.interfaces import (
    NO_ROUNDS_LEFT,
    AgentWorkspace,
    AttemptWorkspace,
    Change,
    CommandOutput,
    CoordinatorReply,
    CoordinatorRequest,
    Report,
    Review,
)
from sapwood.agents.llm import coordinator, reviewer
from sapwood.agents.llm.coordinator_schemas import FULL_SCHEMA
from sapwood.agents.llm.coordinator_tools import tree_tools
from sapwood.agents.llm.executor import executor_brief, report_in
from sapwood.errors import OutageError
from sapwood.models.conversation import last_object
from sapwood.models.structured import Question
from sapwood.models.tools import Tool, tools_from
from sapwood.models.usage import UsageLog
from sapwood.search.tree import Tree
from sapwood.task.schema import Task
from sapwood.task.secrets import Secrets
from sapwood.text import clip

logger = logging.getLogger(__name__)

T = TypeVar("T")
# The size of conversation that briefs are fitted to, in characters.
ROOM = 120_000
# Requests to the model: for a round or an answer, and for the report once no round is left.
REQUESTS = 40
REPORT_REQUESTS = 3
TRIES = 2
# How much of the program's output is quoted when it fails.
FAILURE_CHARACTERS = 600
OUTAGE_STDERR_CHARACTERS = 1000
OUTAGE_CHARACTERS = 1500
EXECUTING = f"""`evaluate` is a shell command. Give it no time-out; if one cuts it off, `last-result` prints its \
result. You are stopped after {REQUESTS} turns without an evaluate. There is no git, and nobody to ask."""


def _one_answer_allowance() -> tuple[int, int]:
    return 0, REQUESTS


class _Rounds:
    """An executor's shell commands, and the requests that it is allowed between them."""

    def __init__(self, workspace: AttemptWorkspace) -> None:
        self._workspace = workspace
        self._last_result = "Nothing has been evaluated yet."

    async def evaluate(self) -> str:
        if not self._workspace.rounds_left:
            return NO_ROUNDS_LEFT
        feedback = await self._workspace.evaluate()
        self._last_result = feedback.text
        return feedback.text

    async def last_result(self) -> str:
        return self._last_result

    def allowance(self) -> tuple[int, int]:
        """The rounds used so far, and how many requests may be made before the next."""
        requests = REQUESTS if self._workspace.rounds_left else REPORT_REQUESTS
        return len(self._workspace.node.rounds), requests


async def read_skill(workspace: AgentWorkspace, path: str) -> str:
    return await asyncio.to_thread(workspace.skills.read, path)


class CodingAgent:
    """A program such as Claude Code or Codex, started once for each request. Its tools are shell commands."""

    def __init__(self, task: Task, program: Program, usage_log: UsageLog, secrets: Secrets) -> None:
        self._task = task
        self._program = program
        self._usage_log = usage_log
        self._secrets = secrets

    async def attempt(self, workspace: AttemptWorkspace) -> Report:
        node = workspace.node
        rounds = _Rounds(workspace)
        brief = executor_brief(self._task, workspace)
        if node.rounds:
            brief += "\n\nThis attempt was interrupted. The files hold your edits up to its last round."
        printed = await self._run(
            workspace,
            role="executor",
            node_id=node.id,
            system=f"{briefs.prompt('executor', rounds=self._task.search.rounds)}\n\n{EXECUTING}",
            brief=brief,
            tools=tools_from([rounds.evaluate, rounds.last_result]),
            allowance=rounds.allowance,
        )
        if not printed.trouble:
            return report_in(printed.stdout)
        ending = f"{self._program.name} {printed.trouble}."
        has_score = any(each.dev is not None for each in node.rounds)
        if has_score or not printed.code:
            return Report(ending)
        failure = f"{ending} {printed.stderr.strip()[-FAILURE_CHARACTERS:]}"
        return Report(ending, failure=failure, killed=printed.killed)

    async def think(self, request: CoordinatorRequest) -> CoordinatorReply:
        tools = tree_tools(self._task, request)
        usage = [_usage_line(name, tool) for name, tool in tools.items()]
        question = Question(
            system=f"{briefs.prompt('coordinator')}\n\n{briefs.section('Shell commands', usage)}",
            brief=coordinator.brief_for(self._task, request, ROOM),
            schema=FULL_SCHEMA,
            parse=partial(coordinator.reply_to, request),
            tools=tools,
        )
        return await self._ask(request.files, question, role="coordinator", node_id=request.subject.id)

    async def review(self, workspace: AgentWorkspace, tree: Tree, change: Change) -> Review:
        async def ask(brief: str) -> Review:
            system = briefs.prompt("review")
            question = Question(system=system, brief=brief, schema=reviewer.SCHEMA, parse=reviewer.review_in)
            return await self._ask(workspace, question, role="reviewer", node_id=change.nodes[-1].id)

        return await reviewer.review_in_parts(self._task, workspace, change, ROOM, ask)

    async def _ask(self, workspace: AgentWorkspace, question: Question[T], *, role: str, node_id: str) -> T:
        system = (
            f"{question.system.strip()}\n\n"
            f"Change no file. Your last message is JSON alone, to this schema: {json.dumps(question.schema)}"
        )
        brief = question.brief
        for _ in range(TRIES):
            printed = await self._run(
                workspace, role=role, node_id=node_id, system=system, brief=brief, tools=question.tools
            )
            try:
                return _parsed(printed, question)
            except ValueError as error:
                problem = str(error)
            logger.debug("the answer of %s as %s needs repair: %s", self._program.name, role, problem)
            brief += f"\n\nAn earlier answer could not be used: {problem}."
        raise OutageError(
            f"{self._program.name} gave no usable answer as {role}: {problem}. "
            f"`sapwood show {node_id} --transcript` shows what it said."
        )

    async def _run(
        self,
        workspace: AgentWorkspace,
        *,
        role: str,
        node_id: str,
        system: str,
        brief: str,
        tools: Mapping[str, Tool],
        allowance: Callable[[], tuple[int, int]] = _one_answer_allowance,
    ) -> CommandOutput:
        if workspace.skills.skills and role != "reviewer":
            system = f"The shell command `read-skill PATH` prints a path that starts with skill:\n\n{system}"
            tools = {**tools, **tools_from([read_skill], workspace)}
        commands = {_command_name(name): tool for name, tool in tools.items()}
        account = self._usage_log.open(role, node_id)
        in_dollars = self._task.budget.usd is not None
        upstream = Upstream(self._program, account, self._usage_log, self._secrets, allowance, needs_price=in_dollars)
        try:
            printed = await run_program(self._program, upstream, workspace, commands, system, brief.strip())
        except RequestLimitError as stop:
            printed = CommandOutput(stdout="", stderr="", code=0, trouble=str(stop))
        if printed.trouble and upstream.trouble:
            output = printed.stdout + printed.stderr[-OUTAGE_STDERR_CHARACTERS:]
            said = clip(output.strip(), OUTAGE_CHARACTERS)
            raise OutageError(f"{self._program.name} {printed.trouble}; {upstream.trouble}\n{said}")
        return printed


def _command_name(tool_name: str) -> str:
    return tool_name.replace("_", "-")


def _usage_line(name: str, tool: Tool) -> str:
    arguments = " ".join(tool.required).upper()
    return f"- `{_command_name(name)} {arguments}`: {tool.description}"


def _parsed(printed: CommandOutput, question: Question[T]) -> T:
    if printed.trouble:
        raise ValueError(f"it {printed.trouble}")
    reply = last_object(printed.stdout)
    if reply is None:
        raise ValueError("it is not one whole JSON object")
    return question.parse(reply)
