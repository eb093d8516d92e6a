"""Read the token counts that a provider reports, from a reply's one object or its server-sent events."""

from dataclasses import dataclass

from sapwood.models.relay.messages import Json


@dataclass(frozen=True)
class TokenCounts:
    sent: int
    received: int
    # Part of `sent`.
    cached: int = 0


def anthropic_usage(events: list[Json]) -> Json:
    """The `usage` object of Anthropic's API. Empty if there is none."""
    usage: Json = {}
    for event in events:
        reported = event.get("message", event).get("usage") or {}
        for name, count in reported.items():
            # Each count is a running total.
            if count:
                usage[name] = count
    return usage


def openai_usage(events: list[Json]) -> Json:
    """The last `usage` object of any of OpenAI's APIs. Empty if there is none."""
    for event in reversed(events):
        response = event.get("response") or event
        usage: Json | None = response.get("usage")
        if usage:
            return usage
    return {}


def openai_token_counts(events: list[Json]) -> TokenCounts:
    """The Completions and Responses APIs name the same counts differently."""
    usage = openai_usage(events)
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    return TokenCounts(
        sent=usage.get("prompt_tokens") or usage.get("input_tokens") or 0,
        received=usage.get("completion_tokens") or usage.get("output_tokens") or 0,
        cached=details.get("cached_tokens") or 0,
    )
