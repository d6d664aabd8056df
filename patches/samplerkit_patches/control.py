"""Turning patches on and off. Patches say what to change; when, and how often, is decided here."""

import logging
import threading
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Literal

from samplerkit.versions import within
from samplerkit_patches import imports
from samplerkit_patches.patch import AlreadyFixed, Patch, PatchError, PatchWarning, Unrecognised
from samplerkit_patches.selection import registry, select

logger = logging.getLogger("samplerkit_patches")


@dataclass(frozen=True)
class Status:
    """Where a patch stands in this process, and in each worker process that has reported."""

    state: Literal["off", "waiting", "applied", "not needed", "unrecognised", "withdrawn"]
    reason: str = ""
    workers: tuple[str, ...] = ()


_lock = threading.RLock()
_status: dict[str, Status] = {}
_by_name: set[str] = set()
_undo: dict[str, ExitStack] = {}
_warned: set[str] = set()
_amended: dict[str, Status] = {}
_workers: list[dict[str, Status]] = []


def apply(*names: str) -> None:
    """Apply patches now, or when their engine is imported. Without names, all that fit.

    A name is a patch, an engine, `all`, or one of these after a minus sign. A patch that is
    named itself raises `PatchError` if it does not fit, here or in the engine's import.
    """
    errors = []
    for name, by_name in select(names or ["all"]).items():
        try:
            _request(registry()[name], by_name)
        except PatchError as error:
            errors.append(str(error))
    if errors:
        raise PatchError("\n".join(errors))


def revert(*names: str) -> None:
    """Undo patches, or stop them from waiting for their engine. Without names, all."""
    chosen = select(names or ["all"])
    with _lock:
        for name in reversed(chosen):
            _status.pop(name, None)
            _amended.pop(name, None)
            _by_name.discard(name)
            _undo.pop(name, ExitStack()).close()


def status() -> dict[str, Status]:
    """Where every known patch stands in this process, by name."""
    known = registry()
    with _lock:
        return {
            name: replace(
                _amended.get(name) or _status.get(name, Status("off")),
                workers=tuple(report[name].state for report in _workers if name in report),
            )
            for name in known
        }


def is_applied(name: str) -> bool:
    """Whether the patch is in force. Cheap enough to ask at every step."""
    amended = _amended.get(name)
    return name in _undo and (amended is None or amended.state == "applied")


def amend(name: str, now: Status) -> None:
    """For a patch that learns only at run time whether it works. Its changes stay in place."""
    with _lock:
        if name in _status:
            _amended[name] = now


def record_workers(reports: list[dict[str, Status]]) -> None:
    """Keep what the newest worker processes have said of their own patches."""
    with _lock:
        _workers[:] = reports


def _request(patch: Patch, by_name: bool) -> None:
    with _lock:
        if patch.name in _undo:
            return
        _status[patch.name] = Status("waiting")
        if by_name:
            _by_name.add(patch.name)
    # Outside the lock: this may wait for a thread whose import hook needs it. The package is
    # watched too, or a patch whose module has gone would wait for ever without a word.
    for names in (*patch.alternatives, (patch.package,)):
        for name in names:
            imports.when_finished(name, partial(_attempt, patch))
    _attempt(patch)


def _attempt(patch: Patch) -> None:
    with _lock:
        if _status.get(patch.name) != Status("waiting"):
            return
        outcome = _status[patch.name] = _install(patch)
        by_name = patch.name in _by_name
        if outcome.state == "not needed":
            level = logging.WARNING if by_name else logging.INFO
            logger.log(level, "The patch %s is not needed: %s", patch.name, outcome.reason)
        elif outcome.state == "unrecognised":
            message = f"The patch {patch.name} was not applied: {outcome.reason}"
            if by_name:
                _by_name.remove(patch.name)
                raise PatchError(message)
            if patch.name not in _warned:
                _warned.add(patch.name)
                warnings.warn(message, PatchWarning, stacklevel=1)


def _install(patch: Patch) -> Status:
    try:
        modules = _modules(patch)
        if modules is None:
            return Status("waiting")
        with ExitStack() as undo:
            for change in list(patch.plan(*modules)):
                change.do()
                undo.callback(change.undo)
            _undo[patch.name] = undo.pop_all()
    except AlreadyFixed as reason:
        return Status("not needed", str(reason))
    except Unrecognised as reason:
        return Status("unrecognised", str(reason))
    except Exception as error:
        return Status("unrecognised", f"{type(error).__name__}: {error}")
    return Status("applied")


def _modules(patch: Patch) -> list[ModuleType] | None:
    """The modules for the plan, or None while it is too early."""
    package = imports.started(patch.package)
    if package is None:
        return None
    version = getattr(package, "__version__", None)
    if not within(version, patch.versions):
        raise AlreadyFixed(f"it is for {patch.engine} {patch.versions}, and this is {version}")
    modules = []
    for names in patch.alternatives:
        name = next(filter(imports.exists, names), None)
        if name is None and imports.finished(patch.package):
            raise Unrecognised(f"there is no module {' or '.join(names)}")
        if name is not None and (module := imports.finished(name)):
            modules.append(module)
    # A package that is still being imported may not have set its version yet.
    version_settled = version or not patch.versions or imports.finished(patch.package)
    return modules if len(modules) == len(patch.modules) and version_settled else None
