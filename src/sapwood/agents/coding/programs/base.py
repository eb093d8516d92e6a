"""Where each program and its API key are, and how it is started so that it talks only to us.

Only a key that the user hands over is taken. The programs' own logins are never opened: Anthropic forbids other
tools to pass on a subscription's credentials, and OpenAI does not clearly allow it.
"""

import os
import shutil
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


def _read(file: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        return dict(parse(file.read_text("utf-8"))) if file.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{file} can't be read: {error}") from None
