"""What a request costs."""

from dataclasses import dataclass
from typing import Any

from genai_prices import Usage, calc_price

from sapwood.models.usage import Quote
from sapwood.search.budget import Spend, tokens_in
from sapwood.task.schema import Price

# The length of reply from which the price of one token is worked out.
SAMPLE_REPLY_TOKENS = 1_000


@dataclass(frozen=True)
class Prices:
    """The user's own price, or else the provider's list price. A server that is no provider has none."""

    price: Price | None
    provider: str
    model: str

    def dollars(self, sent: int, received: int) -> float | None:
        """The price of this many tokens, or None if it is not known."""
        return self._cost(Usage(input_tokens=sent, output_tokens=received))

    def estimate(self, characters_sent: int, characters_received: int = 0) -> Spend:
        """The cost of a request whose tokens no provider has counted."""
        sent = tokens_in(characters_sent)
        received = tokens_in(characters_received)
        return Spend.of_request(sent, received, 0, self.dollars(sent, received), estimated=True)

    def quote(self, characters_sent: int, longest_reply: int | None) -> Quote:
        input_cost = self.estimate(characters_sent)
        # Some models charge more for the reply to a long prompt.
        usd_with_reply = self.dollars(input_cost.input_tokens, SAMPLE_REPLY_TOKENS) or 0.0
        usd_per_reply_token = (usd_with_reply - input_cost.usd) / SAMPLE_REPLY_TOKENS
        return Quote(input_cost, usd_per_reply_token, longest_reply)

    def spend(self, usage: Any) -> Spend:
        """`usage` is pydantic-ai's or genai-prices', whole: a cache write's price depends on how long it is kept."""
        sent = usage.input_tokens
        received = usage.output_tokens
        try:
            usd = self._cost(usage)
        except ValueError:  # Its parts add up to more than its total.
            usd = self.dollars(sent, received)
        return Spend.of_request(sent, received, usage.cache_read_tokens, usd, estimated=False)

    def _cost(self, usage: Any) -> float | None:
        if self.price:
            return self.price.of(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens)
        if not self.provider:
            return None
        try:
            return float(calc_price(usage, self.model, provider_id=self.provider).total_price)
        except LookupError:
            return None
