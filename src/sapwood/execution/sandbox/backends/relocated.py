"""Back ends that cannot mount, so that a command sees the workspace at its own path."""

import ast
import os
import re
from functools import lru_cache
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.sandbox import borrow, host
from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.paths import outermost, within
from sapwood.execution.sandbox.permissions import Permissions
from sapwood.execution.sandbox.supervisor.order import Order
from sapwood.execution.sandbox.visible_paths import VisiblePaths

SEARCH_PATH_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV")
# In the private home folder. It holds a link for each package of an editable install.
EDITABLE_PACKAGES = ".editable"
FINDER_MAPPING = r"^MAPPING\b.*?= (\{.*\})$"


class Relocated(Sandbox):
    """By itself, this is the back end that seals nothing."""

    name = "none"

    def _show_borrowed(self, place: str, path: str, visible: VisiblePaths) -> None:
        source = visible.borrowed[place]
        over = visible.over.get(place, "")
        borrow.mirror(source, over, path, visible.denied, shallow=source in visible.environments)

    def _confine(self, order: Order, permissions: Permissions, visible: VisiblePaths) -> None:
        if permissions.mounts:
            raise UsageError(
                f"The {self.name} sandbox cannot mount {', '.join(permissions.mounts)}. That "
                "needs bubblewrap, on Linux."
            )
        workspace = os.path.realpath(permissions.workspace)
        _add_editable_installs(order, workspace, visible)

        env = order["env"]
        for name in SEARCH_PATH_VARIABLES:
            if name in env:
                paths = [_in_workspace(path, workspace, visible) for path in env[name].split(os.pathsep)]
                env[name] = os.pathsep.join(paths)
        env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(workspace)
        env["GIT_CONFIG_NOSYSTEM"] = "1"  # Git gives up if /etc/gitconfig exists and cannot be read.
        order["cwd"] = os.path.join(workspace, permissions.cwd)


def _add_editable_installs(order: Order, workspace: str, visible: VisiblePaths) -> None:
    """An editable install names the checkout. The workspace's code must be found first, so it goes on PYTHONPATH."""
    folders, packages = _editable_installs(visible)
    for place, path in packages.items():
        order["home_links"][f"{EDITABLE_PACKAGES}/{place}"] = _in_workspace(path, workspace, visible)

    added = list(folders)
    if packages:
        added.append(f"{order['private']}/home/{EDITABLE_PACKAGES}")
    if added:
        paths = [order["env"].get("PYTHONPATH"), *added]
        order["env"]["PYTHONPATH"] = os.pathsep.join(path for path in paths if path)


def _in_workspace(path: str, workspace: str, visible: VisiblePaths) -> str:
    """The workspace's version of a path to the repository's code. Any other path stays as it is."""
    if not os.path.isabs(path):
        return path
    real_path = os.path.realpath(path)
    if not _is_code(real_path, visible) or within(real_path, [workspace]):
        return path
    root = next(root for root in _code_roots(visible) if within(real_path, [root]))
    return workspace + real_path.removeprefix(root)


def _code_roots(visible: VisiblePaths) -> list[str]:
    """Where an editable install may have been made."""
    return [root for root in (visible.layer, visible.checkout) if root]


def _is_code(real_path: str, visible: VisiblePaths) -> bool:
    return within(real_path, _code_roots(visible)) and not within(real_path, visible.borrowed_sources)


@lru_cache(maxsize=64)
def _editable_installs(visible: VisiblePaths) -> tuple[list[str], dict[str, str]]:
    """The checkout's folders that .pth files name, and its packages that setuptools' finders name."""
    folders: list[str] = []
    packages: dict[str, str] = {}
    for environment in visible.environments:
        for site_packages in host.matching("lib/python*/site-packages", environment):
            folders += _folders_in_pth_files(site_packages)
            packages |= _packages_in_finders(site_packages)

    def is_code(path: str) -> bool:
        return _is_code(os.path.realpath(path), visible)

    code_folders = [folder for folder in dict.fromkeys(folders) if is_code(folder)]
    code_packages = {place: packages[place] for place in outermost(packages) if is_code(packages[place])}
    return code_folders, code_packages


def _folders_in_pth_files(site_packages: str) -> list[str]:
    folders = []
    for file in host.matching("*.pth", site_packages):
        for line in os.fsdecode(Path(file).read_bytes()).splitlines():
            if line.startswith(("/", ".")):
                folders.append(os.path.join(site_packages, line.rstrip()))
    return folders


def _packages_in_finders(site_packages: str) -> dict[str, str]:
    """Each package's or module's place below a folder on PYTHONPATH, and its path."""
    packages = {}
    for file in host.matching("__editable__*finder.py", site_packages):
        for mapping in re.findall(FINDER_MAPPING, Path(file).read_text("utf-8"), re.MULTILINE):
            for name, path in ast.literal_eval(mapping).items():
                suffix = "" if os.path.isdir(path) else ".py"
                packages[name.replace(".", "/") + suffix] = path + suffix
    return packages
