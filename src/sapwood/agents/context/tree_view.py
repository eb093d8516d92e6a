"""What the coordinator sees of the tree. Stable parts come first, so that prompt caches hit."""

from collections.abc import Sequence
from itertools import islice
from operator import attrgetter

from sapwood.agents.context import lessons
from sapwood.agents.context.briefs import guidance, headline, lineage, prior_work, round_scores, section, within
from sapwood.agents.interfaces import CoordinatorRequest
from sapwood.search.tree import Approach, Node, Tree
from sapwood.task.schema import Task
from sapwood.text import clip, number, one_line

VIEW_CHARACTERS = 11_500
# Each section's room in a view of that size. In a smaller view, all shrink alike.
PRIOR_WORK_ROOM = 2400
STANDING_LESSONS_ROOM = 3600
MERGED_ROOM = 500
APPROACHES_ROOM = 1100
APPROACH_LESSONS_ROOM = 1500
CHILDREN_ROOM = 600
WAITING_ROOM = 700
INSIGHTS_ROOM = 1700
EVIDENCE_ROOM = 2200

MERGED_HYPOTHESIS_CHARACTERS = 90
APPROACH_HYPOTHESIS_CHARACTERS = 85
ROOT_INSIGHT_CHARACTERS = 600
INSIGHT_CHARACTERS = 350

# A list holds no more nodes than this, so a view costs the same at any size of tree.
LISTED_NODES = 20
# About this many of the parent's children fit their section, so they are not listed again as waiting.
CHILDREN_THAT_FIT = 4
MOST_MERGED_APPROACHES = 5
NEWEST_APPROACHES = 6
LISTED_ROUNDS = 8


def tree_view(task: Task, request: CoordinatorRequest, room: int = VIEW_CHARACTERS, code: str = "") -> str:
    """Step 1, observe: what the coordinator sees, within `room` characters at any size of tree.

    `code` is extra. It goes after the standing lessons, which change less often than it does.
    """
    sections = _Sections(request, scale=room / VIEW_CHARACTERS, with_insights=task.search.insights)
    plans_ahead = bool(request.parent or request.choices)

    stable = guidance(request.tree)
    if plans_ahead:
        stable += sections.prior_work()
    stable += sections.standing_lessons()

    changing = ""
    if plans_ahead:
        changing += sections.merged()
        changing += sections.approaches()
        changing += sections.approach_lessons()
        changing += sections.children_and_waiting()
    changing += sections.insights_on_path()
    changing += sections.new_evidence()
    changing += _totals(request.tree)
    return stable + code + clip(changing, room - len(stable))


