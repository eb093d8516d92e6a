"""Keep the values of secret variables out of everything that is shown, stored or committed."""

import base64
import os
import re
from collections.abc import Iterable
from typing import Self

from sapwood.task.schema import Task

SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH(?!OR)|COOKIE", re.IGNORECASE)
LIKE_A_TOKEN = re.compile(r"(?=.*\d)[\w+=-]{16,}")
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
# Shorter values turn up in ordinary text.
MIN_LENGTH = 8


class Secrets:
    def __init__(self, keys: Iterable[str | None] = (), passed_in: Iterable[str] = ()) -> None:
        """`keys` name variables that are secret. Those in `passed_in` are, if their values look like tokens."""
        secret_names = set(keys)
        secret_names.update(name for name in passed_in if LIKE_A_TOKEN.fullmatch(os.environ.get(name, "")))
        found: dict[str, str] = {}
        for name, value in os.environ.items():
            has_secret_name = name in secret_names or SECRET_NAME.search(name) is not None
            # A variable such as KEY_FILE only says where the secret is.
            if has_secret_name and not os.path.exists(value):
                found[value.strip()] = name
            for password in URL_PASSWORD.findall(value):
                found[password] = name
        # One secret may be part of another.
        longest_first = sorted(found, key=len, reverse=True)
        self._names = {value: found[value] for value in longest_first if len(value) >= MIN_LENGTH}

    @classmethod
    def of(cls, task: Task) -> Self:
        models = (task.coordinator, task.executor, task.research, task.evaluate.server)
        return cls([model.key_env for model in models if model], task.sandbox.env)

    def redact(self, text: str) -> str:
        for value, name in self._names.items():
            text = text.replace(value, f"[{name}]")
        return text

    def found_in(self, data: bytes) -> str | None:
        """The name of a variable whose value is in `data`."""
        for value, name in self._names.items():
            if os.fsencode(value) in data:
                return name
        return None


def is_subscription_token(secret: str) -> bool:
    """Claude.ai's tokens are known by their prefix, and ChatGPT's by a claim: a company's gateway may take a JWT."""
    if "sk-ant-oat" in secret or "sk-ant-ort" in secret:
        return True
    parts = secret.split(".")
    if len(parts) != 3:
        return False
    try:
        claims = base64.urlsafe_b64decode(parts[1] + "==")
    except ValueError:
        return False
    return b"https://api.openai.com/auth" in claims
