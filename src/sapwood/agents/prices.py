"""What a request costs."""

from dataclasses import dataclass

import genai_prices

from sapwood.search.budget import Spend
from sapwood.task.model import Price

CHARACTERS_PER_TOKEN = 3.5


@dataclass(frozen=True)
class Tariff:
    """The user's own price, or else the provider's list price. A server that is no provider has none."""

    price: Price | None
    provider: str
    model: str

    def dollars(self, sent: int, received: int, cached: int = 0, written: int = 0) -> float | None:
        if self.price:
            return self.price.of(sent, received, cached)
        if not self.provider:
            return None
        usage = genai_prices.Usage(
            input_tokens=max(sent, cached + written),
            output_tokens=received,
            cache_read_tokens=cached,
            cache_write_tokens=written,
        )
        try:
            return float(genai_prices.calc_price(usage, self.model, provider_id=self.provider).total_price)
        except LookupError:
            return None

    def spend(self, sent: int, received: int, cached: int = 0, written: int = 0, *, estimated: bool = False) -> Spend:
        return Spend.of_request(
            sent, received, cached, self.dollars(sent, received, cached, written), estimated=estimated
        )


def tokens_in(characters: int) -> int:
    return round(characters / CHARACTERS_PER_TOKEN)
