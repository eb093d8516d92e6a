"""macOS's Seatbelt, through `sandbox-exec`. It has not been run on a Mac yet."""

import os
from collections.abc import Iterable

from sapwood.execution.sandbox.backends.relocated import Relocated
from sapwood.execution.sandbox.paths import within
from sapwood.execution.sandbox.permissions import Permissions
from sapwood.execution.sandbox.supervisor.order import Order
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

    def _confine(self, order: Order, permissions: Permissions, visible: VisiblePaths) -> None:
        # Paths go in as parameters, so that no character in one can change the profile.
        paths: list[str] = []

        def rule(verdict: str, operations: str, folders: Iterable[str]) -> str:
            filters = []
            for folder in folders:
                filters.append(f'(subpath (param "P{len(paths)}"))')
                paths.append(folder)
            if not filters:
                return ""
            return f"({verdict} {operations} {' '.join(filters)})"

        writable = [os.path.realpath(folder) for folder in permissions.write]
        reopened = [*visible.borrowed_sources, *writable]
        sealed_in_reopened = [path for path in visible.sealed + visible.denied if within(path, reopened)]
        # Of the rules that match, the last one wins.
        profile = [
            BASE,
            NETWORK if permissions.network else "",
            PORT.format(permissions.port) if permissions.port else "",
            rule("allow", READ, visible.readable),
            rule("deny", READ, visible.sealed),
            rule("allow", READ, visible.borrowed_sources),
            rule("allow", USE, writable),
            rule("deny", USE, sealed_in_reopened),
            rule("allow", USE, [os.path.realpath(permissions.workspace), order["private"]]),
        ]
        argv = ["/usr/bin/sandbox-exec", "-p", "\n".join(profile)]
        for number, path in enumerate(paths):
            argv += ["-D", f"P{number}={path}"]
        order["argv"] = argv + order["argv"]
        super()._confine(order, permissions, visible)
