"""Runs untrusted commands, sealed off from the checkout, secrets and the network. See docs/sandbox.md."""

from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.choose import choose_sandbox
from sapwood.execution.sandbox.permissions import Outcome, Permissions

__all__ = ["Outcome", "Permissions", "Sandbox", "choose_sandbox"]
