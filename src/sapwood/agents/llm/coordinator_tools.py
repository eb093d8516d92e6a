"""What a coordinator can look up, besides files. models/tools.py says how a function becomes a tool."""

from sapwood.agents.context import briefs, lessons
from sapwood.agents.interfaces import CoordinatorRequest
from sapwood.models.errors import RefusedError
from sapwood.models.tools import OUTPUT_CHARACTERS, Tool, tools_from
from sapwood.task.schema import Task
from sapwood.text import clip, one_line

PLAN_CHARACTERS = 1500
MATCHES = 8
MATCH_HYPOTHESIS_CHARACTERS = 200
MATCH_LESSON_CHARACTERS = 400


def tree_tools(task: Task, request: CoordinatorRequest) -> dict[str, Tool]:
    return tools_from([inspect, search], task, request)


async def inspect(task: Task, request: CoordinatorRequest, node: str) -> str:
    """A node's plan, diff and dev log. 0 is the baseline."""
    found = request.tree.nodes.get(node)
    if found is None:
        raise RefusedError(f"there is no node {node!r}")
    facts = [
        briefs.headline(request.tree, found, briefs.HYPOTHESIS_CHARACTERS),
        briefs.plan(found, PLAN_CHARACTERS),
        found.reason or "",
        found.summary,
    ]
    if task.search.insights and found.insight:
        facts.append(found.insight)
    return (
        briefs.section("Node", facts)
        + briefs.section("Diff", [clip(request.files.diff(found), OUTPUT_CHARACTERS)])
        + briefs.section("Dev log", [clip(request.files.dev_log(found), OUTPUT_CHARACTERS)])
    )


async def search(task: Task, request: CoordinatorRequest, words: str) -> str:
    """Find earlier attempts and their lessons."""
    lines = []
    for node in lessons.related(request.tree.finished, words, MATCHES):
        lesson = ""
        if task.search.insights:
            lesson = one_line(lessons.lesson_of(node), MATCH_LESSON_CHARACTERS)
        lines.append(f"{briefs.headline(request.tree, node, MATCH_HYPOTHESIS_CHARACTERS)} {lesson}")
    return "\n".join(lines) or "No attempt matches."
