"""Notice an idea that the tree already holds."""

import re
from itertools import islice

from sapwood.search.tree import Node, Tree
from sapwood.text import likeness

NEAR = 0.85
# Older ideas are checked for exact repeats alone, which keeps the cost flat.
RECENT = 200
FILLER = frozenset(["a", "an", "the", "of", "in", "we", "should", "will", "would", "can", "could", "by", "that"])


def _essence(text: str) -> str:
    words = re.findall(r"-?\d+(?:\.\d+)?|\w+|[<>+*/]", text.lower())
    return " ".join(word for index, word in enumerate(words) if word not in FILLER or index == len(words) - 1)


class Novelty:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._by_essence: dict[str, Node] = {}
        self._indexed = 1

    def repeat_of(self, hypothesis: str, trunk: str) -> Node | None:
        """The same idea, waiting or already tried on this trunk. On another trunk it may fare differently."""
        nodes = self._tree.nodes.values()
        for node in reversed(list(islice(reversed(nodes), len(nodes) - self._indexed))):
            self._by_essence[_essence(node.hypothesis)] = node
        self._indexed = len(nodes)
        twin = self._by_essence.get(_essence(hypothesis))
        return twin if twin and twin.status != "merged" and twin.start in (None, trunk) else None

    def near_repeat_of(self, hypothesis: str, trunk: str) -> Node | None:
        """Nearly the same words, and the same numbers. The change that made this trunk counts too."""
        numbers = re.findall(r"\d+", hypothesis)
        for node in islice(reversed(self._tree.nodes.values()), RECENT):
            current = node.parent and trunk in (node.start or trunk, node.commit)
            alike = current and likeness(hypothesis, node.hypothesis) >= NEAR
            if alike and re.findall(r"\d+", node.hypothesis) == numbers:
                return node
        return None
