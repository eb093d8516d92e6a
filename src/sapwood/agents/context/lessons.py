"""Choose, from any number of lessons, the few that a bounded prompt quotes word for word."""

from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import islice

from sapwood.search.tree import Node, Tree
from sapwood.text import likeness, one_line, words

LESSON_CHARACTERS = 650


def lesson_of(node: Node) -> str:
    return node.lesson or node.reason or ""


def setbacks(tree: Tree, nodes: Iterable[Node]) -> Iterator[Node]:
    """The attempts that gained nothing. The trunk keeps a success, but only words keep these."""
    return (node for node in nodes if node.status != "merged" and (tree.gain(node) or 0) <= 0 and lesson_of(node))


def founding(nodes: Iterable[Node]) -> list[Node]:
    """The earliest, failures first: they mark the task's fixed walls, and revisions wear them away."""
    return sorted(islice(nodes, 20), key=lambda node: node.dev is not None)


def related(nodes: Iterable[Node], text: str, count: int) -> list[Node]:
    scored = ((max(likeness(text, node.hypothesis), likeness(text, lesson_of(node))), node) for node in nodes)
    return [node for score, node in nlargest(count, scored, key=lambda pair: pair[0]) if score]


def quote(nodes: Iterable[Node], room: int, quoted: list[Node]) -> list[str]:
    """Lines for as many as fit in `room`, passing over repeats of those in `quoted`, which it adds to."""
    lines = []
    for node in nodes:
        lesson = lesson_of(node)
        # One new word can be the whole lesson, so only a lesson with none is a repeat.
        says = {word for word in words(lesson) if not word.isdigit()}
        if any(node is other or says <= words(lesson_of(other)) for other in quoted):
            continue
        text = f"- {node.id} ({one_line(node.hypothesis, 70)}): {one_line(lesson, LESSON_CHARACTERS)}"
        if (room := room - len(text)) < 0:
            break
        lines.append(text)
        quoted.append(node)
    return lines


def for_approach(tree: Tree, node: Node, room: int, quoted: list[Node]) -> list[str]:
    """What someone working at `node` must know: its direction's first lessons, the closest, and the newest."""
    here = approach.finished if (approach := tree.approaches.get(node.approach)) else []
    # A bounded sample keeps a brief's cost flat. The coordinator's search covers the rest.
    everywhere = list(setbacks(tree, tree.finished[:100] + tree.finished[max(100, len(tree.finished) - 100) :]))
    lines = quote(founding(setbacks(tree, here)) or founding(everywhere), room * 2 // 3, quoted)
    rest = [*related(everywhere, node.hypothesis, 2), *islice(setbacks(tree, reversed(here)), 2)]
    return lines + quote(rest, room - sum(map(len, lines)), quoted)
