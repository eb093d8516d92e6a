import random

import pytest

from sapwood.agents.context import briefs
from sapwood.agents.context.tree_view import tree_view
from sapwood.agents.interfaces import CoordinatorRequest
from sapwood.search.tree import Tree
from sapwood.task.load import build_task
from testbed.workload import LESSON, prose

TASK = build_task({"goal": "g", "direction": "maximize", "evaluate": {"dev": "true"}}, {}, "the task")


def grown(size, planted, status, varied):
    """A random tree of long texts, in which attempt number `planted` ends in `status` and teaches the lesson."""
    rng, tree = random.Random(size), Tree("g", maximize=True, baseline=0)
    for number in range(1, size + 1):
        node = tree.add(rng.choice([tree.root, *tree.finished[-3:]]), prose(rng, 500))
        tree.move(node, "running")
        text = prose(rng if varied else random.Random(0), 300)
        node.lesson = f"{text[:220]} {LESSON}" if number == planted else f"{number} {text}"
        node.insight, node.summary, node.start_dev = prose(rng, 300), prose(rng, 1500), 0
        ending = status if number == planted else "merged" if number % 3 == 0 else "done"
        node.dev = {"failed": None, "done": -1, "merged": 1}[ending]
        tree.move(node, ending)
    return tree, tree.finished[planted - 1]


@pytest.mark.parametrize(
    ("planted", "status", "varied"), [(1, "done", True), (5, "done", True), (20, "failed", True), (20, "done", False)]
)
def test_an_early_lesson_outlives_a_thousand_nodes_in_a_bounded_view(planted, status, varied):
    tree, teacher = grown(1000, planted, status, varied)
    last = tree.finished[-1]
    for agenda in (
        CoordinatorRequest(tree, None, (last,), last, 3),
        CoordinatorRequest(tree, None, tuple(tree.finished[-4:]), tree.root, 3),
    ):
        view = tree_view(TASK, agenda)
        assert LESSON in view and len(view) <= 12_000
        assert last.summary[:100] in view
    brief = briefs.assignment(TASK, tree, tree.add(tree[teacher.approach], "Something else"))
    assert LESSON in brief and len(brief) <= 5_000


def test_the_view_lists_the_directions_that_paid_and_the_newest():
    tree = Tree("g", maximize=True, baseline=0)
    attempts = [("0", "merged" if number == 7 else "done") for number in range(1, 21)]
    for parent, status in (*attempts, ("7", "merged"), ("9", "done")):
        tree.move(node := tree.add(tree[parent], "An idea"), "running")
        tree.move(node, status)
    view = tree_view(TASK, CoordinatorRequest(tree, None, (), tree.root, 3))
    *listed, more = view.partition("## Directions\n")[2].partition("\n\n")[0].splitlines()
    assert [int(text.split()[1]) for text in listed] == [1, 2, 3, 4, 7, 9, 17, 18, 19, 20]
    assert (listed[4], more) == ("- 7 [2 tried, 2 merged] An idea", "(10 more)")
