"""Any program as an agent: one JSON object in, and one on its last line out."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from sapwood.agents.context import briefs
from sapwood.agents.context.tree_view import tree_view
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
from sapwood.agents.replies import FREE_PLAN, ideas_in, notes_in, text_of
from sapwood.agents.skills.skill_set import COMMAND_ROOM
from sapwood.errors import OutageError
from sapwood.models.conversation import Conversation, last_object
from sapwood.models.usage import UsageLog
from sapwood.search.budget import Spend
from sapwood.search.tree import ROOT, Node, Tree
from sapwood.task.schema import Role, Task
from sapwood.text import clip

T = TypeVar("T")
NOT_STARTED = r"'?: (command not found|not found|No such file|Permission denied|\[Errno (2|13)\])"
TRIES = 3
STORED_CHARACTERS = 2_000_000


class CommandAgent:
    def __init__(self, task: Task, role: Role, usage_log: UsageLog) -> None:
        assert role.command
        self._task = task
        self._role = role
        self._command = role.command
        self._usage_log = usage_log

    async def attempt(self, bench: AttemptWorkspace) -> Report:
        node = bench.node
        brief = briefs.task_brief(self._task, bench) + bench.skills.brief(COMMAND_ROOM, can_read=False)
        brief += briefs.assignment(self._task, bench.tree, node)
        plan = node.plan.get(FREE_PLAN, "") if node.plan.keys() <= {FREE_PLAN} else node.plan
        request = {
            "goal": self._task.goal,
            "prompt": f"{brief}Edit the files to test this hypothesis, and nothing else.",
            "node": {"id": node.id, "hypothesis": node.hypothesis, "plan": plan},
        }
        printed, reply = await self._call(bench, "executor", node.id, request)
        # That the program itself is missing says nothing about the hypothesis.
        program = "|".join(map(re.escape, self._command.replace("'", " ").replace('"', " ").split()[:3]))
        if printed.code and re.search(f"({program}){NOT_STARTED}", printed.stderr[:1000].partition("\n")[0]):
            raise self._outage("executor", printed)
        failure = printed.trouble and f"The executor {printed.trouble}: {clip(printed.stderr.strip(), 600)}"
        summary = text_of(reply.get("summary")) if reply else clip(printed.stdout.strip(), 600)
        return Report(summary, text_of(reply.get("insight")), failure, printed.killed)

    async def think(self, agenda: CoordinatorRequest) -> CoordinatorReply:
        tree, thoughts = agenda.tree, CoordinatorReply()
        view = agenda.files.skills.brief(COMMAND_ROOM, can_read=False) + tree_view(self._task, agenda)

        async def step(name: str, about: str, read: Callable[[dict[str, Any]], T], **more: Any) -> T:
            return await self._step(agenda.files, about, read, step=name, view=view, **more)

        for node in agenda.reflect_on:
            thoughts.insights, thoughts.prune = await step(
                "reflect",
                node.id,
                lambda reply: (notes_in(reply, "insights", "insight"), notes_in(reply, "prune", "reason")),
                path=self._nodes(tree.path(node)),
            )
        if parent := agenda.parent:
            thoughts.ideas = await step(
                "ideate",
                parent.id,
                lambda reply: ideas_in({"hypotheses": []} | reply),
                count=agenda.count,
                parent=self._nodes([parent])[0],
                children=self._nodes(tree.children(parent)),
            )
        if agenda.choices:
            choices = self._nodes(list(agenda.choices))
            thoughts.choice = await step("select", ROOT, lambda reply: text_of(reply.get("node")), nodes=choices)
        return thoughts

    async def review(self, desk: AgentWorkspace, tree: Tree, change: Change) -> Review | None:
        def read(reply: dict[str, Any]) -> Review | None:
            if not isinstance(approve := reply.get("approve"), bool | None):
                raise ValueError('"approve" must be true or false')
            return None if approve is None else Review(approve, text_of(reply.get("reason")))

        request = {
            "step": "review",
            "view": tree_view(self._task, CoordinatorRequest(tree, desk)),
            "nodes": self._nodes(change.nodes),
            "diff": change.diff,
            "evaluator": {"command": briefs.dev_command(self._task), "files": change.evaluator},
            "dev": {"trunk": change.trunk_dev, "candidate": change.dev, "log": change.dev_log},
            "doubt": change.doubt,
        }
        return await self._step(desk, change.nodes[-1].id, read, **request)

    def _nodes(self, nodes: list[Node]) -> list[dict[str, Any]]:
        return [node.public() | ({} if self._task.search.insights else {"insight": None}) for node in nodes]

    async def _step(self, desk: AgentWorkspace, about: str, read: Callable[[dict[str, Any]], T], **request: Any) -> T:
        role = "reviewer" if request["step"] == "review" else "coordinator"
        for _ in range(TRIES):
            printed, reply = await self._call(desk, role, about, {"goal": self._task.goal, **request})
            if printed.trouble:
                raise self._outage("coordinator", printed)
            try:
                if not reply and request["step"] == "ideate" and printed.stdout.strip()[-2:] not in ("{}", ""):
                    raise ValueError(f"its last line is not a JSON object: {printed.stdout.strip()[-200:]!r}")
                return read(reply)
            except ValueError as error:
                problem = f"The coordinator's reply to {request['step']} can't be used: {error}."
            if request["step"] == "reflect":
                self._usage_log.note(problem)
                return read({})
        raise OutageError(problem)

    async def _call(
        self, desk: AgentWorkspace, role: str, about: str, request: dict[str, Any]
    ) -> tuple[CommandOutput, dict[str, Any]]:
        conversation = Conversation(self._usage_log.open(role, about))
        async with conversation.account.admit(None):
            return await self._run(desk, conversation, request)

    async def _run(
        self, desk: AgentWorkspace, conversation: Conversation, request: dict[str, Any]
    ) -> tuple[CommandOutput, dict[str, Any]]:
        reservation = conversation.account.reserve(Spend(requests=1))
        text = json.dumps(request)
        conversation.say("user", clip(text, STORED_CHARACTERS))
        printed = await desk.run(self._command, f"{text}\n")
        conversation.say("assistant", clip(printed.stdout + printed.stderr, STORED_CHARACTERS))
        last_line = printed.stdout.strip().rpartition("\n")[2].strip()
        reply = (last_object(last_line) if last_line.startswith("{") else None) or {}
        conversation.account.settle(reservation, self._spend(reply.get("usage")))
        return printed, reply

    def _spend(self, usage: Any) -> Spend:
        given = (usage.get(name) if isinstance(usage, dict) else 0 for name in ("input_tokens", "output_tokens"))
        sent, received = (int(n) if isinstance(n, int | float) and 0 < n < 1e12 else 0 for n in given)
        usd = self._role.price.of(sent, received) if self._role.price else None
        return Spend.of_request(sent, received, 0, usd, estimated=False)

    def _outage(self, role: str, printed: CommandOutput) -> OutageError:
        return OutageError(
            f"The {role}'s command, `{self._command}`, {printed.trouble}:\n{clip(printed.stderr.strip(), 1500)}\n"
            "It runs in the sandbox: files outside the repository need sandbox.read, and variables sandbox.env."
        )
