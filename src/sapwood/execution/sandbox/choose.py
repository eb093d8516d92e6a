"""Picks a back end whose seal holds on this machine."""

import logging
import os
import stat
import sys
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.backends.bubblewrap import Bubblewrap
from sapwood.execution.sandbox.backends.landlock import Landlock
from sapwood.execution.sandbox.backends.relocated import Relocated
from sapwood.execution.sandbox.backends.seatbelt import Seatbelt
from sapwood.execution.sandbox.probe import find_flaw
from sapwood.execution.sandbox.supervisor import rules, seccomp

logger = logging.getLogger(__name__)

FIXES = {
    "bubblewrap": "Install it (`apt install bubblewrap`) and allow unprivileged user namespaces.",
    "landlock": "It needs Linux 6.2 or later on x86_64 or aarch64, booted with `landlock` in `lsm=`.",
    "seatbelt": "It needs macOS, outside any other sandbox.",
}
UNSEALED_ADVICE = '`backend = "none"` under [sandbox] runs unsealed: agents can then read your files and keys.'


async def choose_sandbox(backend: str, scratch: Path) -> Sandbox:
    """The back end of that name, or for "auto" the first that passes the probe, which works in `scratch`."""
    if backend == "none":
        return Relocated()
    if backend not in ("auto", *FIXES):
        raise UsageError(f"Unknown sandbox {backend!r}. Use auto, {', '.join(FIXES)} or none.")

    names = _native_backends() if backend == "auto" else [backend]
    faults = []
    for name in names:
        reason = "this system does not offer it"
        for sandbox in _variants(name):
            found = await find_flaw(sandbox, scratch)
            if not found:
                logger.debug("The %s sandbox passed its probe", name)
                return sandbox
            logger.debug("A variant of the %s sandbox failed its probe", name)
            reason = found
        faults.append(f"- {name}: {reason}. {FIXES[name]}")

    for folder in (scratch.resolve(), *scratch.resolve().parents):
        if os.geteuid() == 0 and _is_closed_to_sandboxed_root(folder):
            faults.append(f"In a sandbox, root cannot enter {folder}. Run Sapwood as that folder's owner.")
    raise UsageError("\n".join(["No sandbox holds on this machine.", *faults, UNSEALED_ADVICE]))


def _native_backends() -> list[str]:
    if sys.platform == "darwin":
        return ["seatbelt"]
    return ["bubblewrap", "landlock"]


def _variants(name: str) -> list[Sandbox]:
    """The forms of a back end that this system may offer, the best first."""
    if name not in _native_backends():
        return []
    if name == "bubblewrap":
        return [Bubblewrap(overlay=True), Bubblewrap(overlay=False)]
    if name == "seatbelt":
        return [Seatbelt()]
    abi = rules.kernel_abi()
    if abi >= rules.ABI_NEEDED and os.uname().machine in seccomp.MACHINES:
        return [Landlock(abi)]
    return []


def _is_closed_to_sandboxed_root(folder: Path) -> bool:
    """Without its capabilities, root enters another user's folder only if anyone may."""
    if not folder.exists():
        return False
    status = folder.stat()
    return status.st_uid != 0 and not status.st_mode & stat.S_IXOTH
