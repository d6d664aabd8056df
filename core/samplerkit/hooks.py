"""How steps, engines, patches and commands make themselves known, ours and third parties' alike.

A package names a module under the entry-point group `samplerkit`. That module implements any of
the hooks in `Specs`, marked with `hookimpl`. It may be loaded while Python starts, so it imports
neither its engine nor torch.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Protocol, runtime_checkable

import pluggy
from packaging.specifiers import SpecifierSet

__all__ = ["Engine", "Fault", "hookimpl"]

GROUP = "samplerkit"
hookimpl = pluggy.HookimplMarker(GROUP)
hookspec = pluggy.HookspecMarker(GROUP)

logger = logging.getLogger(__name__)
problems: dict[str, str] = {}
"""Why each broken entry point was left out, by its name."""


@dataclass(frozen=True, kw_only=True)
class Fault:
    """A known fault that no patch repairs. Those that one does are described by the patch."""

    symptom: str
    cover: str  # What deals with it: the plugin, a setting, or nothing.
    versions: str = ""  # A range such as ">=0.31,<0.34". Empty means every version.

    def __post_init__(self) -> None:
        SpecifierSet(self.versions)


@dataclass(frozen=True, kw_only=True)
class Engine:
    """What `samplerkit doctor` says about an engine."""

    name: str  # The same as its patches' `engine`.
    module: str  # The top-level module. Finding it means that the engine is installed.
    distributions: tuple[str, ...] = ()  # The first that is installed gives the version.
    enable: str  # How a user turns the plugin on.
    tested: str  # What was run: the real engine or a stand-in, and which versions.
    faults: tuple[Fault, ...] = ()
    # For a plugin that a server loads by itself: given the installed version, what keeps it from
    # loading in this environment, or None.
    obstacle: Callable[[str | None], str | None] | None = None


@runtime_checkable
class PatchInfo(Protocol):
    """What the core needs to know of a `samplerkit_patches.Patch`."""

    @property
    def name(self) -> str: ...
    @property
    def engine(self) -> str: ...
    @property
    def package(self) -> str: ...
    @property
    def symptom(self) -> str: ...
    @property
    def versions(self) -> str: ...
    @property
    def upstream(self) -> str | None: ...
    @property
    def changes_output(self) -> bool: ...
    @property
    def cures(self) -> tuple[str, ...]: ...


class Specs:
    @hookspec
    def samplerkit_steps(self) -> Sequence[Any]:
        """Its samplers, as instances of `samplerkit.steps.Step`."""
        return []

    @hookspec
    def samplerkit_engines(self) -> Sequence[Engine]:
        """The engines that the package supports."""
        return []

    @hookspec
    def samplerkit_patches(self) -> Sequence[PatchInfo]:
        """Its patches."""
        return []

    @hookspec
    def samplerkit_commands(self) -> Sequence[Callable[..., Any]]:
        """Functions to become subcommands of `samplerkit`, written for Typer."""
        return []


@cache
def plugin_manager() -> pluggy.PluginManager:
    """Every entry point that loads and fits the specs. The others go into `problems`."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Specs)
    for entry_point in entry_points(group=GROUP):
        name = f"{entry_point.name} ({entry_point.value})"
        try:
            manager.register(entry_point.load(), name)
            manager.check_pending()
        except (Exception, SystemExit) as error:
            manager.set_blocked(name)
            report_problem(name, error)
    return manager


def steps(kind: type) -> list[Any]:
    return _collect("samplerkit_steps", kind)


def engines() -> list[Engine]:
    return _collect("samplerkit_engines", Engine)


def patches() -> list[PatchInfo]:
    return _collect("samplerkit_patches", PatchInfo)


def commands() -> list[Callable[..., Any]]:
    return _collect("samplerkit_commands", Callable)


def _collect(hook: str, kind: Any) -> list[Any]:
    """Ask each package on its own, so that one that fails does not silence the others."""
    found = []
    for implementation in getattr(plugin_manager().hook, hook).get_hookimpls():
        try:
            items = list(implementation.function())
            if not all(isinstance(item, kind) for item in items):
                raise TypeError(f"{hook} must return a list of {kind.__name__}")
        except (Exception, SystemExit) as error:
            report_problem(implementation.plugin_name, error)
        else:
            found += items
    return found


def report_problem(name: str, error: BaseException) -> None:
    if name not in problems:
        problems[name] = f"{type(error).__name__}: {error}"
        logger.warning("samplerkit: the entry point %s is broken: %s", name, problems[name])
