"""What a provider's error means."""

import re

from pydantic_ai import exceptions as faults

REFUSES_TOOLS = re.compile(r"\btools?\b|tool[_ -](choice|call|use)|function[_ -]call", re.IGNORECASE)
TOO_LONG = re.compile(r"context.{0,20}(length|size|window)|too (long|many tokens)", re.IGNORECASE)


def _unreachable(error: Exception) -> bool:
    return isinstance(error, faults.ModelConnectionError) and error.phase in ("pool", "connect")
