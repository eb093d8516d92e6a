"""Codex."""

import json
import os
import shlex
import tomllib
from pathlib import Path
from typing import Any

from sapwood.agents.coding import wire
from sapwood.agents.coding.programs.base import NEVER_MS, Login, Program, _read
from sapwood.errors import UsageError


class Codex(Program):
    name, package, provider = "codex", "@openai/codex", "openai"
    endpoint, protocol = "/responses", wire.Responses()
    key_variables = ("CODEX_API_KEY", "OPENAI_API_KEY")
    key_advice = "set OPENAI_API_KEY to a key from the OpenAI Platform"

    def login(self) -> Login:
        settings = self._settings()
        if settings.get("model_provider", "openai") != "openai":
            raise UsageError(
                f"codex's config.toml picks the provider {settings['model_provider']!r}, but Sapwood runs it on "
                "OpenAI's API alone. Set CODEX_HOME to a folder without that setting."
            )
        url = settings.get("openai_base_url") or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        source, key = self._key(os.environ)
        return Login(url.rstrip("/"), source, key, {"authorization": f"Bearer {key}"})

    def launch(self, url: str, dummy: str, instructions: str) -> tuple[str, dict[str, str]]:
        theirs = self._settings()
        settings = {name: theirs[name] for name in ("model", "model_reasoning_effort") if name in theirs} | {
            "developer_instructions": instructions,
            "model_provider": "sapwood",
            "model_providers.sapwood.name": "sapwood",
            "model_providers.sapwood.base_url": url,
            "model_providers.sapwood.env_key": "SAPWOOD_GATEWAY",
            "model_providers.sapwood.stream_idle_timeout_ms": NEVER_MS,
            "approval_policy": "never",
            "sandbox_mode": "danger-full-access",
            "web_search": "disabled",
            "allow_login_shell": False,
            "shell_environment_policy.ignore_default_excludes": True,
            "skills.include_instructions": False,
            **{f"features.{name}": False for name in ("apps", "goals", "plugins", "multi_agent", "shell_snapshot")},
        }
        config = "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
        return (
            f"export CODEX_HOME=~/codex; mkdir ~/codex; printf %s {shlex.quote(config)} > ~/codex/config.toml\n"
            f"exec {shlex.quote(str(self.path))} exec --skip-git-repo-check --ephemeral"
        ), {}

    def _settings(self) -> dict[str, Any]:
        return _read(Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml"), tomllib.loads)
