"""What a look costs, as a share of the attempt that it displaces."""

import math
from dataclasses import dataclass

# No look is free: the user waits for it.
CHEAPEST = 0.003
DEAR = 0.5
DEAREST = 0.8
# Up to here, the gate also takes the precautions that seldom change a decision.
CHEAP = 0.06
# With no time limit, an attempt counts as taking at least this long.
PATIENCE_SECONDS = 120.0


@dataclass(frozen=True)
class Price:
    share: float = CHEAPEST
    # How many more the budget has room for.
    looks_left: float = math.inf

    @property
    def is_cheap(self) -> bool:
        return self.share <= CHEAP

    @property
    def cheapness(self) -> float:
        """From 0 at a dear look to 1 at the cheapest, on a log scale."""
        return max(math.log(DEAR / self.share) / math.log(DEAR / CHEAPEST), 0.0)


def share_of_attempt(look: float, attempt: float, left: float, attempts_left: float) -> float:
    """For one limited resource: what a look and an attempt take of it, how much is left, and for how many attempts.

    While it is this resource that will end the run, a look displaces look/attempt of an attempt. If the attempts
    will run out first, some is to spare, and the price falls with the cube of that slack.
    """
    if not look:
        return 0.0
    attempt = max(attempt, look)
    slack = left / (attempt * attempts_left) if attempts_left else math.inf
    return look / attempt / max(slack, 1.0) ** 3 if slack < 1e6 else 0.0


def clamped(share: float) -> float:
    return max(CHEAPEST, min(share, DEAREST))
