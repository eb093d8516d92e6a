"""What a node claims about a constant, and what was measured to test that."""

from dataclasses import dataclass

from sapwood.agents.tune.constants import Constant

# The dev score of each value that was tried, in order. It is None where the evaluation failed.
Trials = dict[float, float | None]


@dataclass(frozen=True, slots=True)
class Claim:
    """A better value of the constant lies on one of these sides: UP, DOWN or both."""

    constant: Constant
    sides: tuple[int, ...]
    # The search starts at `near`, or else at the value in the file, and stays short of `far`.
    near: float | None = None
    far: float | None = None
    # The value that the hypothesis asks for.
    first: float | None = None
