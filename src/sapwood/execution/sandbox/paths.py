"""Path arithmetic on absolute strings, which is many times cheaper than on `Path` objects."""

import os
from collections.abc import Iterable


def within(path: str, roots: Iterable[str]) -> bool:
    """Whether `path` is one of `roots`, or lies below one."""
    return any(path == root or path.startswith(root.rstrip("/") + "/") for root in roots)


def outermost(paths: Iterable[str]) -> list[str]:
    """The paths that lie in no other, sorted."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        # In this order, whatever lies in a path comes straight after it.
        if not within(path, kept[-1:]):
            kept.append(path)
    return kept


def links_on_the_way(path: str) -> dict[str, str]:
    """Every symbolic link that is followed in opening an existing `path`, with its target."""
    links: dict[str, str] = {}
    here = "/"
    for name in path.split("/"):
        here = os.path.normpath(os.path.join(here, name))
        if os.path.islink(here):
            target = os.readlink(here)
            links[here] = target
            links |= links_on_the_way(os.path.join(os.path.dirname(here), target))
            here = os.path.realpath(here)
    return links


def around(path: str, sealed: Iterable[str]) -> list[str]:
    """The largest pieces of `path` that hold nothing sealed."""
    sealed_inside = [secret for secret in sealed if within(secret, [path])]
    if not sealed_inside:
        return [path]
    if path in sealed_inside or not os.access(path, os.R_OK):
        return []
    children = [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
    pieces = []
    for child in children:
        pieces += around(child, sealed_inside)
    return pieces
