"""A model as coordinator. Each call starts afresh, from a bounded view of the tree."""

from typing import Any

from sapwood.agents.context import briefs
from sapwood.agents.context.tree_view import VIEW_CHARACTERS, tree_view
from sapwood.agents.interfaces import CoordinatorReply, CoordinatorRequest
from sapwood.agents.llm.coordinator_tools import lookups
from sapwood.agents.replies import ideas_in, notes_in, text_of
from sapwood.agents.skills.skill_set import ROOM, SMALL_ROOM
from sapwood.errors import OutageError
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation
from sapwood.models.structured import UnusableReplyError, structured
from sapwood.models.tools import shape
from sapwood.search.tree import ROOT
from sapwood.task.schema import Task
from sapwood.text import one_line

# A model without tools is small: it gets a shorter view and fewer, bounded fields.
SMALL_VIEW = 3_000


def _text(description: str, limit: int | None = None) -> dict[str, Any]:
    return {"type": "string", "description": description} | ({"maxLength": limit} if limit else {})


def _list(properties: dict[str, Any], required: list[str] | None = None) -> dict[str, Any]:
    return {"type": "array", "items": shape(properties, required)}


PRIOR = {"type": "number", "description": "chance of a real gain, 0 to 1"}
FULL_SCHEMA = shape(
    {
        "insights": _list({"node": str, "insight": _text("two sentences at most")}),
        "prune": _list({"node": str, "reason": str}),
        "hypotheses": _list(
            {
                "hypothesis": _text("one refutable claim"),
                "question": _text("what it would tell us"),
                "implementation": _text("what to change, and where"),
                "data_strategy": str,
                "pitfalls": str,
                "refuted_if": str,
                "rationale": _text("how it departs from its parent, and why"),
                "prior": PRIOR,
            },
            ["hypothesis", "implementation", "refuted_if", "rationale", "prior"],
        ),
        "run_next": _text("a node id, if asked"),
    },
    ["insights", "hypotheses"],
)


class ModelCoordinator:
    def __init__(self, task: Task, client: Client) -> None:
        self._task = task
        self._client = client

    async def think(self, agenda: CoordinatorRequest) -> CoordinatorReply:
        about = agenda.reflect_on[-1] if agenda.reflect_on else agenda.parent
        try:
            return await structured(
                self._client,
                lambda: Conversation(self._client.usage_log.open("coordinator", about.id if about else ROOT)),
                briefs.prompt("coordinator"),
                lambda: brief_for(self._task, agenda, self._client.room, full=self._client.calls_tools),
                lambda: FULL_SCHEMA if self._client.calls_tools else _small_schema(agenda),
                lambda reply: thoughts_in(reply, agenda),
                lookups(agenda, self._task),
            )
        except UnusableReplyError:
            if not agenda.parent:
                return CoordinatorReply()
            raise OutageError(
                f"The model {self._client.endpoint.label} gave no usable ideas, also when asked to repair its "
                "reply. `sapwood show 0 --transcript` shows what it said."
            ) from None


def brief_for(task: Task, agenda: CoordinatorRequest, room: int, *, full: bool = True) -> str:
    asks = []
    if agenda.reflect_on:
        asks.append(f"Reflect on the new evidence: write insights for {', '.join(_to_revise(agenda))}.")
    if parent := agenda.parent:
        where = (
            "each a new direction"
            if parent.id == ROOT
            else f"as children of {parent.id}: {one_line(parent.hypothesis, 300)}\n{briefs.plan(parent, 400)}"
        )
        asks.append(f"Propose {agenda.count} hypotheses, {where}".strip())
    elif full:
        asks.append("Propose no hypotheses this time.")
    if agenda.choices:
        asks.append("Pick the waiting node to run next, weighing expected gain against what is still unknown.")
    code = briefs.code(agenda.files, 4_000 if full else room // 3) if agenda.parent else ""
    return (
        briefs.task_brief(task, agenda.files)
        + agenda.files.skills.brief(ROOM if full else SMALL_ROOM, can_read=full)
        + tree_view(task, agenda, min(VIEW_CHARACTERS, room // 3) if full else SMALL_VIEW, code)
        + "\n\n"
        + briefs.section("Now", asks).strip()
    )


def _to_revise(agenda: CoordinatorRequest) -> list[str]:
    """Each path up to the root. A leaf whose executor drew its own lesson needs no second one."""
    paths = (briefs.lineage(agenda.tree, end)[: -1 if end.lesson else None] for end in agenda.reflect_on)
    return list({node.id: 0 for path in paths for node in reversed(path)})


def _small_schema(agenda: CoordinatorRequest) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    if agenda.reflect_on:
        parts["insights"] = shape({node: _text("what was learned", 160) for node in _to_revise(agenda)})
    if agenda.parent:
        # Asked how, a small model writes half a program, and the executor then copies its bugs.
        idea = {"hypothesis": _text("one change to the code", 200), "rationale": _text("why", 160), "prior": PRIOR}
        parts["hypotheses"] = _list(idea) | {"minItems": 1, "maxItems": agenda.count}
    if agenda.choices:
        parts["run_next"] = {"type": "string", "enum": [node.id for node in agenda.choices]}
    return shape(parts)


def thoughts_in(reply: dict[str, Any], agenda: CoordinatorRequest) -> CoordinatorReply:
    return CoordinatorReply(
        notes_in(reply, "insights", "insight"),
        ideas_in(reply) if agenda.parent else [],
        notes_in(reply, "prune", "reason"),
        text_of(reply.get("run_next")) or None,
    )
