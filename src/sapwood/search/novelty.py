"""Notice an idea that the tree already holds."""

import re
from itertools import islice

from sapwood.search.tree import Node, Tree
from sapwood.text import likeness

# The share of their words that two ideas have in common, from which they are nearly the same.
NEAR_LIKENESS = 0.85
# Older ideas are checked for exact repeats alone, which keeps the cost flat.
RECENT_IDEAS = 200
FILLER = frozenset(["a", "an", "the", "of", "in", "we", "should", "will", "would", "can", "could", "by", "that"])
# Signed numbers, words and operators: what can tell one idea from another.
TOKEN = re.compile(r"-?\d+(?:\.\d+)?|\w+|[<>+*/]")
DIGITS = re.compile(r"\d+")


class Novelty:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        # The newest node with each normalized hypothesis. The root is no idea, so it counts as indexed.
        self._index: dict[str, Node] = {}
        self._nodes_indexed = 1

    def repeat_of(self, hypothesis: str, trunk: str) -> Node | None:
        """The same idea, waiting or already tried on this trunk. On another trunk it may fare differently."""
        self._index_new_nodes()
        same = self._index.get(_normalized(hypothesis))
        if same is None or same.status == "merged":
            return None
        if same.start not in (None, trunk):
            return None
        return same

    def near_repeat_of(self, hypothesis: str, trunk: str) -> Node | None:
        """Nearly the same words, and the same numbers. The change that made this trunk counts too."""
        numbers = DIGITS.findall(hypothesis)
        for node in islice(reversed(self._tree.nodes.values()), RECENT_IDEAS):
            if node.parent is None or not _is_current(node, trunk):
                continue
            is_alike = likeness(hypothesis, node.hypothesis) >= NEAR_LIKENESS
            if is_alike and DIGITS.findall(node.hypothesis) == numbers:
                return node
        return None

    def _index_new_nodes(self) -> None:
        nodes = self._tree.nodes.values()
        newest_first = list(islice(reversed(nodes), len(nodes) - self._nodes_indexed))
        for node in reversed(newest_first):
            self._index[_normalized(node.hypothesis)] = node
        self._nodes_indexed = len(nodes)


def _is_current(node: Node, trunk: str) -> bool:
    """Whether the idea has not started yet, was tried on this trunk, or made it."""
    return not node.start or trunk in (node.start, node.commit)


def _normalized(text: str) -> str:
    """Without case, punctuation and filler. The last word always stays, since it may be a name, as in "option a"."""
    tokens = TOKEN.findall(text.lower())
    kept = [token for token in tokens[:-1] if token not in FILLER]
    return " ".join(kept + tokens[-1:])
