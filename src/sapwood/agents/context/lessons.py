"""Choose, from any number of lessons, the few that a bounded prompt quotes word for word."""

from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import islice
from operator import itemgetter

from sapwood.search.tree import Node, Tree
from sapwood.text import likeness, one_line, words

LESSON_CHARACTERS = 650
HYPOTHESIS_CHARACTERS = 70
# How many attempts are read at each end of the run. That keeps a brief's cost flat, and the coordinator's search
# covers the rest.
SAMPLED_ATTEMPTS = 100
# How many lessons of each kind a brief may quote.
EARLIEST_LESSONS = 20
CLOSEST_LESSONS = 2
NEWEST_LESSONS = 2


def lesson_of(node: Node) -> str:
    return node.lesson or node.reason or ""


def setbacks(tree: Tree, nodes: Iterable[Node]) -> Iterator[Node]:
    """The attempts that gained nothing. The trunk keeps a success, but only words keep these."""
    for node in nodes:
        gained_nothing = node.status != "merged" and (tree.gain(node) or 0) <= 0
        if gained_nothing and lesson_of(node):
            yield node


def earliest(nodes: Iterable[Node]) -> list[Node]:
    """The first few, failures first. They show what the task never allows, which revised insights come to omit."""
    return sorted(islice(nodes, EARLIEST_LESSONS), key=lambda node: node.dev is not None)


def earliest_setbacks(tree: Tree) -> list[Node]:
    return earliest(setbacks(tree, tree.finished[:SAMPLED_ATTEMPTS]))


def related(nodes: Iterable[Node], text: str, count: int) -> list[Node]:
    """Up to `count` nodes whose hypothesis or lesson shares words with `text`, the closest first."""
    scored = []
    for node in nodes:
        score = max(likeness(text, node.hypothesis), likeness(text, lesson_of(node)))
        if score:
            scored.append((score, node))
    return [node for _, node in nlargest(count, scored, key=itemgetter(0))]


def quote(nodes: Iterable[Node], room: int, already_quoted: list[Node]) -> list[str]:
    """Lines for as many as fit in `room`, passing over repeats of those in `already_quoted`, which it adds to."""
    lines = []
    for node in nodes:
        if _is_repeat(node, already_quoted):
            continue
        hypothesis = one_line(node.hypothesis, HYPOTHESIS_CHARACTERS)
        text = f"- {node.id} ({hypothesis}): {one_line(lesson_of(node), LESSON_CHARACTERS)}"
        room -= len(text)
        if room < 0:
            break
        lines.append(text)
        already_quoted.append(node)
    return lines


def _is_repeat(node: Node, already_quoted: list[Node]) -> bool:
    """One new word can be the whole lesson, so only a lesson with none is a repeat."""
    own_words = {word for word in words(lesson_of(node)) if not word.isdigit()}
    return any(node is other or own_words <= words(lesson_of(other)) for other in already_quoted)


def for_approach(tree: Tree, node: Node, room: int, already_quoted: list[Node]) -> list[str]:
    """What someone working at `node` must know: its approach's first lessons, the closest, and the newest."""
    approach = tree.approaches.get(node.approach)
    in_approach = approach.finished if approach else []
    everywhere = list(setbacks(tree, _first_and_last(tree.finished)))

    first = earliest(setbacks(tree, in_approach)) or earliest(everywhere)
    lines = quote(first, room * 2 // 3, already_quoted)

    closest = related(everywhere, node.hypothesis, CLOSEST_LESSONS)
    newest = islice(setbacks(tree, reversed(in_approach)), NEWEST_LESSONS)
    room_left = room - sum(map(len, lines))
    return lines + quote([*closest, *newest], room_left, already_quoted)


def _first_and_last(attempts: list[Node]) -> list[Node]:
    last_start = max(SAMPLED_ATTEMPTS, len(attempts) - SAMPLED_ATTEMPTS)
    return attempts[:SAMPLED_ATTEMPTS] + attempts[last_start:]
