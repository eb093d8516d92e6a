"""Landlock and seccomp, which need no namespace, privilege or system package."""

import filecmp
import os
from functools import cache, lru_cache, partial
from pathlib import Path

from sapwood.execution.sandbox import host
from sapwood.execution.sandbox.backends.relocated import Relocated
from sapwood.execution.sandbox.paths import around, within
from sapwood.execution.sandbox.permissions import Permissions
from sapwood.execution.sandbox.supervisor import rules, seccomp
from sapwood.execution.sandbox.supervisor.order import LandlockTerms, Order
from sapwood.execution.sandbox.visible_paths import VisiblePaths

DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
MANIFESTS = ["pyproject.toml", "setup.cfg", "tox.ini", "Cargo.toml", ".cargo/config.toml", "package.json"]


class Landlock(Relocated):
    name = "landlock"

    def __init__(self, abi: int) -> None:
        super().__init__()
        self._abi = abi
        self._public_manifests: set[str] = set()
        self._gpus = host.matching(host.GPUS)
        self._filter_for = cache(partial(seccomp.beside_landlock, abi, gpu=bool(self._gpus)))

    def _confine(self, order: Order, permissions: Permissions, visible: VisiblePaths) -> None:
        private = order["private"]
        writable = [os.path.realpath(permissions.workspace), f"{private}/home", f"{private}/tmp"]
        for folder in permissions.write:
            writable += around(os.path.realpath(folder), visible.sealed)
        listable = _listable(visible)
        readable = [*_readable(visible), *self._readable_manifests(permissions, visible), "/proc", f"{private}/stdin"]
        bridged = bool(permissions.port) and not permissions.network
        order["landlock"] = LandlockTerms(
            abi=self._abi,
            grants=[(rules.READ, readable), (rules.DEVICE, DEVICES + self._gpus), (rules.WRITE, writable)],
            seccomp_filter=self._filter_for(network=permissions.network, bridged=bridged, listing=bool(listable)),
            writable=writable,
            listable=listable,
            shared_memory=f"{private}/shm",
            network=permissions.network,
            port=permissions.port,
        )
        super()._confine(order, permissions, visible)

    def _readable_manifests(self, permissions: Permissions, visible: VisiblePaths) -> list[str]:
        """The checkout's manifests of which a workspace has held an exact copy, so that they are no secret.

        pytest and cargo search upwards from the workspace, and give up at a file that they cannot read.
        """
        readable = []
        for name in MANIFESTS:
            manifest = os.path.join(visible.checkout, name)
            if manifest not in self._public_manifests and _has_copy(permissions.workspace, name, manifest):
                self._public_manifests.add(manifest)
            if manifest in self._public_manifests and not within(manifest, visible.denied):
                readable.append(manifest)
        return readable


def _has_copy(workspace: Path, name: str, original: str) -> bool:
    """Whether the workspace's file `name` equals `original`. A link that leads out of the workspace does not count."""
    if not os.path.isfile(original):
        return False
    copy = os.path.realpath(workspace / name)
    if not within(copy, [os.path.realpath(workspace)]) or not os.path.isfile(copy):
        return False
    return filecmp.cmp(original, copy, shallow=False)


@lru_cache(maxsize=64)
def _readable(visible: VisiblePaths) -> list[str]:
    # Landlock can only allow, so a folder with a secret in it is allowed piece by piece.
    pieces = []
    for path in visible.readable:
        pieces += around(path, visible.sealed_in_readable)
    for path in visible.borrowed_sources:
        pieces += around(path, visible.denied)
    return pieces


@lru_cache(maxsize=64)
def _listable(visible: VisiblePaths) -> set[str]:
    """The readable folders with a secret in them. A rule to list one would also list the folders that are sealed."""
    folders = set()
    for secret in visible.sealed_in_readable:
        for parent in Path(secret).parents:
            if within(str(parent), visible.readable):
                folders.add(str(parent))
    return folders
