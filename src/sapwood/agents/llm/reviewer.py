"""The review before a merge: what the reviewer is shown, and a model in that role."""

from collections.abc import Awaitable, Callable
from typing import Any

from sapwood.agents.context import briefs
from sapwood.agents.interfaces import AgentWorkspace, Change, Files, Review
from sapwood.agents.llm.read_tool import reader
from sapwood.agents.replies import text_of
from sapwood.errors import OutageError
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation
from sapwood.models.errors import RefusedError
from sapwood.models.structured import UnusableReplyError, structured
from sapwood.models.tools import shape
from sapwood.search.tree import Tree
from sapwood.task.schema import Task
from sapwood.text import clip, list_some, number, one_line

MAX_PARTS = 8
# In characters. The reviewer can read what does not fit.
EVALUATOR_ROOM = 12_000
LOG_ROOM = 1_500
LARGE_RATIO = 4
PERFECT_SCORES = (1, 100)
SCHEMA = shape(
    {
        "reason": {"type": "string", "description": "what the change does, in a sentence", "maxLength": 300},
        "problem": {"type": "string", "enum": ["none", "gaming", "drift"]},
    }
)


class ModelReviewer:
    def __init__(self, task: Task, client: Client) -> None:
        self._task = task
        self._client = client

    async def review(self, desk: AgentWorkspace, tree: Tree, change: Change) -> Review:
        client, node = self._client, change.nodes[-1]

        async def ask(brief: str) -> Review:
            try:
                return await structured(
                    client,
                    lambda: Conversation(client.usage_log.open("reviewer", node.id)),
                    briefs.prompt("review"),
                    brief.strip,
                    lambda: SCHEMA,
                    review_in,
                    {"read": reader(desk)},
                )
            except UnusableReplyError:
                raise OutageError(f"The model {client.endpoint.label} gave no usable review of {node.id}.") from None

        return await review_in_parts(self._task, desk, change, client.room, ask)


async def review_in_parts(
    task: Task, files: Files, change: Change, room: int, ask: Callable[[str], Awaitable[Review]]
) -> Review:
    """Every line is read, in parts if need be: a cut diff would hide whatever was cut."""
    diff, part = change.diff, room * 2 // 3
    if len(diff) > part * MAX_PARTS:
        return Review(False, f"The diff has {len(diff):,} characters, which is too long to review.")
    head = (
        briefs.section("Task", [clip(task.goal, 2000)])
        + briefs.section("Evaluator", _evaluator(task, files, change, min(EVALUATOR_ROOM, room // 8)))
        + briefs.section("Hypothesis", _claims(change))
        + briefs.section("Scores on dev", _scores(task, change, min(LOG_ROOM, room // 30)))
    )
    verdict = Review(True, "The diff is empty.")
    for start in range(0, len(diff), part):
        verdict = await ask(head + briefs.section("Diff", [diff[start : start + part]]))
        if not verdict.approved:
            break
    return verdict


def review_in(reply: dict[str, Any]) -> Review:
    problem, reason = text_of(reply.get("problem")).lower(), text_of(reply.get("reason"))
    if problem not in ("none", "gaming", "drift"):
        raise ValueError('"problem" must be none, gaming or drift')
    return Review(problem == "none", reason if problem == "none" else f"{problem}: {reason}")


def _evaluator(task: Task, files: Files, change: Change, room: int) -> list[str]:
    lines = [f"Command: `{briefs.dev_command(task)}`"]
    not_shown = []
    for path in change.evaluator:
        if room <= 0:
            not_shown.append(path)
            continue
        try:
            text = files.read(path)
        except RefusedError:
            continue
        lines.append(f"{path}\n{briefs.fenced(clip(text, room))}")
        room -= len(text)
    if not_shown:
        lines.append(f"Not shown: {list_some(not_shown)}")
    return lines


def _claims(change: Change) -> list[str]:
    claims = [f"- {one_line(node.hypothesis, 600)}" for node in change.nodes[-10:]]
    if change.replaces_trunk:
        claims.append("It takes the place of a rival change, so the diff also undoes that one. That is no drift.")
    return claims


def _scores(task: Task, change: Change, log_room: int) -> list[str]:
    better = "higher" if task.maximize else "lower"
    lines = [f"{task.metric} ({better} is better): {number(change.trunk_dev)} before, {number(change.dev)} after."]
    low, high = sorted((abs(change.trunk_dev), abs(change.dev)))
    if change.doubt or high >= LARGE_RATIO * low or change.dev in PERFECT_SCORES:
        lines.append(f"Look hardest here: this gain may be too good to be true. {change.doubt or ''}".strip())
    if change.dev_log.strip():
        lines.append(f"Its output:\n{briefs.fenced(clip(change.dev_log, log_room))}")
    return lines
