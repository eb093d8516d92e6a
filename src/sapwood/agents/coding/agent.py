"""A coding agent as executor, coordinator and reviewer, with the briefs that a model gets."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sapwood.agents.coding.gateway import run_program
from sapwood.agents.coding.programs import Program
from sapwood.agents.coding.upstream import AllowanceSpentError, Upstream
from sapwood.agents.context import briefs
from sapwood.agents.interfaces import (
    AgentWorkspace,
    AttemptWorkspace,
    Change,
    CommandOutput,
    CoordinatorReply,
    CoordinatorRequest,
    Report,
    Review,
)
from sapwood.agents.llm import coordinator
from sapwood.agents.llm import reviewer as review
from sapwood.agents.llm.coordinator_tools import lookups
from sapwood.agents.llm.executor import NO_ROUNDS, executor_brief, report_in
from sapwood.errors import OutageError
from sapwood.models.conversation import last_object
from sapwood.models.tools import Tool
from sapwood.models.usage import UsageLog
from sapwood.search.tree import ROOT, Tree
from sapwood.task.schema import Task
from sapwood.task.secrets import Secrets
from sapwood.text import clip

T = TypeVar("T")
ROOM = 120_000
# Requests to the model: for a round or an answer, and for the report once no round is left.
REQUESTS, LAST_REQUESTS = 40, 3
TRIES = 2
EXECUTING = f"""`evaluate` is a shell command. Give it no time-out; if one cuts it off, `last-result` prints its \
result. You are stopped after {REQUESTS} turns without an evaluate. There is no git, and nobody to ask."""


class CodingAgent:
    def __init__(self, task: Task, program: Program, usage_log: UsageLog, secrets: Secrets) -> None:
        self._task, self._program, self._usage_log, self._secrets = task, program, usage_log, secrets

    async def attempt(self, bench: AttemptWorkspace) -> Report:
        task, node, results = self._task, bench.node, ["Nothing has been evaluated yet."]

        async def evaluate() -> str:
            if not bench.rounds_left:
                return NO_ROUNDS
            results.append((await bench.evaluate()).text)
            return results[-1]

        async def last_result() -> str:
            return results[-1]

        brief = executor_brief(task, bench)
        if node.rounds:
            brief += "\n\nThis attempt was interrupted. The files hold your edits up to its last round."
        printed = await self._run(
            bench,
            "executor",
            node.id,
            f"{briefs.prompt('executor', rounds=task.search.rounds)}\n\n{EXECUTING}",
            brief,
            {"evaluate": Tool("", evaluate), "last-result": Tool("", last_result)},
            lambda: (len(node.rounds), REQUESTS if bench.rounds_left else LAST_REQUESTS),
        )
        if not printed.trouble:
            return report_in(printed.stdout)
        ending = f"{self._program.name} {printed.trouble}."
        broke = printed.code and all(each.dev is None for each in node.rounds)
        if not broke:
            return Report(ending)
        return Report(ending, failure=f"{ending} {printed.stderr.strip()[-600:]}", killed=printed.killed)

    async def think(self, agenda: CoordinatorRequest) -> CoordinatorReply:
        about = agenda.reflect_on[-1] if agenda.reflect_on else agenda.parent
        tools = {name: tool for name, tool in lookups(agenda, self._task).items() if name != "read"}
        usage = (f"- `{name} {' '.join(tool.required).upper()}`: {tool.description}" for name, tool in tools.items())
        return await self._ask(
            agenda.files,
            "coordinator",
            about.id if about else ROOT,
            f"{briefs.prompt('coordinator')}\n\n{briefs.section('Shell commands', usage)}",
            coordinator.brief_for(self._task, agenda, ROOM),
            coordinator.FULL_SCHEMA,
            lambda reply: coordinator.thoughts_in(reply, agenda),
            tools,
        )

    async def review(self, desk: AgentWorkspace, tree: Tree, change: Change) -> Review:
        async def ask(brief: str) -> Review:
            system, about = briefs.prompt("review"), change.nodes[-1].id
            return await self._ask(desk, "reviewer", about, system, brief, review.SCHEMA, review.review_in, {})

        return await review.review_in_parts(self._task, desk, change, ROOM, ask)

    async def _ask(
        self,
        desk: AgentWorkspace,
        role: str,
        about: str,
        system: str,
        brief: str,
        schema: dict[str, Any],
        parse: Callable[[dict[str, Any]], T],
        tools: Mapping[str, Tool],
    ) -> T:
        system = f"{system.strip()}\n\nChange no file. Your last message is JSON alone, to this schema: "
        for _ in range(TRIES):
            printed = await self._run(desk, role, about, system + json.dumps(schema), brief, tools)
            try:
                if printed.trouble or (reply := last_object(printed.stdout)) is None:
                    raise ValueError(f"it {printed.trouble or 'is not one whole JSON object'}")
                return parse(reply)
            except ValueError as error:
                problem = str(error)
                brief += f"\n\nAn earlier answer could not be used: {problem}."
        raise OutageError(
            f"{self._program.name} gave no usable answer as {role}: {problem}. "
            f"`sapwood show {about} --transcript` shows what it said."
        )

    async def _run(
        self,
        desk: AgentWorkspace,
        role: str,
        about: str,
        system: str,
        brief: str,
        tools: Mapping[str, Tool],
        allowance: Callable[[], tuple[int, int]] = lambda: (0, REQUESTS),
    ) -> CommandOutput:
        if desk.skills.skills and role != "reviewer":
            system = f"The shell command `read-skill PATH` prints a path that starts with skill:\n\n{system}"
            tools = {
                **tools,
                "read-skill": Tool("", lambda path: asyncio.to_thread(desk.skills.read, path), {"path": str}),
            }
        account, in_dollars = self._usage_log.open(role, about), self._task.budget.usd is not None
        upstream = Upstream(self._program, account, self._usage_log, self._secrets, allowance, needs_price=in_dollars)
        try:
            printed = await run_program(self._program, upstream, desk, tools, system, brief.strip())
        except AllowanceSpentError as stop:
            printed = CommandOutput("", "", 0, str(stop))
        if printed.trouble and upstream.trouble:
            said = clip((printed.stdout + printed.stderr[-1000:]).strip(), 1500)
            raise OutageError(f"{self._program.name} {printed.trouble}; {upstream.trouble}\n{said}")
        return printed
