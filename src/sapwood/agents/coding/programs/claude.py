"""Claude Code."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from sapwood.agents.coding import wire
from sapwood.agents.coding.programs.base import NEVER_MS, Login, Program, _read
from sapwood.errors import UsageError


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
