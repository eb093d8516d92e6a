"""The settings that go with each request in a conversation.

To add one, give it a key on `ModelChoice` in task/schema.py, and a line in `request_settings` that reads that key from
`endpoint.role`.
"""

from pydantic_ai.settings import ModelSettings

from sapwood.models.providers import Endpoint

REQUEST_SECONDS = 900
# Anthropic's API takes no request without a limit.
ANTHROPIC_REPLY_TOKENS = 16_000


def request_settings(endpoint: Endpoint, max_tokens: int | None) -> ModelSettings:
    """`max_tokens` binds only a model on this machine."""
    # Sapwood does the retrying, so that each try is charged.
    settings = ModelSettings(max_retries=0)
    if endpoint.provider == "anthropic":
        settings["cache"] = True
        settings["max_tokens"] = ANTHROPIC_REPLY_TOKENS
    if endpoint.provider != "local":
        settings["timeout"] = REQUEST_SECONDS
        settings["request_timeout"] = REQUEST_SECONDS
    if max_tokens and endpoint.on_this_machine:
        settings["max_tokens"] = max_tokens
    return settings


def with_reply_limit(settings: ModelSettings, tokens: int) -> ModelSettings:
    return settings | ModelSettings(max_tokens=tokens)
