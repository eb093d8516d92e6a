"""Which of the machine's files a command sees, worked out once and shared by every back end."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from sapwood.execution.sandbox import host
from sapwood.execution.sandbox.paths import links_on_the_way, outermost, within
from sapwood.execution.sandbox.permissions import Permissions

PYTHON_ENVIRONMENT_MARKERS = "pyvenv.cfg conda-meta"
# Each workspace gets copies of the smallest borrowed files, up to this size in all.
COPIED_BYTES = 64 * 2**20


@dataclass(frozen=True, eq=False)
class VisiblePaths:
    """Paths here have no symbolic link in them."""

    checkout: str
    readable: list[str]
    sealed: list[str]  # the checkout, and all of `denied`
    sealed_in_readable: list[str]
    denied: list[str]  # sealed in `borrowed` too
    borrowed: dict[str, str]  # place in the workspace: the file or folder to show there
    over: dict[str, str]  # place in the workspace: the layer's folder that lies over that one
    copied: set[str]  # the borrowed single files of which each workspace has a copy
    layer: str
    links: dict[str, str]  # the symbolic links by which readable paths are known
    home_links: dict[str, str]  # links to make in the private home folder
    environments: list[str]  # Python environments, borrowed or on PATH

    @property
    def borrowed_sources(self) -> list[str]:
        """Every file and folder that is shown at a borrowed place."""
        return [*self.borrowed.values(), *self.over.values()]


def find_visible_paths(permissions: Permissions, env: dict[str, str], private: str) -> VisiblePaths:
    """`private` is the folder that holds every command's private folder."""
    checkout = os.path.realpath(permissions.checkout)
    layer = os.path.realpath(permissions.layer) if permissions.layer else ""
    requested = [os.path.abspath(path) for path in permissions.read]
    denied = _denied_paths(permissions, requested, private)
    sealed = outermost([checkout, *denied])

    borrowed, over = _borrowed_paths(permissions, checkout, layer, denied)
    sources = [*borrowed.values(), *over.values()]
    borrowed_environments = [path for path in sources if host.matching(PYTHON_ENVIRONMENT_MARKERS, path)]
    prefixes_on_path = [os.path.dirname(folder) for folder in env["PATH"].split(os.pathsep)]

    caches = host.caches()
    allowed = {*host.readable(env, borrowed_environments), *caches.values(), *requested}
    existing = [path for path in allowed if os.path.exists(path)]
    real_paths = [os.path.realpath(path) for path in existing]
    readable = outermost(path for path in real_paths if not within(path, sealed))
    links = _links_to([*existing, os.path.abspath(permissions.checkout)], skipping=readable + sealed)

    return VisiblePaths(
        checkout=checkout,
        readable=readable,
        sealed=sealed,
        sealed_in_readable=[path for path in sealed if within(path, readable)],
        denied=denied,
        borrowed=borrowed,
        over=over,
        copied=_files_to_copy(borrowed.values()),
        layer=layer,
        links=links,
        home_links=_home_links(caches, requested),
        environments=borrowed_environments + prefixes_on_path,
    )


def _denied_paths(permissions: Permissions, requested: list[str], private: str) -> list[str]:
    paths = [str(path) for path in permissions.deny]
    paths += host.matching(host.TOKENS)
    for keys in host.matching(host.KEYS):
        is_named_by_task = any(within(path, [keys]) for path in requested)
        if not is_named_by_task:
            paths.append(keys)
    paths.append(private)
    return [os.path.realpath(path) for path in paths]


def _borrowed_paths(
    permissions: Permissions, checkout: str, layer: str, denied: list[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The `borrowed` and the `over` of `VisiblePaths`."""
    places = outermost(map(os.path.normpath, permissions.borrowed))
    from_checkout = set(places).difference(permissions.remade)
    borrowed = _sources_in_checkout(from_checkout, checkout, denied)
    for place, held_copy in permissions.held_files:
        if place in from_checkout:
            borrowed[place] = os.path.realpath(held_copy)

    over: dict[str, str] = {}
    if not layer:
        return borrowed, over
    for place in places:
        in_layer = os.path.join(layer, place)
        if not os.path.exists(in_layer) or os.path.realpath(in_layer) != in_layer:
            continue
        both_are_folders = os.path.isdir(in_layer) and os.path.isdir(borrowed.get(place, ""))
        if not both_are_folders:
            borrowed[place] = in_layer
        elif os.listdir(in_layer):
            over[place] = in_layer
    return borrowed, over


def _sources_in_checkout(places: set[str], checkout: str, denied: list[str]) -> dict[str, str]:
    """What each borrowed place leads to. A link must not open a part of the checkout that is not itself borrowed."""
    sources = {place: os.path.realpath(os.path.join(checkout, place)) for place in sorted(places)}
    borrowed_directly = [source for place, source in sources.items() if source == os.path.join(checkout, place)]
    allowed = {}
    for place, source in sources.items():
        if not os.path.exists(source) or within(source, denied):
            continue
        opens_whole_checkout = within(checkout, [source])
        opens_unborrowed_part = within(source, [checkout]) and not within(source, borrowed_directly)
        if not opens_whole_checkout and not opens_unborrowed_part:
            allowed[place] = source
    return allowed


def _files_to_copy(sources: Iterable[str]) -> set[str]:
    files = [source for source in sources if os.path.isfile(source)]
    copied = set()
    total_bytes = 0
    for file in sorted(files, key=os.path.getsize):
        total_bytes += os.path.getsize(file)
        if total_bytes <= COPIED_BYTES:
            copied.add(file)
    return copied


def _links_to(paths: list[str], skipping: list[str]) -> dict[str, str]:
    """The links that are followed on the way to `paths`, but for those that lie in `skipping`."""
    links: dict[str, str] = {}
    for path in paths:
        links |= links_on_the_way(path)
    return {link: target for link, target in links.items() if not within(link, skipping)}


def _home_links(caches: dict[str, str], requested: list[str]) -> dict[str, str]:
    """Shows the caches, and what the task may read of the user's home folder, at their usual places."""
    user_home = os.path.expanduser("~")
    shown = requested
    if within(user_home, requested):
        shown = host.matching("* .*", user_home)
    links = dict(caches)
    for path in shown:
        if within(path, [user_home]):
            links[os.path.relpath(path, user_home)] = path
    return {place: links[place] for place in outermost(links)}
