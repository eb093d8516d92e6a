"""Back ends that cannot mount, so that a command sees the workspace at its own path."""

import ast
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from sapwood.errors import UsageError
from sapwood.execution.sandbox import borrow, host
from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.paths import outermost, within
from sapwood.execution.sandbox.permissions import Permissions
from sapwood.execution.sandbox.visible_paths import VisiblePaths

SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV")
PACKAGES = ".editable"


class Relocated(Sandbox):
    """By itself, this is the back end that seals nothing."""

    name = "none"

    def _relay(self, place: str, path: str, view: VisiblePaths) -> None:
        source = view.borrowed[place]
        borrow.mirror(source, view.over.get(place, ""), path, view.denied, shallow=source in view.environments)

    def _confine(self, order: dict[str, Any], permissions: Permissions, view: VisiblePaths) -> dict[str, Any]:
        if permissions.mounts:
            raise UsageError(
                f"The {self.name} sandbox cannot mount {', '.join(permissions.mounts)}. That "
                "needs bubblewrap, on Linux."
            )
        workspace = os.path.realpath(permissions.workspace)
        env = dict(order["env"])

        def moved(path: str) -> str:
            if os.path.isabs(path) and _is_code(real := os.path.realpath(path), view) and not within(real, [workspace]):
                return workspace + real.removeprefix(next(root for root in _roots(view) if within(real, [root])))
            return path

        # An editable install names the checkout. The workspace's code must be found first.
        folders, packages = _editable(view)
        links = {f"{PACKAGES}/{place}": moved(path) for place, path in packages.items()}
        if found := folders + [f"{order['private']}/home/{PACKAGES}"] * bool(links):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *found]))
        for name in env.keys() & SEARCH_PATHS:
            env[name] = os.pathsep.join(map(moved, env[name].split(os.pathsep)))
        env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(workspace)
        env["GIT_CONFIG_NOSYSTEM"] = "1"  # Git gives up if /etc/gitconfig exists and cannot be read.
        return {"env": env, "home": order["home"] | links, "cwd": os.path.join(workspace, permissions.cwd)}


def _roots(view: VisiblePaths) -> list[str]:
    """Where an editable install may have been made."""
    return [root for root in (view.layer, view.checkout) if root]


def _is_code(path: str, view: VisiblePaths) -> bool:
    return within(path, _roots(view)) and not within(path, view.lent)


@lru_cache(maxsize=64)
def _editable(view: VisiblePaths) -> tuple[list[str], dict[str, str]]:
    """The checkout's folders that .pth files name, and its packages that setuptools' finders name."""
    folders, packages = [], {}
    for environment in view.environments:
        for site in host.matching("lib/python*/site-packages", environment):
            for file in host.matching("*.pth", site):
                lines = os.fsdecode(Path(file).read_bytes()).splitlines()
                folders += [os.path.join(site, line.rstrip()) for line in lines if line.startswith(("/", "."))]
            for file in host.matching("__editable__*finder.py", site):
                for mapping in re.findall(r"^MAPPING\b.*?= (\{.*\})$", Path(file).read_text("utf-8"), re.M):
                    for name, path in ast.literal_eval(mapping).items():
                        suffix = "" if os.path.isdir(path) else ".py"
                        packages[name.replace(".", "/") + suffix] = path + suffix
    return (
        [folder for folder in dict.fromkeys(folders) if _is_code(os.path.realpath(folder), view)],
        {name: packages[name] for name in outermost(packages) if _is_code(os.path.realpath(packages[name]), view)},
    )
