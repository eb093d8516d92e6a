"""The review before a merge: what the reviewer is shown, and a model in that role."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from sapwood.agents.context import briefs
from sapwood.agents.interfaces import AgentWorkspace, Change, Files, Review
from sapwood.agents.llm.read_tool import read
from sapwood.agents.replies import text_of
from sapwood.errors import OutageError
from sapwood.models.client import Client
from sapwood.models.errors import RefusedError
from sapwood.models.reply_schema import terse_schema
from sapwood.models.structured import Question, UnusableReplyError, structured
from sapwood.models.tools import tools_from
from sapwood.search.tree import Tree
from sapwood.task.schema import Task
from sapwood.text import clip, list_some, number, one_line

MAX_PARTS = 8
MAX_HYPOTHESES = 10
GOAL_CHARACTERS = 2_000
HYPOTHESIS_CHARACTERS = 600
# The reviewer can read what does not fit.
EVALUATOR_CHARACTERS = 12_000
LOG_CHARACTERS = 1_500
# A score that moves by this factor, or to one of these values, may be too good to be true.
LARGE_RATIO = 4
PERFECT_SCORES = (1, 100)

Problem = Literal["none", "gaming", "drift"]


class ReviewReply(BaseModel):
    """What a reviewer is asked to reply. `review_in` reads it, more leniently."""

    reason: str = Field(description="what the change does, in a sentence", max_length=300)
    problem: Problem


SCHEMA = terse_schema(ReviewReply)


class ModelReviewer:
    def __init__(self, task: Task, client: Client) -> None:
        self._task = task
        self._client = client

    async def review(self, workspace: AgentWorkspace, tree: Tree, change: Change) -> Review:
        client = self._client
        node = change.nodes[-1]

        async def ask(brief: str) -> Review:
            question = Question(
                system=briefs.prompt("review"),
                brief=brief.strip(),
                schema=SCHEMA,
                parse=review_in,
                tools=tools_from([read], workspace),
            )
            try:
                return await structured(client, question, role="reviewer", node=node.id)
            except UnusableReplyError:
                raise OutageError(f"The model {client.endpoint.label} gave no usable review of {node.id}.") from None

        return await review_in_parts(self._task, workspace, change, client.room, ask)


async def review_in_parts(
    task: Task, files: Files, change: Change, room: int, ask: Callable[[str], Awaitable[Review]]
) -> Review:
    """Every line is read, in parts if need be: a cut diff would hide whatever was cut.

    Of the `room` characters of a conversation, the diff gets two thirds, the evaluator at most an eighth, and the
    dev log at most a thirtieth.
    """
    diff = change.diff
    part_size = room * 2 // 3
    if len(diff) > part_size * MAX_PARTS:
        return Review(False, f"The diff has {len(diff):,} characters, which is too long to review.")
    background = (
        briefs.section("Task", [clip(task.goal, GOAL_CHARACTERS)])
        + briefs.section("Evaluator", _evaluator(task, files, change, min(EVALUATOR_CHARACTERS, room // 8)))
        + briefs.section("Hypothesis", _claims(change))
        + briefs.section("Scores on dev", _scores(task, change, min(LOG_CHARACTERS, room // 30)))
    )
    review = Review(True, "The diff is empty.")
    for start in range(0, len(diff), part_size):
        review = await ask(background + briefs.section("Diff", [diff[start : start + part_size]]))
        if not review.approved:
            break
    return review


def review_in(reply: dict[str, Any]) -> Review:
    problem = text_of(reply.get("problem")).lower()
    reason = text_of(reply.get("reason"))
    if problem not in get_args(Problem):
        raise ValueError('"problem" must be none, gaming or drift')
    if problem == "none":
        return Review(True, reason)
    return Review(False, f"{problem}: {reason}")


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
    claims = [f"- {one_line(node.hypothesis, HYPOTHESIS_CHARACTERS)}" for node in change.nodes[-MAX_HYPOTHESES:]]
    if change.replaces_trunk:
        claims.append("It takes the place of a rival change, so the diff also undoes that one. That is no drift.")
    return claims


def _scores(task: Task, change: Change, log_room: int) -> list[str]:
    metric = f"{task.metric} ({briefs.which_is_better(task)})"
    lines = [f"{metric}: {number(change.trunk_dev)} before, {number(change.dev)} after."]
    if _may_be_too_good(change):
        lines.append(f"Look hardest here: this gain may be too good to be true. {change.doubt or ''}".strip())
    if change.dev_log.strip():
        lines.append(f"Its output:\n{briefs.fenced(clip(change.dev_log, log_room))}")
    return lines


def _may_be_too_good(change: Change) -> bool:
    low, high = sorted((abs(change.trunk_dev), abs(change.dev)))
    return bool(change.doubt) or high >= LARGE_RATIO * low or change.dev in PERFECT_SCORES
