"""Where each program and its API key are, and how it is started so that it talks only to us.

Only a key that the user hands over is taken. The programs' own logins are never opened: Anthropic forbids other
tools to pass on a subscription's credentials, and OpenAI does not clearly allow it.
"""

import json
import os
import shlex
import shutil
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sapwood.agents.coding import wire
from sapwood.errors import UsageError
from sapwood.task.schema import Role
from sapwood.task.secrets import is_subscription_token

# The programs' own time-outs must outlast a pause. This is about the most that a JavaScript timer takes.
NEVER_MS = 2_000_000_000


@dataclass(frozen=True)
class Login:
    url: str
    source: str
    secret: str
    headers: dict[str, str]


class Program:
    name: str
    package: str
    provider: str
    # Where its API key may be, in order of precedence.
    key_variables: tuple[str, ...]
    # How to get a key, for the messages that ask for one.
    key_advice: str
    # The one path that is passed on to the provider.
    endpoint: str
    protocol: wire.Protocol

    def __init__(self, role: Role) -> None:
        self.role = role
        if not (found := shutil.which(self.name)):
            raise UsageError(f"There is no `{self.name}` on PATH. Install it: npm install -g {self.package}")
        self.path = Path(found).resolve()
        if role.key_env and not os.environ.get(role.key_env, "").strip():
            raise UsageError(f"key_env names {role.key_env}, which is not set.")
        # Without a usable key, the run is refused before it starts.
        self.login()

    def installation(self) -> Path:
        """What the sandbox must let it read."""
        packages = (
            up for up in self.path.parents[::-1] if up.name == "node_modules" or (up / "codex-package.json").exists()
        )
        return next(packages, self.path)

    def login(self) -> Login:
        """The provider's address and the API key, read anew for each request."""
        raise NotImplementedError

    def launch(self, url: str, dummy: str, instructions: str) -> tuple[str, dict[str, str]]:
        """A command line that reads its brief on standard input and prints its last message, with its variables."""
        raise NotImplementedError

    def _key(self, env: Mapping[str, str]) -> tuple[str, str]:
        """The first variable that is set, and the API key in it."""
        names = [self.role.key_env] if self.role.key_env else self.key_variables
        for name in names:
            key = env.get(name, "").strip()
            if not key:
                continue
            if not (key.isascii() and key.isprintable()):
                raise UsageError(f"{name} holds a character that no API key has. Copy the key again.")
            if is_subscription_token(key):
                raise UsageError(
                    f"{name} holds a subscription's token, which Sapwood may not pass on. "
                    f"Take it out of there, and {self.key_advice}."
                )
            return name, key
        raise UsageError(
            f"{self.name} needs an API key, since Sapwood uses no login or subscription: {self.key_advice}."
        )


class Claude(Program):
    name, package, provider = "claude", "@anthropic-ai/claude-code", "anthropic"
    endpoint, protocol = "/v1/messages", wire.Messages()
    key_variables = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
    key_advice = "set ANTHROPIC_API_KEY to a key from the Claude Console"

    def login(self) -> Login:
        env = self._environment()
        for cloud in ("BEDROCK", "VERTEX", "FOUNDRY"):
            if env.get(f"CLAUDE_CODE_USE_{cloud}", "").lower() not in ("", "0", "false"):
                raise UsageError(f"CLAUDE_CODE_USE_{cloud} is set, but Sapwood runs claude on Anthropic's API alone.")
        url = env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        source, key = self._key(env)
        headers = {"authorization": f"Bearer {key}"} if source == "ANTHROPIC_AUTH_TOKEN" else {"x-api-key": key}
        return Login(url.rstrip("/").removesuffix("/v1"), source, key, headers)

    def launch(self, url: str, dummy: str, instructions: str) -> tuple[str, dict[str, str]]:
        env = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": dummy,
            # Emptied, in case the task's sandbox.env lets them in.
            "ANTHROPIC_AUTH_TOKEN": "",
            "CLAUDE_CODE_OAUTH_TOKEN": "",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
            "API_FORCE_IDLE_TIMEOUT": "0",
            "IS_SANDBOX": "1",
            "SHLVL": "2",  # Or each of its shells complains that it may not read /etc/bash.bashrc.
        } | dict.fromkeys(("API_TIMEOUT_MS", "BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS"), str(NEVER_MS))
        # --bare has a short prompt, and looks for no login.
        argv = [str(self.path), "--print", "--bare", "--setting-sources", ""]
        argv += ["--tools", "Bash,Read,Edit", "--dangerously-skip-permissions", "--append-system-prompt", instructions]
        if model := self._environment().get("ANTHROPIC_MODEL") or self._settings().get("model"):
            argv += ["--model", model]
        return f'CLAUDE_CODE_TMPDIR="$TMPDIR" exec {shlex.join(argv)}', env

    def _settings(self) -> dict[str, Any]:
        return _read(Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json"), json.loads)

    def _environment(self) -> dict[str, str]:
        return dict(os.environ) | {name: str(value) for name, value in self._settings().get("env", {}).items()}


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


PROGRAMS: dict[str, type[Program]] = {"claude": Claude, "codex": Codex}


def _read(file: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        return dict(parse(file.read_text("utf-8"))) if file.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{file} can't be read: {error}") from None
