"""Guess from its text what an agent's shell command does."""

import re

SEPARATOR = re.compile(r"[;|\n]|&&")
WAITS = re.compile(r"(sleep|wait|watch|jobs|ps|pgrep|top|nvidia-smi|squeue|date|kill -0|tail -[fF])(\s|$)")
ONLY_LOOKS = re.compile(r"(cat|tail|head|grep|ls|wc|echo|cd|test|true|while|until|done|\[)(\s|$)")
WRITES = re.compile(
    # Output sent to a file, other than a device, a temporary file or a log.
    r"(?<![-=>2])>>?\s*(?!/dev/|/tmp/)[\w./-]{1,200}\.(?!log|out)[a-zA-Z]"
    # An edit in place.
    r"|\b(sed|perl) -\w*i"
    # A Python script that writes.
    r"|\.write(_text)?\("
    # A program whose job is to change files.
    r"|(^|[;&|]\s*)(tee|patch|apply_patch|mv|cp|rm|git (apply|checkout|restore))\s",
    re.MULTILINE,
)


def writes_files(command: str) -> bool:
    return WRITES.search(command) is not None


def is_polling(commands: list[str], *, repeated: bool) -> bool:
    """Waiting, with at most a look at a log; or a look that is `repeated` with nothing changed since."""
    waits = False
    for command in commands:
        for part in _simple_commands(command):
            if WAITS.match(part):
                waits = True
            elif not ONLY_LOOKS.match(part):
                return False
    return waits or repeated


def _simple_commands(command: str) -> list[str]:
    parts = [part.strip().removeprefix("do ") for part in SEPARATOR.split(command)]
    return [part for part in parts if part]
