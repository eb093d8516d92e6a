"""Flags that are built from the task's sections, where each key declares its own.

The schema needs pydantic, which takes longer to import than all of `sapwood --help`. So a decorator from here leaves a
placeholder, and a `SectionCommand` replaces it only when that command is parsed or its own help is shown.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sapwood.task.schema import Flag

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class SectionCommand(click.Command):
    """The class of each command that uses `section_flags` or `key_flag`."""

    _params: list[click.Parameter]

    @property
    def params(self) -> list[click.Parameter]:
        built: list[click.Parameter] = []
        for param in self._params:
            if isinstance(param, _Placeholder):
                built.extend(param.build())
            else:
                built.append(param)
        self._params = built
        return built

    @params.setter
    def params(self, params: list[click.Parameter]) -> None:
        self._params = params


class _Placeholder(click.Option):
    def __init__(self, names: Sequence[str], build: Callable[[], list[click.Option]]) -> None:
        super().__init__(names)
        self.build = build


def section_flags(*sections: str, without: Collection[str] = (), helps: Mapping[str, str] | None = None) -> Decorator:
    """A flag for each key of these sections, with the switches last. `helps` replaces the help of some keys."""

    def build() -> list[click.Option]:
        from sapwood.task.schema import flags_of

        options = []
        for section in sections:
            for key, flag in flags_of(section).items():
                if key not in without:
                    options.append(_option(key, flag, (helps or {}).get(key, flag.help)))
        return sorted(options, key=lambda option: option.is_flag)

    return click.option("--placeholder", cls=_Placeholder, build=build)


def key_flag(section: str, key: str, *, help: str, default: int | None = None) -> Decorator:
    """The flag of one key, for a command that takes only some of a section."""

    def build() -> list[click.Option]:
        from sapwood.task.schema import flags_of

        return [_option(key, flags_of(section)[key], help, default)]

    return click.option("--placeholder", cls=_Placeholder, build=build)


def _option(key: str, flag: "Flag", help: str, default: int | None = None) -> click.Option:
    """The value stays text, or None if it is not given: the schema checks it, as it does the file's."""
    name = key.replace("_", "-")
    if flag.metavar is None:
        return click.Option([f"--{name}/--no-{name}"], default=None, help=help)
    return click.Option([f"--{name}"], metavar=flag.metavar, default=default, help=help)
