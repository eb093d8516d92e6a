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
from sapwood.models.keys import require_well_formed
from sapwood.models.prices import Prices
from sapwood.task.load import PROVIDERS
from sapwood.task.schema import Price, Role
from sapwood.task.secrets import Secrets, is_subscription_token

# Where each provider's key may be, in order of precedence.
KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}
URL_VARIABLES = {
    "anthropic": "ANTHROPIC_BASE_URL",
    "openai": "OPENAI_BASE_URL",
    "google": "GOOGLE_GEMINI_BASE_URL",
}
# For an OpenAI-compatible server.
SERVER_KEY_VARIABLE = "SAPWOOD_API_KEY"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# The providers' clients insist on a key, also for a server that needs none.
PLACEHOLDER_KEY = "none"
GREETING_TOKENS = 16
GREETING_SECONDS = 120


@dataclass(frozen=True)
class Endpoint:
    """A model that is ready to be asked."""

    model: Model
    # The user's settings for it.
    role: Role
    label: str
    # One of PROVIDERS, or empty for an OpenAI-compatible server.
    provider: str
    # The environment variable that holds its key.
    key_name: str
    on_this_machine: bool
    prices: Prices

    async def greet(self, secrets: Secrets) -> None:
        """Send a few tokens, to prove the address, the key and the model's name."""
        settings = ModelSettings(max_tokens=GREETING_TOKENS, max_retries=0, request_timeout=GREETING_SECONDS)
        try:
            await model_request(self.model, [ModelRequest.user_text_prompt("Say OK.")], model_settings=settings)
        except (AgentRunError, UserError) as error:
            raise OutageError(secrets.redact(f"The model {self.label} does not answer: {error}")) from None

    def dollars(self, sent: int, received: int) -> float | None:
        return self.prices.dollars(sent, received)


def connect(role: Role, seed: int) -> Endpoint:
    """The endpoint of a role that names a model. `seed` is for a local model's sampling."""
    assert role.model
    provider, name = _provider_and_name(role.model, role.base_url)
    if provider == "local":
        return Endpoint(
            model=_local_model(name, seed),
            role=role,
            label=role.model,
            provider=provider,
            key_name="",
            on_this_machine=True,
            prices=Prices(role.price or Price(input=0, output=0), "", name),
        )
    url = role.base_url or os.environ.get(URL_VARIABLES[provider])
    on_this_machine = urlsplit(url or "").hostname in LOOPBACK_HOSTS
    key_name = _key_variable(role, provider, on_this_machine=on_this_machine)
    key = _read_key(role, key_name, url) or PLACEHOLDER_KEY
    if provider == "anthropic":
        model = _anthropic_model(name, url, key)
    elif provider == "google":
        model = _google_model(name, url, key)
    else:
        may_be_ollama = on_this_machine and not provider
        model = _openai_model(name, url, key, may_be_ollama=may_be_ollama)
    return Endpoint(
        model=model,
        role=role,
        label=role.model,
        provider=provider,
        key_name=key_name,
        on_this_machine=on_this_machine,
        prices=Prices(role.price, provider, name),
    )


def _provider_and_name(model: str, base_url: str | None) -> tuple[str, str]:
    """The provider is empty for an OpenAI-compatible server, whose models' names may hold a colon."""
    provider, _, name = model.partition(":")
    if provider == "local":
        return provider, name
    if provider in PROVIDERS and name:
        return provider, name
    if provider not in PROVIDERS and base_url:
        return "", model
    raise UsageError(
        f"Write the model as anthropic:NAME, openai:NAME, google:NAME or local, not {model!r}. "
        "A bare name needs base_url (--base-url): the address of an OpenAI-compatible server."
    )


def _key_variable(role: Role, provider: str, *, on_this_machine: bool) -> str:
    """The first variable that holds a key, or else the one that should."""
    if role.key_env:
        return role.key_env
    if provider in KEY_VARIABLES:
        candidates = KEY_VARIABLES[provider]
    elif on_this_machine:
        candidates = (SERVER_KEY_VARIABLE, *KEY_VARIABLES["openai"])
    else:
        # OpenAI's key is not sent to someone else's server unless the user asks for that.
        candidates = (SERVER_KEY_VARIABLE,)
    for variable in candidates:
        if os.environ.get(variable, "").strip():
            return variable
    return candidates[0]


def _read_key(role: Role, variable: str, url: str | None) -> str:
    """Empty if there is none, and the server may not need one."""
    key = os.environ.get(variable, "").strip()
    needs_key = bool(role.key_env) or not url
    if needs_key and not key:
        raise UsageError(
            f"{role.model} needs an API key, and {variable} is not set. "
            "Set it, or use `--model local` or `--agent tune`, which need none."
        )
    require_well_formed(key, variable)
    if is_subscription_token(key):
        raise UsageError(f"{variable} holds a subscription's token, which Sapwood may not pass on. Use an API key.")
    return key


def _local_model(name: str, seed: int) -> Model:
    from sapwood.models.local import DEFAULT_MODEL, local_model

    return local_model(name or DEFAULT_MODEL, seed)


def _anthropic_model(name: str, url: str | None, key: str) -> Model:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    if url:
        # Its client adds /v1 itself.
        url = url.rstrip("/").removesuffix("/v1")
    return AnthropicModel(name, provider=AnthropicProvider(api_key=key, base_url=url))


def _google_model(name: str, url: str | None, key: str) -> Model:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    return GoogleModel(name, provider=GoogleProvider(api_key=key, base_url=url))


def _openai_model(name: str, url: str | None, key: str, *, may_be_ollama: bool) -> Model:
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    from sapwood.models.chat_model import ChatModel

    provider = OpenAIProvider(api_key=key, base_url=url)
    if not url:
        # Only this API keeps a model's reasoning between tool calls. By default it stores each request for a month.
        return OpenAIResponsesModel(name, provider=provider, settings=OpenAIResponsesModelSettings(openai_store=False))
    # Ollama ignores OpenAI's newer name for max_tokens.
    profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=not may_be_ollama)
    return ChatModel(name, provider, profile)
