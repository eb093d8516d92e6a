"""What Sapwood must know of a program to run it as a coding agent."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sapwood.agents.coding.wire import Api
from sapwood.errors import UsageError
from sapwood.models.keys import require_well_formed
from sapwood.models.relay.forwarding import Provider
from sapwood.task.schema import Role
from sapwood.task.secrets import is_subscription_token

# The programs' own time-outs must outlast a pause. This is about the most that a JavaScript timer takes.
NEVER_MS = 2_000_000_000


@dataclass(frozen=True)
class Login:
    provider: Provider
    # The environment variable that the key came from.
    key_variable: str


@dataclass(frozen=True)
class Launch:
    # Shell lines that read the brief on standard input, and print the program's last message.
    command: str
    env: dict[str, str]


class Program(ABC):
    """A coding agent's command-line program. A subclass sets the attributes below, and gives `login` and `launch`."""

    # Its command.
    name: str
    # The npm package that installs it.
    package: str
    # Whose list prices apply.
    provider: str
    # Where its API key may be, in order of precedence.
    key_variables: tuple[str, ...]
    # How to get a key, for the messages that ask for one.
    key_advice: str
    # The one path that is passed on to the provider.
    endpoint: str
    api: Api

    def __init__(self, role: Role) -> None:
        self.role = role
        found = shutil.which(self.name)
        if not found:
            raise UsageError(f"There is no `{self.name}` on PATH. Install it: npm install -g {self.package}")
        self.path = Path(found).resolve()
        if role.key_env and not os.environ.get(role.key_env, "").strip():
            raise UsageError(f"key_env names {role.key_env}, which is not set.")
        # Without a usable key, the run is refused before it starts.
        self.login()

    @abstractmethod
    def login(self) -> Login:
        """The provider's address and the API key, read anew for each request. May raise `UsageError`."""

    @abstractmethod
    def launch(self, relay_url: str, dummy_key: str, instructions: str) -> Launch:
        """How to start it so that it talks to the relay alone. `instructions` are added to its system text."""

    def installation(self) -> Path:
        """What the sandbox must let it read: the outermost folder of its package, or else its one file."""
        for folder in reversed(self.path.parents):
            if folder.name == "node_modules" or (folder / "codex-package.json").exists():
                return folder
        return self.path

    def _find_key(self, env: Mapping[str, str]) -> tuple[str, str]:
        """The first variable that is set, and the API key in it."""
        variables = self.key_variables
        if self.role.key_env:
            variables = (self.role.key_env,)
        for variable in variables:
            key = env.get(variable, "").strip()
            if not key:
                continue
            require_well_formed(key, variable)
            if is_subscription_token(key):
                raise UsageError(
                    f"{variable} holds a subscription's token, which Sapwood may not pass on. "
                    f"Take it out of there, and {self.key_advice}."
                )
            return variable, key
        raise UsageError(
            f"{self.name} needs an API key, since Sapwood uses no login or subscription: {self.key_advice}."
        )


def read_settings(file: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """The user's own settings for a program. Empty if there is no such file."""
    try:
        if not file.exists():
            return {}
        return dict(parse(file.read_text("utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{file} can't be read: {error}") from None
