"""Hooks into an engine that offers none: one table, checked against the engine as it loads."""

from __future__ import annotations

import ast
import inspect
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import wrapt


@dataclass(frozen=True)
class Hook:
    """A function of the engine that the plugin relies on, and maybe acts round.

    `around(call)` is a context manager, or for a coroutine function an async one. The function
    runs within it, on `call`'s arguments, and its result goes to the caller whatever `around` does.
    """

    # Within the engine's package; and "function" or "Class.method" there.
    module: str
    name: str
    # The function must have parameters of these names, and may have others.
    parameters: tuple[str, ...]
    # What cannot work without it.
    needed_for: tuple[str, ...]
    around: Callable[[Call], Any] | None = None


def imported_later(name: str) -> Callable[[Call], Any]:
    """An `around` by its "module:function", for a module that imports the engine."""
    find = cache(partial(resolve_name, name))
    return lambda call: find()(call)


class Call:
    """One call of a hooked function. `call[name]` is an argument, and may be set."""

    __slots__ = ("_places", "args", "instance", "kwargs", "result")

    def __init__(self, places: dict[str, int], instance: Any, args: Any, kwargs: Any) -> None:
        self._places, self.instance, self.args, self.kwargs = places, instance, [*args], kwargs
        # Once the function has returned.
        self.result: Any = None

    def __getitem__(self, name: str) -> Any:
        """None for an argument that the caller has left out."""
        place = self._places[name]
        return self.args[place] if place < len(self.args) else self.kwargs.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        if (place := self._places[name]) < len(self.args):
            self.args[place] = value
        else:
            self.kwargs[name] = value


class Wiring:
    def __init__(self, package: str, hooks: Iterable[Hook]) -> None:
        self.package, self.hooks = package, tuple(hooks)
        # For each hook whose module has been imported: why it does not fit, or None.
        self._outcomes: dict[Hook, str | None] = {}
        # The needs that all their hooks have been seen to meet. Each request asks after some.
        self._met: set[str] = set()
        self._is_attached = False

    def attach(self) -> None:
        """Each hook waits for its module's import. One that does not fit is left out."""
        if self._is_attached:
            return
        self._is_attached = True
        for hook in self.hooks:
            module = f"{self.package}.{hook.module}"
            wrapt.register_post_import_hook(partial(self._install, hook), module)

    def fault(self, need: str, load: bool = True) -> str | None:
        """Why this need cannot be met, in words that follow "cannot be used with".

        Without `load`, a module that is there, but has not been imported, counts as fitting.
        """
        if need in self._met:
            return None
        for hook in self.hooks:
            if need in hook.needed_for and (reason := self._reason(hook, load)):
                return f"this release of {self.package}, in which {reason}"
        if load:
            self._met.add(need)
        return None

    def misfits_in_source(self) -> list[tuple[Hook, str]]:
        """For `doctor`, which must not import the engine."""
        parse = cache(lambda file: ast.parse(file.read_bytes()))
        found = ((hook, self._misfit_in_source(hook, parse)) for hook in self.hooks)
        return [(hook, reason) for hook, reason in found if reason]

    def _reason(self, hook: Hook, load: bool) -> str | None:
        if hook not in self._outcomes and self._file_of(hook) is None:
            self._outcomes[hook] = f"there is no module {hook.module}"
        if hook not in self._outcomes and load:
            import_module(f"{self.package}.{hook.module}")
        return self._outcomes.get(hook)

    def _install(self, hook: Hook, module: ModuleType) -> None:
        try:
            _, _, function = wrapt.resolve_path(module, hook.name)
            parameters = [*inspect.signature(function).parameters]
        except (AttributeError, TypeError, ValueError):
            parameters = None
        if reason := _misfit(hook, parameters):
            message = "samplerkit does not fit this release of %s: %s. It is needed for: %s"
            logger = logging.getLogger(f"{self.package}.samplerkit")
            logger.warning(message, self.package, reason, ", ".join(hook.needed_for))
        elif hook.around is not None and parameters is not None:
            places = {name: at for at, name in enumerate(it for it in parameters if it != "self")}
            run = _run_async if inspect.iscoroutinefunction(function) else _run
            wrapt.wrap_function_wrapper(module, hook.name, partial(run, hook.around, places))
        self._outcomes[hook] = reason

    def _file_of(self, hook: Hook) -> Path | None:
        spec = find_spec(self.package)
        for folder in (spec and spec.submodule_search_locations) or ():
            path = Path(folder, *hook.module.split("."))
            for file in (path.with_suffix(".py"), path / "__init__.py"):
                if file.is_file():
                    return file
        return None

    def _misfit_in_source(self, hook: Hook, parse: Callable[[Path], Any]) -> str | None:
        if (file := self._file_of(hook)) is None:
            return f"there is no module {hook.module}"
        node = parse(file)
        imports = (it for it in node.body if isinstance(it, ast.ImportFrom))
        if any(alias.name == hook.name for it in imports for alias in it.names):
            return None  # Its parameters stand in another file.
        for name in hook.name.split("."):
            node = next((it for it in node.body if getattr(it, "name", None) == name), None)
            if node is None:
                # A dataclass has no `__init__` in its source.
                if name == "__init__":
                    return None
                return _misfit(hook, None)
        arguments = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
        return _misfit(hook, [argument.arg for argument in arguments])


def _misfit(hook: Hook, parameters: Collection[str] | None) -> str | None:
    if parameters is None:
        return f"{hook.module} has no {hook.name}"
    missing = [name for name in hook.parameters if name not in parameters]
    return f"{hook.name} takes no {missing[0]}" if missing else None


def _run(around: Any, places: Any, function: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    call = Call(places, instance, args, kwargs)
    with around(call):
        call.result = result = function(*call.args, **call.kwargs)
    return result


async def _run_async(
    around: Any, places: Any, function: Any, instance: Any, args: Any, kwargs: Any
) -> Any:
    call = Call(places, instance, args, kwargs)
    async with around(call):
        call.result = result = await function(*call.args, **call.kwargs)
    return result
