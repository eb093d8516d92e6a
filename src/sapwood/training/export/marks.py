"""The words of Sapwood's own that the export must recognise in stored transcripts.

A stored tool result is only text: it has no field that says the call was refused. Runs already recorded hold these
words for good, so they are data here. If a writer's wording changes, add the new words and keep the old.
They are not imported from the writers, which would lose the old words and make an export load the model client.
"""

import re

# From the built-in executor, in place of a result, once the attempt has had all its rounds.
NO_ROUNDS_LEFT = "No rounds are left."
# From `models.structured`, to a model that goes on calling tools when it should answer.
NO_MORE_LOOKUPS = "No more look-ups."
# From `models.tools` and `models.structured`, before the reason that a call was not carried out.
TOOL_ERROR = "Error: "
# From the agent's workspace, after the output of a command that ran and failed.
COMMAND_FAILED = re.compile(r"\[exited with code \d+\]$")


def is_refusal(result: str) -> bool:
    """Whether a tool's result says that the call was not carried out."""
    if result.startswith((NO_ROUNDS_LEFT, NO_MORE_LOOKUPS)):
        return True
    # A command's own output may begin with the same word.
    return result.startswith(TOOL_ERROR) and not COMMAND_FAILED.search(result)
