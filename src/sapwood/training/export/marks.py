"""Whether a stored tool call was refused.

A tool's result has a field for that. Those of release 0.1, and those that a coding agent's own program wrote, are only
text. The words here are that release's, so they are data, and stay when today's wording changes.
"""

import re

from sapwood.models.conversation import Message

# From the built-in executor, in place of a result, once the attempt has had all its rounds.
NO_ROUNDS_LEFT = "No rounds are left."
# From `models.structured`, to a model that goes on calling tools when it should answer.
NO_MORE_LOOKUPS = "No more look-ups."
# From `models.tools` and `models.structured`, before the reason that a call was not carried out.
TOOL_ERROR = "Error: "
# From the agent's workspace, after the output of a command that ran and failed.
COMMAND_FAILED = re.compile(r"\[exited with code \d+\]$")


def is_refusal(message: Message) -> bool:
    """Whether a tool's result says that the call was not carried out."""
    if "refused" in message:
        return bool(message["refused"])
    result = message["content"] or ""
    if result.startswith((NO_ROUNDS_LEFT, NO_MORE_LOOKUPS)):
        return True
    # A command's own output may begin with the same word.
    return result.startswith(TOOL_ERROR) and not COMMAND_FAILED.search(result)
