"""What the coordinator sees of the tree."""

from collections.abc import Sequence
from itertools import islice
from operator import attrgetter

from sapwood.agents.context import lessons
from sapwood.agents.context.briefs import guidance, headline, lineage, prior_work, section, within
from sapwood.agents.interfaces import CoordinatorRequest
from sapwood.search.tree import Node, Tree
from sapwood.task.schema import Task
from sapwood.text import clip, number, one_line

VIEW_CHARACTERS = 11_500


def tree_view(task: Task, agenda: CoordinatorRequest, room: int = VIEW_CHARACTERS, code: str = "") -> str:
    """Step 1, observe: what the coordinator sees, within `room` characters at any size of tree.

    `code` is extra. It goes after the standing lessons, which change less often than it does.
    """
    tree, parent, evidence = agenda.tree, agenda.parent, agenda.reflect_on
    scale, learns, plans = room / VIEW_CHARACTERS, task.search.insights, bool(parent or agenda.choices)
    known, quoted = lessons.founding(lessons.setbacks(tree, tree.finished[:100])) * learns, list(evidence)
    standing = guidance(tree) + prior_work(tree, int(2400 * scale)) * plans
    standing += section("Standing lessons", lessons.quote(known, int(3600 * scale), quoted))
    local = lessons.for_approach(tree, parent, int(1500 * scale), quoted) if learns and parent and parent.parent else []
    ends = (*evidence, *([parent] if parent else ())) * learns
    above = {node.id: node for end in ends for node in lineage(tree, end) if node not in evidence}
    siblings = [tree[child] for child in parent.children[:-21:-1]] if parent and parent.parent else []
    waiting = agenda.choices or [*tree.running.values(), *islice(reversed(tree.pending.values()), 20)]

    def fitted(title: str, lines: Sequence[str], share: int) -> str:
        return section(title, within(lines, int(share * scale)))

    frontier = plans * (
        fitted("Merged, newest first", [headline(tree, node, 90) for node in tree.merged[:-21:-1]], 500)
        + fitted("Directions", _approaches(tree) if plans else [], 1100)
        + section("Lessons in this direction", local)
        + fitted("Children of the parent, newest first", [headline(tree, node) for node in siblings], 600)
        + fitted("Waiting or running", [headline(tree, node) for node in waiting if node not in siblings[:4]], 700)
    )
    news = (
        fitted("Insights on the path", [_with_insight(tree, node) for node in above.values()], 1700)
        + section("New evidence", [_evidence(tree, node, len(evidence), scale, learns) for node in evidence])
        + f"Baseline dev {number(tree.root.dev)}; trunk dev {number(tree.trunk.dev)}; "
        + f"{len(tree.finished)} attempts, {len(tree.merged)} merged."
    )
    return standing + code + clip(frontier + news, room - len(standing))


def _with_insight(tree: Tree, node: Node) -> str:
    head = f"- {node.id} (the whole task)" if node is tree.root else headline(tree, node)
    return f"{head}\n  insight: {one_line(node.insight, 600 if node is tree.root else 350) or 'none yet'}"


def _evidence(tree: Tree, node: Node, among: int, scale: float, learns: bool) -> str:
    room = int(2200 * scale / among)
    facts = {
        "rounds": ", ".join("failed" if each.dev is None else number(each.dev) for each in node.rounds[-8:]),
        "verdict": one_line(node.reason, room // 5),
        "report": one_line(node.summary, room // 3),
        "executor's insight": one_line(node.lesson, room // 5) * learns,
    }
    return headline(tree, node, room // 5) + "".join(f"\n  {name}: {text}" for name, text in facts.items() if text)


def _approaches(tree: Tree) -> list[str]:
    every = tree.approaches.values()
    paid, newest = (sorted(every, key=attrgetter(rank), reverse=True) for rank in ("merges", "latest"))
    chosen = {int(each.id): each for each in paid[:5] + newest[:6]}
    lines = [
        f"- {each.id} [{len(each.finished)} tried, {each.merges} merged"
        f"{', pruned' if tree[each.id].status == 'pruned' else ''}] {one_line(tree[each.id].hypothesis, 85)}"
        for _, each in sorted(chosen.items())
    ]
    return lines + [f"({len(every) - len(chosen)} more)"] * (len(every) > len(chosen))
