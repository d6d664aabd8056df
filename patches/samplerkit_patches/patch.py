"""What a patch is.

Each of ours is the `PATCH` of one file in its engine's folder. Those files are imported while
Python starts, so at the top they import neither the engine nor torch. Subfolders, and files whose
names begin with an underscore, are not imported then, and may.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from packaging.specifiers import SpecifierSet


class PatchError(RuntimeError):
    """A name is unknown, or a patch that was asked for by name does not fit the engine."""


class PatchWarning(RuntimeWarning):
    """A patch does not fit the engine, and was left out."""


class Unrecognised(Exception):
    """Raised by a plan: the engine's code is not what the patch relies on."""


class AlreadyFixed(Exception):
    """Raised by a plan: running this copy of the engine has shown that it lacks the fault."""


class Change(Protocol):
    def do(self) -> None: ...
    def undo(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Patch:
    """One repair.

    `plan` is called with the `modules` once all of them have been imported. It checks the
    structure that it relies on and returns its changes, without making them: they are then made
    all or none. Any exception but `AlreadyFixed` means that the code is not recognised.
    """

    name: str  # "<engine>.<fault>". Stable: users put it in their configuration.
    engine: str
    symptom: str
    changes_output: bool
    # For a module that moved between releases, give a tuple of its names: the first that
    # exists counts.
    modules: tuple[str | tuple[str, ...], ...]
    plan: Callable[..., Iterable[Change]]
    # Compared with the top-level module's `__version__`. Without one, `plan` alone decides.
    versions: str = ""
    upstream: str | None = None
    # The probes of `samplerkit check` that find this fault. The command then names the patch.
    cures: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        SpecifierSet(self.versions)
        if isinstance(self.modules, str) or not self.modules:
            raise TypeError(f"{self.name}: modules must be a tuple of module names")
        if isinstance(self.cures, str):
            raise TypeError(f"{self.name}: cures must be a tuple of probe names")

    @property
    def alternatives(self) -> list[tuple[str, ...]]:
        return [(names,) if isinstance(names, str) else names for names in self.modules]

    @property
    def package(self) -> str:
        return self.alternatives[0][0].partition(".")[0]
