"""Picks a back end whose seal holds on this machine."""

import os
import sys
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.backends.bubblewrap import Bubblewrap
from sapwood.execution.sandbox.backends.landlock import Landlock
from sapwood.execution.sandbox.backends.relocated import Relocated
from sapwood.execution.sandbox.backends.seatbelt import Seatbelt
from sapwood.execution.sandbox.probe import flaw
from sapwood.execution.sandbox.supervisor import rules, seccomp

FIXES = {
    "bubblewrap": "Install it (`apt install bubblewrap`) and allow unprivileged user namespaces.",
    "landlock": "It needs Linux 6.2 or later on x86_64 or aarch64, booted with `landlock` in `lsm=`.",
    "seatbelt": "It needs macOS, outside any other sandbox.",
}


async def choose_sandbox(backend: str, scratch: Path) -> Sandbox:
    """The back end of that name, or for "auto" the first that passes the probe, which works in `scratch`."""
    if backend == "none":
        return Relocated()
    if backend not in ("auto", *FIXES):
        raise UsageError(f"Unknown sandbox {backend!r}. Use auto, {', '.join(FIXES)} or none.")
    native = ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]
    faults = []
    for name in native if backend == "auto" else [backend]:
        reason: str | None = "this system does not offer it"
        for sandbox in _variants(name) if name in native else []:
            if not (reason := await flaw(sandbox, scratch)):
                return sandbox
        faults.append(f"- {name}: {reason}. {FIXES[name]}")
    for folder in (scratch.resolve(), *scratch.resolve().parents):
        if os.geteuid() == 0 and folder.exists() and folder.stat().st_uid and not folder.stat().st_mode & 1:
            faults.append(f"In a sandbox, root cannot enter {folder}. Run Sapwood as that folder's owner.")
    unsealed = '`backend = "none"` under [sandbox] runs unsealed: agents can then read your files and keys.'
    raise UsageError("\n".join(["No sandbox holds on this machine.", *faults, unsealed]))


def _variants(name: str) -> list[Sandbox]:
    if name == "bubblewrap":
        return [Bubblewrap(overlay=True), Bubblewrap(overlay=False)]
    if name == "seatbelt":
        return [Seatbelt()]
    abi = rules.kernel_abi()
    return [Landlock(abi)] if abi >= rules.ABI_NEEDED and os.uname().machine in seccomp.MACHINES else []
