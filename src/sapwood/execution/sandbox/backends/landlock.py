"""Landlock and seccomp, which need no namespace, privilege or system package."""

import filecmp
import os
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from sapwood.execution.sandbox import host
from sapwood.execution.sandbox.backends.relocated import Relocated
from sapwood.execution.sandbox.paths import around, within
from sapwood.execution.sandbox.permissions import Permissions
from sapwood.execution.sandbox.supervisor import rules, seccomp
from sapwood.execution.sandbox.visible_paths import VisiblePaths

DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
MANIFESTS = "pyproject.toml setup.cfg tox.ini Cargo.toml .cargo/config.toml package.json"


class Landlock(Relocated):
    name = "landlock"

    def __init__(self, abi: int) -> None:
        super().__init__()
        self._abi = abi
        self._public: set[str] = set()
        self._gpus = host.matching(host.GPUS)
        self._filter = cache(partial(seccomp.beside_landlock, abi, bool(self._gpus)))

    def _confine(self, order: dict[str, Any], permissions: Permissions, view: VisiblePaths) -> dict[str, Any]:
        private = order["private"]
        writable = [os.path.realpath(permissions.workspace), f"{private}/home", f"{private}/tmp"]
        writable += [part for folder in permissions.write for part in around(os.path.realpath(folder), view.sealed)]
        listable = _listable(view)
        terms = {
            "abi": self._abi,
            "grants": [
                (rules.READ, [*_readable(view), *self._manifests(permissions, view), "/proc", f"{private}/stdin"]),
                (rules.DEVICE, DEVICES + self._gpus),
                (rules.WRITE, writable),
            ],
            "filter": self._filter(
                permissions.network, bool(permissions.port) and not permissions.network, bool(listable)
            ),
            "broker": (writable, listable, f"{private}/shm", permissions.network, permissions.port),
        }
        return super()._confine(order, permissions, view) | {"landlock": terms}

    def _manifests(self, permissions: Permissions, view: VisiblePaths) -> list[str]:
        """The checkout's manifests of which a workspace has held an exact copy, so that they are no secret.

        pytest and cargo search upwards from the workspace, and give up at a file that they cannot read.
        """
        paths = {name: os.path.join(view.checkout, name) for name in MANIFESTS.split()}
        for name, path in paths.items():
            if path in self._public or not os.path.isfile(path):
                continue
            copy = os.path.realpath(permissions.workspace / name)
            held = within(copy, [os.path.realpath(permissions.workspace)]) and os.path.isfile(copy)
            if held and filecmp.cmp(path, copy, shallow=False):
                self._public.add(path)
        return [path for path in paths.values() if path in self._public and not within(path, view.denied)]


@lru_cache(maxsize=64)
def _readable(view: VisiblePaths) -> list[str]:
    # Landlock can only allow, so a folder with a secret in it is allowed piece by piece.
    pieces = [piece for path in view.readable for piece in around(path, view.holes)]
    return pieces + [piece for path in view.lent for piece in around(path, view.denied)]


@lru_cache(maxsize=64)
def _listable(view: VisiblePaths) -> set[str]:
    """The readable folders with a secret in them. A rule to list one would also list the folders that are sealed."""
    return {str(above) for hole in view.holes for above in Path(hole).parents if within(str(above), view.readable)}
