"""What a model has turned out to be able to do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capabilities:
    """Learned from its replies and refusals, and kept across a resume."""

    # None until it has either called a tool or shown that it can't.
    calls_tools: bool | None = None
    takes_json_schema: bool = True
    # The size of conversation to stay under, once it has refused one as too long.
    context_characters: int | None = None
