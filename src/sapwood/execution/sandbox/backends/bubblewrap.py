"""Linux namespaces, through the system's `bwrap`."""

import os
import shlex
import shutil
import sys
import tempfile
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from sapwood.errors import UsageError
from sapwood.execution.sandbox import borrow, host
from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.paths import outermost, within
from sapwood.execution.sandbox.permissions import Permissions
from sapwood.execution.sandbox.supervisor import bridge, seccomp
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import VisiblePaths

# Shows parts of the checkout away from their own paths, where the workspace is.
ASIDE = "/.sapwood"
# Beside the workspace, since an overlay needs scratch space on the disk that takes its writes.
OVERLAY_WORK = ".overlays"
MAX_ARGUMENTS = 9_000


class Bubblewrap(Sandbox):
    name = "bubblewrap"

    def __init__(self, *, overlay: bool) -> None:
        super().__init__()
        self._overlay = overlay
        self._program = shutil.which("bwrap") or "bwrap"
        self._filter = seccomp.beside_namespaces() if os.uname().machine in seccomp.MACHINES else b""

    def inside(self, permissions: Permissions, path: Path) -> Path:
        path, workspace, checkout = path.resolve(), permissions.workspace.resolve(), permissions.checkout.resolve()
        if path.is_relative_to(workspace):
            return checkout / path.relative_to(workspace)
        if path.is_relative_to(checkout):
            return ASIDE / path.relative_to(checkout)
        return path

    def prepare(self, permissions: Permissions) -> None:
        remove(os.path.realpath(permissions.workspace) + OVERLAY_WORK)
        super().prepare(permissions)

    def _relay(self, place: str, path: str, view: VisiblePaths) -> None:
        if self._mirrors(place, view):
            source, over = view.borrowed[place], view.over.get(place, "")
            borrow.mirror(source, over, path, view.denied, shallow=source in view.environments, prefix=ASIDE)
        else:
            os.mkdir(path)

    def _overlays(self, source: str) -> bool:
        # An overlay cannot show the mounts below its source.
        return self._overlay and os.path.isdir(source) and f" {source}/" not in _mount_table()

    def _mirrors(self, place: str, view: VisiblePaths) -> bool:
        source = view.borrowed[place]
        small = source not in view.environments and _is_small_folder(source)
        return not self._overlays(source) and (small or place in view.over or not os.path.isdir(source))

    def _confine(self, order: dict[str, Any], permissions: Permissions, view: VisiblePaths) -> dict[str, Any]:
        private = order["private"]
        argv = [self._program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        argv += ["--seccomp", "3"] * bool(self._filter)
        argv += ["--bind", f"{private}/top", "/tmp", *_system(view, permissions.network)]
        argv += _masks(view.holes, "/", "/")
        for folder in permissions.write:
            source, path = os.path.realpath(folder), str(self.inside(permissions, folder))
            argv += ["--bind", source, path, *_masks(_secrets_in(source, view), source, path)]
        argv += ["--bind", private, private, "--bind", str(permissions.workspace.absolute()), view.checkout]
        workspace = os.path.realpath(permissions.workspace)
        for place, source in view.borrowed.items():
            if source not in view.copied and os.path.exists(source):
                argv += self._borrow(workspace, place, view)
        for point, place in sorted(permissions.mounts.items()):
            argv += _mount(workspace, point, place, view)
        argv += ["--remount-ro", "/", "--chdir", os.path.join(view.checkout, permissions.cwd)]
        argv += ["--", *order["argv"]]
        if port := 0 if permissions.network else permissions.port:
            listen = shlex.join([os.path.realpath(sys.executable), "-IS", "-c", bridge.LISTEN, str(port)])
            argv[-1] = f"{listen} || exit 126; exec 4>&-\n{argv[-1]}"
        if len(argv) > MAX_ARGUMENTS:
            raise UsageError(
                f"Bubblewrap can't mount {len(view.borrowed):,} separate ignored folders. Delete some, gather them in "
                'one folder, or set `backend = "landlock"` under [sandbox].'
            )
        folders = [*order["folders"], "top"]
        return {"argv": argv, "cwd": "/", "folders": folders, "descriptor_3": self._filter, "bridge": port}

    def _borrow(self, workspace: str, place: str, view: VisiblePaths) -> list[str]:
        source, path = view.borrowed[place], os.path.join(view.checkout, place)
        layers = [source, *filter(None, [view.over.get(place)])]
        if self._mirrors(place, view):
            mounts, path = [word for layer in layers for word in ("--ro-bind", layer, ASIDE + layer)], ASIDE + source
        elif self._overlays(source):
            upper = borrow.make_folder(workspace, place)
            os.makedirs(workspace + OVERLAY_WORK, exist_ok=True)
            mounts = [word for layer in layers for word in ("--overlay-src", layer)]
            mounts += ["--overlay", upper, tempfile.mkdtemp(dir=workspace + OVERLAY_WORK), path]
        else:
            borrow.make_folder(workspace, place)
            mounts = ["--ro-bind", source, path]
        return mounts + _masks(_secrets_in(source, view), source, path)


def _mount(workspace: str, point: str, place: str, view: VisiblePaths) -> list[str]:
    point, place = os.path.normpath(point), os.path.normpath(place)
    if not os.path.isabs(point) or os.path.isabs(place) or place.split("/")[0] == "..":
        raise UsageError(f"Cannot mount {place} at {point}: give a folder in the repository, and an absolute path.")
    path = os.path.normpath(os.path.join(view.checkout, place))
    if point == path:
        return []
    needed = [view.checkout, supervisor().root, "/proc", "/dev", "/etc", "/usr"]
    if any(within(other, [point]) for other in needed) or within(point, [*needed, *view.readable]):
        raise UsageError(f"Cannot mount {place} at {point}, which overlaps the checkout or the system's folders.")
    lent = [os.path.join(view.checkout, other) for other, source in view.borrowed.items() if os.path.isdir(source)]
    folder = "" if within(path, lent) else borrow.make_folder(workspace, place)
    # A second mount of the folder would not show what is mounted inside the first.
    if not folder or any(within(other, [path]) for other in lent):
        return ["--symlink", path, point]
    return ["--bind", folder, point]


@lru_cache(maxsize=64)
def _system(view: VisiblePaths, network: bool) -> list[str]:
    paths, links, argv = view.readable, view.links, []
    # Mounts are most of bubblewrap's cost, so one copy of /etc's allowed parts stands for twenty of them.
    etc, copied = _copy_of_etc()
    if all(path in copied for path in (*paths, *links, view.checkout) if within(path, ["/etc"])):
        argv += ["--ro-bind", etc, "/etc"]
        live = ["/etc/resolv.conf"] * network
        paths = [path for path in paths if path not in copied or path in live]
        links = {link: target for link, target in links.items() if link not in copied}
    argv += [word for path in paths for word in ("--ro-bind-try", path, path)]
    argv += [word for link, target in links.items() for word in ("--symlink", target, link)]
    argv += ["--proc", "/proc", "--dev", "/dev", *["--share-net"] * network]
    return argv + [word for gpu in host.matching(host.GPUS) for word in ("--dev-bind-try", gpu, gpu)]


@cache
def _copy_of_etc() -> tuple[str, set[str]]:
    etc, copied = tempfile.mkdtemp(dir=supervisor().root), set()
    for path in outermost(host.matching(host.ETC, "/etc")):
        copy = etc + path.removeprefix("/etc")
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        try:
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.copytree(path, copy, symlinks=True, copy_function=shutil.copy)
            else:
                shutil.copy(path, copy, follow_symlinks=False)
        except OSError:  # A part that we cannot read: this path is mounted like any other.
            continue
        copied.add(path)
    return etc, copied


@lru_cache(maxsize=4096)
def _secrets_in(source: str, view: VisiblePaths) -> list[str]:
    return outermost(path for path in view.denied if within(path, [source]))


@cache
def _mount_table() -> str:
    return os.fsdecode(Path("/proc/self/mounts").read_bytes()).replace("\\040", " ")


@cache
def _is_small_folder(path: str) -> bool:
    """Asked once, so that what `prepare` made and what is mounted later agree."""
    listable = os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)
    return listable and len(os.listdir(path)) <= borrow.MIRRORED_ENTRIES


def _masks(secrets: list[str], source: str, shown_at: str) -> list[str]:
    argv = []
    for secret in filter(os.path.exists, secrets):
        cover = ["--tmpfs"] if os.path.isdir(secret) else ["--ro-bind", "/dev/null"]
        argv += [*cover, os.path.join(shown_at, os.path.relpath(secret, source))]
    return argv
