"""A model as coordinator. Each call starts afresh, from a bounded view of the tree."""

from contextlib import suppress
from functools import partial
from typing import Any

from sapwood.agents.context import briefs
from sapwood.agents.context.tree_view import VIEW_CHARACTERS, tree_view
from sapwood.agents.interfaces import CoordinatorReply, CoordinatorRequest
from sapwood.agents.llm.coordinator_schemas import FULL_SCHEMA, small_schema
from sapwood.agents.llm.coordinator_tools import tree_tools
from sapwood.agents.llm.read_tool import read
from sapwood.agents.replies import ideas_in, notes_in, text_of
from sapwood.agents.skills.skill_set import ROOM, SMALL_ROOM
from sapwood.errors import OutageError
from sapwood.models.client import Client, NoToolsError
from sapwood.models.conversation import Conversation
from sapwood.models.structured import Question, UnusableReplyError, by_text, by_tool
from sapwood.models.tools import tools_from
from sapwood.search.tree import ROOT, Node
from sapwood.task.schema import Task
from sapwood.text import one_line

SMALL_VIEW_CHARACTERS = 3_000
PARENT_HYPOTHESIS_CHARACTERS = 300
PARENT_PLAN_CHARACTERS = 400


class ModelCoordinator:
    """A model without tools is taken to be small: it gets a shorter view, and fewer, bounded fields."""

    def __init__(self, task: Task, client: Client) -> None:
        self._task = task
        self._client = client

    async def think(self, request: CoordinatorRequest) -> CoordinatorReply:
        try:
            if self._client.calls_tools:
                with suppress(NoToolsError):
                    return await by_tool(self._client, self._conversation(request), self._full_question(request))
            return await by_text(self._client, self._conversation(request), self._small_question(request))
        except UnusableReplyError:
            # A run can do without a reflection or a choice, but not without ideas.
            if not request.parent:
                return CoordinatorReply()
            raise OutageError(
                f"The model {self._client.endpoint.label} gave no usable ideas, also when asked to repair its "
                "reply. `sapwood show 0 --transcript` shows what it said."
            ) from None

    def _conversation(self, request: CoordinatorRequest) -> Conversation:
        return Conversation(self._client.usage_log.open("coordinator", request.subject.id))

    def _full_question(self, request: CoordinatorRequest) -> Question[CoordinatorReply]:
        return Question(
            system=briefs.prompt("coordinator"),
            brief=brief_for(self._task, request, self._client.room),
            schema=FULL_SCHEMA,
            parse=partial(reply_to, request),
            tools=tools_from([read], request.files) | tree_tools(self._task, request),
        )

    def _small_question(self, request: CoordinatorRequest) -> Question[CoordinatorReply]:
        return Question(
            system=briefs.prompt("coordinator"),
            brief=brief_for(self._task, request, self._client.room, small=True),
            schema=small_schema(request, _to_revise(request)),
            parse=partial(reply_to, request),
        )


def brief_for(task: Task, request: CoordinatorRequest, room: int, *, small: bool = False) -> str:
    """`room` is the size that the whole conversation may reach."""
    if small:
        skills_room = SMALL_ROOM
        view_room = SMALL_VIEW_CHARACTERS
        # It has no tool to read the code with.
        code_room = room // 3
    else:
        skills_room = ROOM
        view_room = min(VIEW_CHARACTERS, room // 3)
        code_room = briefs.CODE_CHARACTERS
    code = briefs.code(request.files, code_room) if request.parent else ""
    return (
        briefs.task_brief(task, request.files)
        + request.files.skills.brief(skills_room, can_read=not small)
        + tree_view(task, request, view_room, code)
        + "\n\n"
        + briefs.section("Now", _instructions(request, small=small)).strip()
    )


def _instructions(request: CoordinatorRequest, *, small: bool) -> list[str]:
    lines = []
    if request.reflect_on:
        lines.append(f"Reflect on the new evidence: write insights for {', '.join(_to_revise(request))}.")
    if request.parent:
        lines.append(_ask_for_ideas(request.parent, request.count))
    elif not small:
        lines.append("Propose no hypotheses this time.")
    if request.choices:
        lines.append("Pick the waiting node to run next, weighing expected gain against what is still unknown.")
    return lines


def _ask_for_ideas(parent: Node, count: int) -> str:
    if parent.id == ROOT:
        return f"Propose {count} hypotheses, each a new direction"
    hypothesis = one_line(parent.hypothesis, PARENT_HYPOTHESIS_CHARACTERS)
    plan = briefs.plan(parent, PARENT_PLAN_CHARACTERS)
    return f"Propose {count} hypotheses, as children of {parent.id}: {hypothesis}\n{plan}".strip()


def _to_revise(request: CoordinatorRequest) -> list[str]:
    """The ids on each path up to the root. A leaf whose executor drew its own lesson needs no second one."""
    ids = []
    for leaf in request.reflect_on:
        path = briefs.lineage(request.tree, leaf)
        if leaf.lesson:
            path = path[:-1]
        ids += [node.id for node in reversed(path)]
    return list(dict.fromkeys(ids))


def reply_to(request: CoordinatorRequest, data: dict[str, Any]) -> CoordinatorReply:
    """Read what a model or a coding agent answered, to either schema."""
    return CoordinatorReply(
        insights=notes_in(data, "insights", "insight"),
        ideas=ideas_in(data) if request.parent else [],
        prune=notes_in(data, "prune", "reason"),
        choice=text_of(data.get("run_next")) or None,
    )
