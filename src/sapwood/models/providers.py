"""From a role's settings to a pydantic-ai model, with its price. Providers load lazily: each takes a second."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from sapwood.errors import OutageError, UsageError
from sapwood.models.prices import Prices
from sapwood.task.load import PROVIDERS
from sapwood.task.schema import Price, Role
from sapwood.task.secrets import Secrets, is_subscription_token

KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}
URLS = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL", "google": "GOOGLE_GEMINI_BASE_URL"}
SERVER_KEY = "SAPWOOD_API_KEY"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Endpoint:
    model: Model
    label: str
    # One of PROVIDERS, or empty for an OpenAI-compatible server.
    provider: str
    key_name: str
    on_this_machine: bool
    prices: Prices

    async def greet(self, secrets: Secrets) -> None:
        settings = ModelSettings(max_tokens=16, max_retries=0, request_timeout=120)
        try:
            await model_request(self.model, [ModelRequest.user_text_prompt("Say OK.")], model_settings=settings)
        except (AgentRunError, UserError) as error:
            raise OutageError(secrets.redact(f"The model {self.label} does not answer: {error}")) from None

    def dollars(self, sent: int, received: int) -> float | None:
        return self.prices.dollars(sent, received)


def connect(role: Role, seed: int) -> Endpoint:
    assert role.model
    provider, _, name = role.model.partition(":")
    if provider == "local":
        from sapwood.models.local import DEFAULT_MODEL, local_model

        prices = Prices(role.price or Price(input=0, output=0), "", name)
        return Endpoint(local_model(name or DEFAULT_MODEL, seed), role.model, provider, "", True, prices)
    if provider not in PROVIDERS and role.base_url:
        provider, name = "", role.model
    elif provider not in PROVIDERS or not name:
        raise UsageError(
            f"Write the model as anthropic:NAME, openai:NAME, google:NAME or local, not {role.model!r}. "
            "A bare name needs base_url (--base-url): the address of an OpenAI-compatible server."
        )
    url = role.base_url or os.environ.get(URLS[provider])
    nearby = urlsplit(url or "").hostname in LOOPBACK
    # OpenAI's key is not sent to someone else's server unless the user asks for that.
    names = (role.key_env,) if role.key_env else KEYS.get(provider) or (SERVER_KEY, *KEYS["openai"] * nearby)
    key_name = next((each for each in names if os.environ.get(each, "").strip()), names[0])
    key = os.environ.get(key_name, "").strip()
    if not key and (role.key_env or not url):
        raise UsageError(
            f"{role.model} needs an API key, and {key_name} is not set. "
            "Set it, or use `--model local` or `--agent tune`, which need none."
        )
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{key_name} holds a character that no API key has. Copy the key again.")
    if is_subscription_token(key):
        raise UsageError(f"{key_name} holds a subscription's token, which Sapwood may not pass on. Use an API key.")
    model = _model(provider, name, url, key or "none", nearby=nearby)
    return Endpoint(model, role.model, provider, key_name, nearby, Prices(role.price, provider, name))


def _model(provider: str, name: str, url: str | None, key: str, *, nearby: bool) -> Model:
    if provider == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        # Its client adds /v1 itself.
        url = url and url.rstrip("/").removesuffix("/v1")
        return AnthropicModel(name, provider=AnthropicProvider(api_key=key, base_url=url))
    if provider == "google":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(name, provider=GoogleProvider(api_key=key, base_url=url))
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    from sapwood.models.chat_model import ChatModel

    openai = OpenAIProvider(api_key=key, base_url=url)
    if not url:
        # Only this API keeps a model's reasoning between tool calls. By default it stores each request for a month.
        return OpenAIResponsesModel(name, provider=openai, settings=OpenAIResponsesModelSettings(openai_store=False))
    # Ollama ignores OpenAI's newer name for max_tokens.
    profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=bool(provider) or not nearby)
    return ChatModel(name, openai, profile)
