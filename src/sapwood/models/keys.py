"""Checks on an API key, made before it goes into an HTTP header."""

from sapwood.errors import UsageError


def is_well_formed(key: str) -> bool:
    return key.isascii() and key.isprintable()


def require_well_formed(key: str, variable: str) -> None:
    if not is_well_formed(key):
        raise UsageError(f"{variable} holds a character that no API key has. Copy the key again.")
