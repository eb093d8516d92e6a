"""Where each program and its API key are, and how it is started so that it talks only to us.

Only a key that the user hands over is taken. The programs' own logins are never opened: Anthropic forbids other
tools to pass on a subscription's credentials, and OpenAI does not clearly allow it.
"""

from sapwood.agents.coding.programs.base import Program
from sapwood.agents.coding.programs.claude import Claude
from sapwood.agents.coding.programs.codex import Codex

__all__ = ["PROGRAMS", "Program"]

# By the value of a role's `agent`. A new program is a subclass of `Program`, named here and in task/schema.py.
PROGRAMS: dict[str, type[Program]] = {"claude": Claude, "codex": Codex}
