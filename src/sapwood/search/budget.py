"""One ledger for every role and resource."""

import math
from collections import defaultdict
from dataclasses import dataclass, fields

DEFAULT_ATTEMPTS = 20
CHARACTERS_PER_TOKEN = 3.5
# The most of a limit that is kept back for the final measurement.
FINAL_SHARE = 0.4


def tokens_in(characters: int) -> int:
    return round(characters / CHARACTERS_PER_TOKEN)


@dataclass(slots=True)
class Spend:
    attempts: int = 0
    requests: int = 0
    # Cached tokens are part of the input tokens.
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    # Tokens that no provider counted for us, and tokens that `usd` leaves out.
    estimated_tokens: int = 0
    unpriced_tokens: int = 0
    usd: float = 0.0
    evaluations: int = 0
    evaluation_seconds: float = 0.0
    # The wall time of a node's or a role's work. Workers overlap, so the run has its own clock.
    busy_seconds: float = 0.0

    @classmethod
    def of_request(cls, sent: int, received: int, cached: int, usd: float | None, *, estimated: bool) -> "Spend":
        """One request to a model. `usd` is None where its price is not known."""
        spend = cls(requests=1, input_tokens=sent, cached_tokens=cached, output_tokens=received, usd=usd or 0.0)
        if estimated:
            spend.estimated_tokens = spend.tokens
        if usd is None:
            spend.unpriced_tokens = spend.tokens
        return spend

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def dollars(self) -> float | None:
        """None unless every token had a price."""
        if not self.tokens or self.unpriced_tokens:
            return None
        return self.usd

    def add(self, other: "Spend", sign: int = 1) -> None:
        """A `sign` of -1 takes it away again, as when a reply corrects an estimate."""
        for name in COLUMNS:
            setattr(self, name, getattr(self, name) + sign * getattr(other, name))

    def row(self) -> tuple[float, ...]:
        return tuple(getattr(self, name) for name in COLUMNS)


COLUMNS = tuple(field.name for field in fields(Spend))


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that a run may spend of each resource. None is no limit, and `time` is in seconds."""

    attempts: int | None = None
    tokens: int | None = None
    usd: float | None = None
    time: float | None = None
    evaluations: int | None = None

    def or_default(self) -> "Limits":
        if self == Limits():
            return Limits(attempts=DEFAULT_ATTEMPTS)
        return self

    def shares(self, spend: Spend, seconds: float) -> dict[str, float]:
        """What share of each limit that is set this much spend takes."""
        used = {"attempts": spend.attempts, "tokens": spend.tokens, "usd": spend.usd, "time": seconds}
        used["evaluations"] = spend.evaluations
        shares = {}
        for name, amount in used.items():
            if limit := getattr(self, name):
                shares[name] = amount / limit
        return shares


class Ledger:
    """What has been spent, and what is left. It has no clock: `seconds` is always the run's time so far."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits.or_default()
        self.total = Spend()
        self.by_role: defaultdict[str, Spend] = defaultdict(Spend)
        self.by_node: defaultdict[str, Spend] = defaultdict(Spend)
        # What the final measurement is expected to spend at the evaluator's model server.
        self.final = {"tokens": 0.0, "usd": 0.0}

    def charge(self, role: str, node: str, spend: Spend, sign: int = 1) -> None:
        for account in (self.total, self.by_role[role], self.by_node[node]):
            account.add(spend, sign)

    def scarcest(self, seconds: float) -> tuple[str, float]:
        """The resource with the least left, and the share of it that is left: 1 − max(spent / limit), at least 0."""
        shares = self.limits.shares(self.total, seconds)
        resource = max(shares, key=shares.__getitem__)
        return resource, max(0.0, 1 - shares[resource])

    def cost(self, spend: Spend, seconds: float, workers: int = 1) -> float:
        """`spend` as a share of the scarcest resource. Workers overlap, so its time is divided among them."""
        resource, _ = self.scarcest(seconds)
        shares = self.limits.shares(spend, spend.busy_seconds / workers)
        return shares[resource]

    def out_of_attempts(self) -> bool:
        """Agents that spend no tokens or dollars would never reach a limit in those, so the default holds."""
        if self.limits.attempts is not None:
            return self.total.attempts >= self.limits.attempts
        # Any time above zero will do, since a limit on time is always reached in the end.
        shares = self.limits.shares(self.total, seconds=1)
        if any(shares.values()):
            return False
        return self.total.attempts >= DEFAULT_ATTEMPTS

    def left(self, name: str) -> float:
        """What is left of "tokens", "usd" or "evaluations". It is infinite where there is no limit."""
        limit = getattr(self.limits, name) or math.inf
        return float(limit - getattr(self.total, name))

    def kept_for_final(self, name: str) -> float:
        """What the search must leave of "tokens" or "usd" for the final measurement."""
        limit = getattr(self.limits, name) or 0
        return min(self.final[name], limit * FINAL_SHARE)

    def short_of(self, tokens: float, usd: float) -> str | None:
        """The limit that would be reached by spending this much more."""
        for name, wanted in (("tokens", tokens), ("usd", usd)):
            if wanted + self.kept_for_final(name) >= self.left(name):
                return name
        return None
