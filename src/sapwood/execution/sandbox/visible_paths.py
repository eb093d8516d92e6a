"""A jail's view of the machine's files, worked out once and shared by every back end."""

import os
from dataclasses import dataclass
from itertools import accumulate

from sapwood.execution.sandbox import host
from sapwood.execution.sandbox.paths import links_on_the_way, outermost, within
from sapwood.execution.sandbox.permissions import Permissions

# The variables that bear on what is readable.
LOCATORS = """PATH VIRTUAL_ENV CONDA_PREFIX JAVA_HOME CUDA_HOME LD_LIBRARY_PATH SSL_CERT_FILE
    REQUESTS_CA_BUNDLE"""
ENVIRONMENT = "pyvenv.cfg conda-meta"
COPIED_BYTES = 64 * 2**20


@dataclass(frozen=True, eq=False)
class VisiblePaths:
    """Paths here have no symbolic link in them."""

    checkout: str
    readable: list[str]
    sealed: list[str]  # the checkout, and all of `denied`
    holes: list[str]  # those of them that lie in `readable`
    denied: list[str]  # sealed in `borrowed` too
    borrowed: dict[str, str]  # place in the workspace: the file or folder to show there
    over: dict[str, str]  # place in the workspace: the layer's folder that lies over that one
    copied: set[str]  # the borrowed single files of which each workspace has a copy
    layer: str
    links: dict[str, str]  # the symbolic links by which readable paths are known
    home: dict[str, str]  # links to make in the private home folder
    environments: list[str]  # Python environments, borrowed or on PATH

    @property
    def lent(self) -> list[str]:
        return [*self.borrowed.values(), *self.over.values()]


def find_visible_paths(permissions: Permissions, env: dict[str, str], private: str) -> VisiblePaths:
    checkout, layer = (
        os.path.realpath(permissions.checkout),
        os.path.realpath(permissions.layer) if permissions.layer else "",
    )
    asked = [os.path.abspath(path) for path in permissions.read]
    keys = [path for path in host.matching(host.KEYS) if not any(within(each, [path]) for each in asked)]
    denied = [
        os.path.realpath(path) for path in (*map(str, permissions.deny), *host.matching(host.TOKENS), *keys, private)
    ]
    sealed = outermost([checkout, *denied])

    places = outermost(map(os.path.normpath, permissions.borrowed))
    from_checkout = set(places).difference(permissions.remade)
    borrowed = _sources(from_checkout, checkout, denied)
    borrowed |= {place: os.path.realpath(still) for place, still in permissions.held_files if place in from_checkout}
    over = {}
    for place in places if layer else ():
        if os.path.exists(top := os.path.join(layer, place)) and os.path.realpath(top) == top:
            if not os.path.isdir(top) or not os.path.isdir(borrowed.get(place, "")):
                borrowed[place] = top
            elif os.listdir(top):
                over[place] = top
    files = sorted(filter(os.path.isfile, borrowed.values()), key=os.path.getsize)
    totals = accumulate(map(os.path.getsize, files))

    environments = [path for path in (*borrowed.values(), *over.values()) if host.matching(ENVIRONMENT, path)]
    caches = host.caches()
    named = list(filter(os.path.exists, {*host.readable(env, environments), *caches.values(), *asked}))
    readable = outermost(path for path in map(os.path.realpath, named) if not within(path, sealed))
    links: dict[str, str] = {}
    for path in (*named, os.path.abspath(permissions.checkout)):
        links |= links_on_the_way(path)

    user = os.path.expanduser("~")
    in_home = [*host.matching("* .*", user)] if within(user, asked) else asked
    home = caches | {os.path.relpath(path, user): path for path in in_home if within(path, [user])}
    return VisiblePaths(
        checkout=checkout,
        readable=readable,
        sealed=sealed,
        holes=[path for path in sealed if within(path, readable)],
        denied=denied,
        borrowed=borrowed,
        over=over,
        copied={file for file, total in zip(files, totals, strict=True) if total <= COPIED_BYTES},
        layer=layer,
        links={link: target for link, target in links.items() if not within(link, readable + sealed)},
        home={place: home[place] for place in outermost(home)},
        environments=environments + [os.path.dirname(folder) for folder in env["PATH"].split(os.pathsep)],
    )


def _sources(places: set[str], checkout: str, denied: list[str]) -> dict[str, str]:
    """What each borrowed place leads to. A link must not open a part of the checkout that is not itself borrowed."""
    sources = {place: os.path.realpath(os.path.join(checkout, place)) for place in sorted(places)}
    proper = [source for place, source in sources.items() if source == os.path.join(checkout, place)]
    return {
        place: source
        for place, source in sources.items()
        if os.path.exists(source) and not within(source, denied) and not within(checkout, [source])
        if not within(source, [checkout]) or within(source, proper)
    }