class _Sections:
    """The sections of one view. A lesson is quoted only in the first that is asked for."""

    def __init__(self, request: CoordinatorRequest, *, scale: float, with_insights: bool) -> None:
        self._request = request
        self._tree = request.tree
        self._scale = scale
        self._with_insights = with_insights
        self._already_quoted = list(request.reflect_on)

    def prior_work(self) -> str:
        return prior_work(self._tree, self._scaled(PRIOR_WORK_ROOM))

    def standing_lessons(self) -> str:
        if not self._with_insights:
            return ""
        setbacks = lessons.earliest_setbacks(self._tree)
        lines = lessons.quote(setbacks, self._scaled(STANDING_LESSONS_ROOM), self._already_quoted)
        return section("Standing lessons", lines)

    def merged(self) -> str:
        newest = islice(reversed(self._tree.merged), LISTED_NODES)
        lines = [headline(self._tree, node, MERGED_HYPOTHESIS_CHARACTERS) for node in newest]
        return self._fitted("Merged, newest first", lines, MERGED_ROOM)

    def approaches(self) -> str:
        """Those with the most merges, and those tried last."""
        every = self._tree.approaches.values()
        most_merged = sorted(every, key=attrgetter("merges"), reverse=True)[:MOST_MERGED_APPROACHES]
        newest = sorted(every, key=attrgetter("latest"), reverse=True)[:NEWEST_APPROACHES]
        chosen = {approach.id for approach in most_merged + newest}
        lines = [self._approach_line(self._tree.approaches[each]) for each in sorted(chosen, key=int)]
        if len(every) > len(chosen):
            lines.append(f"({len(every) - len(chosen)} more)")
        return self._fitted("Directions", lines, APPROACHES_ROOM)

    def approach_lessons(self) -> str:
        parent = self._parent_in_an_approach()
        if parent is None or not self._with_insights:
            return ""
        lines = lessons.for_approach(self._tree, parent, self._scaled(APPROACH_LESSONS_ROOM), self._already_quoted)
        return section("Lessons in this direction", lines)

    def children_and_waiting(self) -> str:
        tree = self._tree
        children = []
        if parent := self._parent_in_an_approach():
            children = [tree[child] for child in islice(reversed(parent.children), LISTED_NODES)]
        waiting = list(self._request.choices)
        if not waiting:
            waiting = [*tree.running.values(), *islice(reversed(tree.pending.values()), LISTED_NODES)]

        child_lines = [headline(tree, node) for node in children]
        waiting_lines = [headline(tree, node) for node in waiting if node not in children[:CHILDREN_THAT_FIT]]
        text = self._fitted("Children of the parent, newest first", child_lines, CHILDREN_ROOM)
        return text + self._fitted("Waiting or running", waiting_lines, WAITING_ROOM)

    def insights_on_path(self) -> str:
        if not self._with_insights:
            return ""
        evidence = self._request.reflect_on
        ends = list(evidence)
        if self._request.parent:
            ends.append(self._request.parent)
        on_path: list[Node] = []
        for end in ends:
            for node in lineage(self._tree, end):
                if node not in evidence and node not in on_path:
                    on_path.append(node)
        return self._fitted("Insights on the path", [self._with_insight(node) for node in on_path], INSIGHTS_ROOM)

    def new_evidence(self) -> str:
        evidence = self._request.reflect_on
        if not evidence:
            return ""
        room_each = int(EVIDENCE_ROOM * self._scale / len(evidence))
        return section("New evidence", [self._evidence(node, room_each) for node in evidence])

    def _scaled(self, room: int) -> int:
        return int(room * self._scale)

    def _fitted(self, title: str, lines: Sequence[str], room: int) -> str:
        return section(title, within(lines, self._scaled(room)))

    def _parent_in_an_approach(self) -> Node | None:
        """The node to propose children of, unless it is the root."""
        parent = self._request.parent
        if parent and parent.parent:
            return parent
        return None

    def _approach_line(self, approach: Approach) -> str:
        node = self._tree[approach.id]
        record = f"{len(approach.finished)} tried, {approach.merges} merged"
        if node.status == "pruned":
            record += ", pruned"
        return f"- {approach.id} [{record}] {one_line(node.hypothesis, APPROACH_HYPOTHESIS_CHARACTERS)}"

    def _with_insight(self, node: Node) -> str:
        if node is self._tree.root:
            head = f"- {node.id} (the whole task)"
            insight = one_line(node.insight, ROOT_INSIGHT_CHARACTERS)
        else:
            head = headline(self._tree, node)
            insight = one_line(node.insight, INSIGHT_CHARACTERS)
        return f"{head}\n  insight: {insight or 'none yet'}"

    def _evidence(self, node: Node, room: int) -> str:
        """The report gets a third of the room, and each other text a fifth."""
        facts = {
            "rounds": round_scores(node.rounds[-LISTED_ROUNDS:]),
            "verdict": one_line(node.reason, room // 5),
            "report": one_line(node.summary, room // 3),
        }
        if self._with_insights:
            facts["executor's insight"] = one_line(node.lesson, room // 5)
        lines = [f"  {name}: {text}" for name, text in facts.items() if text]
        return "\n".join([headline(self._tree, node, room // 5), *lines])


def _totals(tree: Tree) -> str:
    return (
        f"Baseline dev {number(tree.root.dev)}; trunk dev {number(tree.trunk.dev)}; "
        f"{len(tree.finished)} attempts, {len(tree.merged)} merged."
    )
