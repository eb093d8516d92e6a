"""The built-in policies, and the one way to get a policy by name."""

import importlib
import inspect
import math
import random
from collections.abc import Callable

from sapwood.errors import UsageError
from sapwood.search.policies.auto import Auto
from sapwood.search.policies.base import DepthLimit
from sapwood.search.policies.htr import Htr
from sapwood.search.policies.linear import Linear
from sapwood.search.policies.mcts import Greedy, Mcts, Uct, Uniform
from sapwood.search.policy import Policy
from sapwood.search.tree import Tree

__all__ = ["NAMES", "make_policy"]

# To add a policy, subclass `BasePolicy` and list it here. Each is built from (tree, rng, max_depth).
_BUILT_IN: dict[str, Callable[[Tree, random.Random, int | None], Policy]] = {
    "auto": Auto,
    "htr": Htr,
    "mcts": Mcts,
    "linear": Linear,
    "uct": Uct,
    "greedy": Greedy,
    "random": Uniform,
}
NAMES = tuple(_BUILT_IN)


def make_policy(
    name: str, tree: Tree, rng: random.Random, *, alpha: float | None = None, max_depth: int | None = None
) -> Policy:
    """Build one of `NAMES`, or a user's "package.module:Class"."""
    if max_depth is not None and max_depth < 1:
        raise UsageError(f"The depth limit must be 1 or more, not {max_depth}.")
    if name == "mcts":
        if alpha is not None and not 0 <= alpha < math.inf:
            raise UsageError(f"alpha must be a finite number, 0 or more, not {alpha}.")
        return Mcts(tree, rng, max_depth, alpha)
    if alpha is not None:
        raise UsageError(f"alpha is a setting of the mcts policy, not of {name!r}. Remove it, or use mcts.")
    if name in _BUILT_IN:
        return _BUILT_IN[name](tree, rng, max_depth)
    policy = _load_users_policy(name, tree, rng)
    if max_depth is None:
        return policy
    return DepthLimit(policy, max_depth)


def _load_users_policy(name: str, tree: Tree, rng: random.Random) -> Policy:
    module_name, _, class_name = name.partition(":")
    if not module_name or not class_name:
        raise UsageError(f"Unknown policy {name!r}. Use {', '.join(NAMES)}, or package.module:Class.")
    try:
        policy_class = getattr(importlib.import_module(module_name), class_name)
        if inspect.isclass(policy_class) and issubclass(policy_class, Policy):
            return policy_class(tree, rng)
    except Exception as error:  # A user's module or constructor can raise anything.
        raise UsageError(
            f"Cannot load the policy {name!r}: {type(error).__name__}: {error}. "
            "Its module must be installed or on PYTHONPATH, and its class built from (tree, rng)."
        ) from error
    raise UsageError(f"{name!r} is not a subclass of sapwood.search.policy.Policy.")
