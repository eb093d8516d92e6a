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
        named = {*keys, *(name for name in passed_in if LIKE_A_TOKEN.fullmatch(os.environ.get(name, "")))}
        found: dict[str, str] = {}
        for name, value in os.environ.items():
            if (name in named or SECRET_NAME.search(name)) and not os.path.exists(value):
                found[value.strip()] = name
            found |= dict.fromkeys(URL_PASSWORD.findall(value), name)
        longest_first = sorted(found, key=len, reverse=True)
        self._names = {value: found[value] for value in longest_first if len(value) >= MIN_LENGTH}

    @classmethod
    def of(cls, task: Task) -> Self:
        users = (task.coordinator, task.executor, task.research, task.evaluate.server)
        return cls([each.key_env for each in users if each], task.sandbox.env)

    def redact(self, text: str) -> str:
        for value, name in self._names.items():
            text = text.replace(value, f"[{name}]")
        return text

    def found_in(self, data: bytes) -> str | None:
        """The name of a variable whose value is in `data`."""
        return next((name for value, name in self._names.items() if os.fsencode(value) in data), None)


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
