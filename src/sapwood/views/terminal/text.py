"""Whatever a model or a repository wrote is shown as text, never obeyed."""

import re

CONTROLS = re.compile(
    "["
    # Control characters, apart from tab and newline. A terminal takes them as commands.
    "\x00-\x08\x0b-\x1f\x7f-\x9f"
    # Marks of writing direction, which make code read otherwise than it runs.
    "\u202a-\u202e\u2066-\u2069"
    # Lone surrogates, which can't be encoded.
    "\ud800-\udfff"
    "]"
)
REPLACEMENT = "\ufffd"


def harmless(text: str) -> str:
    return CONTROLS.sub(REPLACEMENT, text.replace("\r\n", "\n"))
