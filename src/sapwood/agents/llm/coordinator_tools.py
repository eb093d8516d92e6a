"""What a coordinator can look up."""

from sapwood.agents.context import briefs, lessons
from sapwood.agents.interfaces import CoordinatorRequest
from sapwood.agents.llm.read_tool import reader
from sapwood.models.errors import RefusedError
from sapwood.models.tools import OUTPUT_CHARACTERS, Tool
from sapwood.task.schema import Task
from sapwood.text import clip, one_line


def lookups(agenda: CoordinatorRequest, task: Task) -> dict[str, Tool]:
    tree, desk = agenda.tree, agenda.files

    async def inspect(node: str) -> str:
        if (found := tree.nodes.get(node)) is None:
            raise RefusedError(f"there is no node {node!r}")
        facts = [
            briefs.headline(tree, found, 2000),
            briefs.plan(found, 1500),
            found.reason or "",
            found.summary,
        ]
        return (
            briefs.section("Node", [*facts, (found.insight or "") * task.search.insights])
            + briefs.section("Diff", [clip(desk.diff(found), OUTPUT_CHARACTERS)])
            + briefs.section("Dev log", [clip(desk.dev_log(found), OUTPUT_CHARACTERS)])
        )

    async def search(words: str) -> str:
        found = lessons.related(tree.finished, words, 8)
        learned = (one_line(lessons.lesson_of(node), 400) * task.search.insights for node in found)
        lines = (f"{briefs.headline(tree, node, 200)} {lesson}" for node, lesson in zip(found, learned, strict=True))
        return "\n".join(lines) or "No attempt matches."

    return {
        "read": reader(desk),
        "inspect": Tool("A node's plan, diff and dev log. 0 is the baseline.", inspect, {"node": str}),
        "search": Tool("Find earlier attempts and their lessons.", search, {"words": str}),
    }
