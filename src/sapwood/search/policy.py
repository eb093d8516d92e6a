"""The ask-and-tell interface between the loop and whatever allocates the budget."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sapwood.search.tree import Node, Tree

# The code that an attempt starts from.
# trunk: the best admitted commit.
# stack: the trunk plus the parent's change, where the parent is `done` (kept but unmerged).
# parent: the nearest scored ancestor's own commit. The result replaces the trunk if it is better.
Start = Literal["trunk", "stack", "parent"]


@dataclass(frozen=True, slots=True)
class Try:
    """Run a pending node."""

    node: str
    start: Start = "trunk"


@dataclass(frozen=True, slots=True)
class Expand:
    """Ask the coordinator for children. It may give more, or none, which marks the parent exhausted."""

    parent: str
    count: int


@dataclass(frozen=True, slots=True)
class Choose:
    """Let the coordinator pick one of these pending nodes. With no opinion, the first runs."""

    nodes: tuple[str, ...]
    start: Start = "trunk"


@dataclass(frozen=True, slots=True)
class Prune:
    """Close a node and the untried ideas below it. The reason is recorded, and shown to people and agents."""

    node: str
    reason: str


Move = Try | Expand | Choose


@dataclass(frozen=True, slots=True)
class Outlook:
    """What a policy knows beside the tree. Costs are shares of the whole budget."""

    # Of the scarcest resource: 1 at the start, and 0 at the end.
    share_left: float
    # Means so far, and zero until there is one. An idea is free under a budget of attempts alone.
    attempt_cost: float = 0.0
    idea_cost: float = 0.0
    # The standard deviation of one dev score, and zero for a deterministic evaluator.
    noise: float = 0.0
    workers: int = 1
    # Parents whose children are being thought up right now.
    expanding: frozenset[str] = frozenset()


class Policy(ABC):
    """Decides what each free worker does next. To write one, subclass this and implement `ask`.

    - Read `self.tree`, but never change it. The loop carries out the moves.
    - Draw random numbers from `self.rng` alone, so that a seed repeats a run.
    - All state must follow from `tell`: a resumed run builds a new policy and tells it `tree.finished`.
    """

    # Whether the coordinator's own prunings are carried out.
    coordinator_prunes = True

    def __init__(self, tree: Tree, rng: random.Random) -> None:
        self.tree = tree
        self.rng = rng

    @abstractmethod
    def ask(self, outlook: Outlook) -> Move | None:
        """The next move for a free worker. None means wait, and ends the run if nothing is in flight.

        Try only a pending node. Never expand one that is pruned, exhausted or in `outlook.expanding`.
        """

    def tell(self, node: Node) -> Sequence[Prune]:
        """Learn from an attempt that has been judged, and name any nodes to close."""
        return ()

    def rounds_left(self, gains: Sequence[float | None], allowance: int, noise: float) -> int:
        """How many more rounds an attempt gets. By default, what is left of its allowance.

        `gains` holds each round's gain on the attempt's start, or None where the round failed. `allowance` is the
        usual number of rounds, and `noise` is the standard deviation of one dev score.
        """
        return allowance - len(gains)
