"""OpenAI's Codex."""

import json
import os
import shlex
import tomllib
from pathlib import Path
from typing import Any

from sapwood.agents.coding.programs.base import NEVER_MS, Launch, Login, Program, read_settings
from sapwood.agents.coding.wire import Responses
from sapwood.errors import UsageError
from sapwood.models.relay.forwarding import Provider

DEFAULT_URL = "https://api.openai.com/v1"
KEPT_USER_SETTINGS = ("model", "model_reasoning_effort")
DISABLED_FEATURES = ("apps", "goals", "plugins", "multi_agent", "shell_snapshot")


class Codex(Program):
    name = "codex"
    package = "@openai/codex"
    provider = "openai"
    key_variables = ("CODEX_API_KEY", "OPENAI_API_KEY")
    key_advice = "set OPENAI_API_KEY to a key from the OpenAI Platform"
    endpoint = "/responses"
    api = Responses()

    def login(self) -> Login:
        settings = _user_settings()
        if settings.get("model_provider", "openai") != "openai":
            raise UsageError(
                f"codex's config.toml picks the provider {settings['model_provider']!r}, but Sapwood runs it on "
                "OpenAI's API alone. Set CODEX_HOME to a folder without that setting."
            )
        url = settings.get("openai_base_url") or os.environ.get("OPENAI_BASE_URL") or DEFAULT_URL
        variable, key = self._find_key(os.environ)
        return Login(Provider(url.rstrip("/"), key), variable)

    def launch(self, relay_url: str, dummy_key: str, instructions: str) -> Launch:
        config = shlex.quote(_config(relay_url, instructions))
        command = (
            f"export CODEX_HOME=~/codex; mkdir ~/codex; printf %s {config} > ~/codex/config.toml\n"
            f"exec {shlex.quote(str(self.path))} exec --skip-git-repo-check --ephemeral"
        )
        return Launch(command, env={})


def _config(relay_url: str, instructions: str) -> str:
    """The config.toml that it gets in the sandbox."""
    user_settings = _user_settings()
    settings = {name: user_settings[name] for name in KEPT_USER_SETTINGS if name in user_settings}
    settings |= {
        "developer_instructions": instructions,
        "model_provider": "sapwood",
        "model_providers.sapwood.name": "sapwood",
        "model_providers.sapwood.base_url": relay_url,
        # Every program has the dummy key in this variable.
        "model_providers.sapwood.env_key": "SAPWOOD_GATEWAY",
        "model_providers.sapwood.stream_idle_timeout_ms": NEVER_MS,
        "approval_policy": "never",
        "sandbox_mode": "danger-full-access",
        "web_search": "disabled",
        "allow_login_shell": False,
        "shell_environment_policy.ignore_default_excludes": True,
        "skills.include_instructions": False,
    }
    for feature in DISABLED_FEATURES:
        settings[f"features.{feature}"] = False
    # JSON's strings, numbers and booleans are valid TOML.
    return "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())


def _user_settings() -> dict[str, Any]:
    folder = os.environ.get("CODEX_HOME") or Path.home() / ".codex"
    return read_settings(Path(folder, "config.toml"), tomllib.loads)
