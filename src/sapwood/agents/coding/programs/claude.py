"""Claude Code."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from sapwood.agents.coding.programs.base import NEVER_MS, Launch, Login, Program, read_settings
from sapwood.agents.coding.wire import Messages
from sapwood.errors import UsageError
from sapwood.models.relay.forwarding import Provider

DEFAULT_URL = "https://api.anthropic.com"
BEARER_TOKEN_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
# Each of these sends it to a cloud's own API.
CLOUD_SWITCHES = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


class Claude(Program):
    name = "claude"
    package = "@anthropic-ai/claude-code"
    provider = "anthropic"
    key_variables = (BEARER_TOKEN_VARIABLE, "ANTHROPIC_API_KEY")
    key_advice = "set ANTHROPIC_API_KEY to a key from the Claude Console"
    endpoint = "/v1/messages"
    api = Messages()

    def login(self) -> Login:
        env = _user_environment()
        for switch in CLOUD_SWITCHES:
            if env.get(switch, "").lower() not in ("", "0", "false"):
                raise UsageError(f"{switch} is set, but Sapwood runs claude on Anthropic's API alone.")
        url = env.get("ANTHROPIC_BASE_URL") or DEFAULT_URL
        url = url.rstrip("/").removesuffix("/v1")
        variable, key = self._find_key(env)
        return Login(Provider(url, key, key_is_bearer=variable == BEARER_TOKEN_VARIABLE), variable)

    def launch(self, relay_url: str, dummy_key: str, instructions: str) -> Launch:
        env = {
            "ANTHROPIC_BASE_URL": relay_url,
            "ANTHROPIC_API_KEY": dummy_key,
            # Emptied, in case the task's sandbox.env lets them in.
            "ANTHROPIC_AUTH_TOKEN": "",
            "CLAUDE_CODE_OAUTH_TOKEN": "",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
            "API_FORCE_IDLE_TIMEOUT": "0",
            "IS_SANDBOX": "1",
            "SHLVL": "2",  # Or each of its shells complains that it may not read /etc/bash.bashrc.
            "API_TIMEOUT_MS": str(NEVER_MS),
            "BASH_DEFAULT_TIMEOUT_MS": str(NEVER_MS),
            "BASH_MAX_TIMEOUT_MS": str(NEVER_MS),
        }
        # --bare has a short prompt, and looks for no login.
        argv = [str(self.path), "--print", "--bare"]
        argv += ["--setting-sources", ""]
        argv += ["--tools", "Bash,Read,Edit"]
        argv += ["--dangerously-skip-permissions"]
        argv += ["--append-system-prompt", instructions]
        model = _user_environment().get("ANTHROPIC_MODEL") or _user_settings().get("model")
        if model:
            argv += ["--model", model]
        return Launch(f'CLAUDE_CODE_TMPDIR="$TMPDIR" exec {shlex.join(argv)}', env)


def _user_settings() -> dict[str, Any]:
    folder = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    return read_settings(Path(folder, "settings.json"), json.loads)


def _user_environment() -> dict[str, str]:
    """The variables that it would have outside Sapwood, where its settings override the shell's."""
    env = dict(os.environ)
    for name, value in _user_settings().get("env", {}).items():
        env[name] = str(value)
    return env
