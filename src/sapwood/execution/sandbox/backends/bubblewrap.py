"""Linux namespaces, through the system's `bwrap`. A command sees its workspace at the checkout's path."""

import os
import shlex
import shutil
import sys
import tempfile
from functools import cache, lru_cache
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.sandbox import borrow, host
from sapwood.execution.sandbox.backends.base import Sandbox
from sapwood.execution.sandbox.paths import outermost, within
from sapwood.execution.sandbox.permissions import Permissions
from sapwood.execution.sandbox.supervisor import bridge, seccomp
from sapwood.execution.sandbox.supervisor.order import BRIDGE_DESCRIPTOR, CANNOT_START, FILTER_DESCRIPTOR, Order
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import VisiblePaths

# Shows parts of the checkout away from their own paths, where the workspace is.
ASIDE = "/.sapwood"
# Beside the workspace, since an overlay needs scratch space on the disk that takes its writes.
OVERLAY_WORK = ".overlays"
MAX_ARGUMENTS = 9_000  # bwrap's own limit


class Bubblewrap(Sandbox):
    name = "bubblewrap"

    def __init__(self, *, overlay: bool) -> None:
        super().__init__()
        self._overlay = overlay
        self._program = shutil.which("bwrap") or "bwrap"
        self._filter = b""
        if os.uname().machine in seccomp.MACHINES:
            self._filter = seccomp.beside_namespaces()

    def inside(self, permissions: Permissions, path: Path) -> Path:
        path = path.resolve()
        workspace = permissions.workspace.resolve()
        checkout = permissions.checkout.resolve()
        if path.is_relative_to(workspace):
            return checkout / path.relative_to(workspace)
        if path.is_relative_to(checkout):
            return ASIDE / path.relative_to(checkout)
        return path

    def prepare(self, permissions: Permissions) -> None:
        remove(os.path.realpath(permissions.workspace) + OVERLAY_WORK)
        super().prepare(permissions)

    def _show_borrowed(self, place: str, path: str, visible: VisiblePaths) -> None:
        if not self._needs_mirror(place, visible):
            os.mkdir(path)  # a mount point
            return
        source = visible.borrowed[place]
        over = visible.over.get(place, "")
        borrow.mirror(source, over, path, visible.denied, shallow=source in visible.environments, prefix=ASIDE)

    def _can_overlay(self, source: str) -> bool:
        # An overlay cannot show the mounts below its source.
        return self._overlay and os.path.isdir(source) and f" {source}/" not in _mount_table()

    def _needs_mirror(self, place: str, visible: VisiblePaths) -> bool:
        """A borrowed place is an overlay if it can be, and otherwise either a mirror or a read-only mount."""
        source = visible.borrowed[place]
        is_small = source not in visible.environments and _is_small_folder(source)
        if self._can_overlay(source):
            return False
        return is_small or place in visible.over or not os.path.isdir(source)

    def _confine(self, order: Order, permissions: Permissions, visible: VisiblePaths) -> None:
        argv = [self._program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        if self._filter:
            argv += ["--seccomp", str(FILTER_DESCRIPTOR)]
        argv += self._mounts(permissions, visible, order["private"])
        argv += ["--remount-ro", "/"]
        argv += ["--chdir", os.path.join(visible.checkout, permissions.cwd)]
        argv += ["--", *order["argv"]]
        bridge_port = 0 if permissions.network else permissions.port
        if bridge_port:
            argv[-1] = _after_listening(bridge_port, argv[-1])
        if len(argv) > MAX_ARGUMENTS:
            raise UsageError(
                f"Bubblewrap can't mount {len(visible.borrowed):,} separate ignored folders. Delete some, gather them "
                'in one folder, or set `backend = "landlock"` under [sandbox].'
            )
        order["argv"] = argv
        order["folders"].append("top")
        order["bubblewrap_filter"] = self._filter
        order["bridge_port"] = bridge_port

    def _mounts(self, permissions: Permissions, visible: VisiblePaths, private: str) -> list[str]:
        """The order matters: a later mount covers an earlier one."""
        argv = ["--bind", f"{private}/top", "/tmp"]
        argv += _system_mounts(visible, permissions.network)
        argv += _masks(visible.sealed_in_readable, "/", "/")
        for folder in permissions.write:
            source = os.path.realpath(folder)
            shown_at = str(self.inside(permissions, folder))
            argv += ["--bind", source, shown_at]
            argv += _masks(_secrets_in(source, visible), source, shown_at)
        argv += ["--bind", private, private]
        argv += ["--bind", str(permissions.workspace.absolute()), visible.checkout]
        workspace = os.path.realpath(permissions.workspace)
        for place, source in visible.borrowed.items():
            if source not in visible.copied and os.path.exists(source):
                argv += self._borrowed_mounts(workspace, place, visible)
        for mount_point, place in sorted(permissions.mounts.items()):
            argv += _task_mount(workspace, mount_point, place, visible)
        return argv

    def _borrowed_mounts(self, workspace: str, place: str, visible: VisiblePaths) -> list[str]:
        source = visible.borrowed[place]
        layers = [source]
        if place in visible.over:
            layers.append(visible.over[place])

        argv = []
        shown_at = os.path.join(visible.checkout, place)
        if self._needs_mirror(place, visible):
            shown_at = ASIDE + source
            for layer in layers:
                argv += ["--ro-bind", layer, ASIDE + layer]
        elif self._can_overlay(source):
            upper = borrow.make_folder(workspace, place)
            os.makedirs(workspace + OVERLAY_WORK, exist_ok=True)
            work_folder = tempfile.mkdtemp(dir=workspace + OVERLAY_WORK)
            for layer in layers:
                argv += ["--overlay-src", layer]
            argv += ["--overlay", upper, work_folder, shown_at]
        else:
            borrow.make_folder(workspace, place)
            argv += ["--ro-bind", source, shown_at]
        return argv + _masks(_secrets_in(source, visible), source, shown_at)


def _after_listening(port: int, command: str) -> str:
    """A script that hands the monitor a socket on `port` in the new network namespace, and then runs `command`."""
    listen = shlex.join([os.path.realpath(sys.executable), "-IS", "-c", bridge.LISTEN, str(port)])
    return f"{listen} || exit {CANNOT_START}; exec {BRIDGE_DESCRIPTOR}>&-\n{command}"


def _task_mount(workspace: str, mount_point: str, place: str, visible: VisiblePaths) -> list[str]:
    """Shows a folder of the workspace at an absolute path as well."""
    mount_point = os.path.normpath(mount_point)
    place = os.path.normpath(place)
    leaves_repository = os.path.isabs(place) or place.split("/")[0] == ".."
    if not os.path.isabs(mount_point) or leaves_repository:
        raise UsageError(
            f"Cannot mount {place} at {mount_point}: give a folder in the repository, and an absolute path."
        )
    path = os.path.normpath(os.path.join(visible.checkout, place))
    if mount_point == path:
        return []

    needed = [visible.checkout, supervisor().root, "/proc", "/dev", "/etc", "/usr"]
    covers_needed = any(within(folder, [mount_point]) for folder in needed)
    if covers_needed or within(mount_point, [*needed, *visible.readable]):
        raise UsageError(f"Cannot mount {place} at {mount_point}, which overlaps the checkout or the system's folders.")

    # A second mount of a folder would not show what is mounted inside the first, so that takes a link.
    borrowed_folders = _borrowed_folders(visible)
    if within(path, borrowed_folders):
        return ["--symlink", path, mount_point]
    folder = borrow.make_folder(workspace, place)
    if any(within(borrowed, [path]) for borrowed in borrowed_folders):
        return ["--symlink", path, mount_point]
    return ["--bind", folder, mount_point]


def _borrowed_folders(visible: VisiblePaths) -> list[str]:
    """Where a command sees each borrowed folder."""
    places = [place for place, source in visible.borrowed.items() if os.path.isdir(source)]
    return [os.path.join(visible.checkout, place) for place in places]


@lru_cache(maxsize=64)
def _system_mounts(visible: VisiblePaths, network: bool) -> list[str]:
    paths = visible.readable
    links = visible.links
    argv = []
    # Mounts are most of bubblewrap's cost, so one copy of /etc's allowed parts stands for twenty of them.
    etc_copy, copied = _copy_of_etc()
    wanted_in_etc = [path for path in (*paths, *links, visible.checkout) if within(path, ["/etc"])]
    if copied.issuperset(wanted_in_etc):
        argv += ["--ro-bind", etc_copy, "/etc"]
        kept_live = ["/etc/resolv.conf"] if network else []
        paths = [path for path in paths if path not in copied or path in kept_live]
        links = {link: target for link, target in links.items() if link not in copied}

    for path in paths:
        argv += ["--ro-bind-try", path, path]
    for link, target in links.items():
        argv += ["--symlink", target, link]
    argv += ["--proc", "/proc", "--dev", "/dev"]
    if network:
        argv.append("--share-net")
    for gpu in host.matching(host.GPUS):
        argv += ["--dev-bind-try", gpu, gpu]
    return argv


@cache
def _copy_of_etc() -> tuple[str, set[str]]:
    """A folder with the allowed parts of /etc in it, and the paths of those that could be copied."""
    etc_copy = tempfile.mkdtemp(dir=supervisor().root)
    copied = set()
    for path in outermost(host.matching(host.ETC, "/etc")):
        copy = etc_copy + path.removeprefix("/etc")
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        try:
            if borrow.is_real_folder(path):
                shutil.copytree(path, copy, symlinks=True, copy_function=shutil.copy)
            else:
                shutil.copy(path, copy, follow_symlinks=False)
        except OSError:  # A part that we cannot read: this path is mounted like any other.
            continue
        copied.add(path)
    return etc_copy, copied


@lru_cache(maxsize=4096)
def _secrets_in(source: str, visible: VisiblePaths) -> list[str]:
    return outermost(path for path in visible.denied if within(path, [source]))


@cache
def _mount_table() -> str:
    table = os.fsdecode(Path("/proc/self/mounts").read_bytes())
    return table.replace("\\040", " ")


@cache
def _is_small_folder(path: str) -> bool:
    """Asked once, so that what `prepare` made and what is mounted later agree."""
    if not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
        return False
    return len(os.listdir(path)) <= borrow.MIRRORED_ENTRIES


def _masks(secrets: list[str], source: str, shown_at: str) -> list[str]:
    """Mounts that cover each of the `secrets` in `source`, which a command sees at `shown_at`."""
    argv = []
    for secret in secrets:
        if not os.path.exists(secret):
            continue
        path = os.path.join(shown_at, os.path.relpath(secret, source))
        if os.path.isdir(secret):
            argv += ["--tmpfs", path]
        else:
            argv += ["--ro-bind", "/dev/null", path]
    return argv
