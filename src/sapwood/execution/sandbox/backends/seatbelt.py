"""macOS's Seatbelt, through `sandbox-exec`. It has not been run on a Mac yet."""

import os
from collections.abc import Iterable
from typing import Any

from sapwood.execution.sandbox.backends.relocated import Relocated
from sapwood.execution.sandbox.paths import within
from sapwood.execution.sandbox.permissions import Permissions
from sapwood.execution.sandbox.visible_paths import VisiblePaths

BASE = """(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow system-socket (socket-domain AF_UNIX))"""
NETWORK = """(allow system-socket)
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow mach-lookup (global-name "com.apple.trustd.agent")
    (global-name "com.apple.SystemConfiguration.configd")
    (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
PORT = '(allow system-socket (socket-domain AF_INET)) (allow network-outbound (remote tcp "localhost:{}"))'
READ = "file-read* file-map-executable"
USE = f"{READ} file-write* network-bind network-inbound network-outbound"


class Seatbelt(Relocated):
    name = "seatbelt"

    def _confine(self, order: dict[str, Any], permissions: Permissions, view: VisiblePaths) -> dict[str, Any]:
        paths: list[str] = []

        def rule(verdict: str, operations: str, folders: Iterable[str]) -> str:
            # Paths go in as parameters, so that no character in one can change the profile.
            first = len(paths)
            paths.extend(folders)
            filters = " ".join(f'(subpath (param "P{n}"))' for n in range(first, len(paths)))
            return f"({verdict} {operations} {filters})" if filters else ""

        write = [os.path.realpath(folder) for folder in permissions.write]
        shown = [*view.lent, *write]
        # Of the rules that match, the last one wins.
        profile = [
            BASE,
            NETWORK if permissions.network else "",
            PORT.format(permissions.port) if permissions.port else "",
            rule("allow", READ, view.readable),
            rule("deny", READ, view.sealed),
            rule("allow", READ, view.lent),
            rule("allow", USE, write),
            rule("deny", USE, [path for path in view.sealed + view.denied if within(path, shown)]),
            rule("allow", USE, [os.path.realpath(permissions.workspace), order["private"]]),
        ]
        parameters = [word for n, path in enumerate(paths) for word in ("-D", f"P{n}={path}")]
        argv = ["/usr/bin/sandbox-exec", "-p", "\n".join(profile), *parameters, *order["argv"]]
        return super()._confine(order, permissions, view) | {"argv": argv}
