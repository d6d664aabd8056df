"""The ways of changing an engine, each with its undo."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import wrapt

from samplerkit_patches.patch import Change

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]

_ABSENT = object()
_lock = threading.RLock()


@dataclass(eq=False)
class Replace:
    """Set an attribute of a class or module, which need not exist yet."""

    owner: Any
    name: str
    value: Any
    _previous: Any = field(default=_ABSENT, init=False, repr=False)

    def do(self) -> None:
        self._previous = vars(self.owner).get(self.name, _ABSENT)
        setattr(self.owner, self.name, self.value)

    @property
    def in_place(self) -> bool:
        return vars(self.owner).get(self.name, _ABSENT) is self.value

    def undo(self) -> None:
        if not self.in_place:
            return  # Other code has replaced the attribute since. Leave its value in place.
        if self._previous is _ABSENT:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self._previous)


@dataclass(eq=False)
class Wrap:
    """Send calls of a function or method through `wrapper(wrapped, instance, args, kwargs)`.

    Several may wrap one function and be undone in any order. The lower its `order`, the closer
    a wrapper is to the engine's code.
    """

    owner: Any
    name: str
    wrapper: Wrapper
    order: int = 0
    _stack: "_Stack | None" = field(default=None, init=False, repr=False)

    def do(self) -> None:
        with _lock:
            key = (self.owner, self.name)
            if key not in _stacks or not _stacks[key].replacement.in_place:
                _stacks[key] = _Stack(self.owner, self.name)
            self._stack = stack = _stacks[key]
            stack.wraps = sorted([*stack.wraps, self], key=lambda wrap: wrap.order)

    def undo(self) -> None:
        with _lock:
            stack, self._stack = self._stack, None
            if stack is None:
                return
            stack.wraps = [wrap for wrap in stack.wraps if wrap is not self]
            if not stack.wraps:
                stack.replacement.undo()
                if _stacks.get((self.owner, self.name)) is stack:
                    del _stacks[self.owner, self.name]


@dataclass(eq=False)
class Shared:
    """A change that several patches need. It is in place while any of them is applied."""

    change: Change
    _users: int = field(default=0, init=False, repr=False)

    def do(self) -> None:
        if not self._users:
            self.change.do()
        self._users += 1

    def undo(self) -> None:
        self._users -= 1
        if not self._users:
            self.change.undo()


class _Stack:
    """Stands in one function's place and calls whichever wrappers are on at the time.

    An undo therefore also affects references taken earlier, and works even if another library
    has wrapped the function since.
    """

    def __init__(self, owner: Any, name: str) -> None:
        self.wraps: list[Wrap] = []
        original = inspect.getattr_static(owner, name)
        self.replacement = Replace(owner, name, wrapt.FunctionWrapper(original, self._call))
        self.replacement.do()

    def _call(self, wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        for wrap in self.wraps:
            # A proxy, not a closure, so that the next wrapper still sees the engine's signature.
            wrapped = wrapt.FunctionWrapper(wrapped, partial(_with_instance, wrap, instance))
        return wrapped(*args, **kwargs)


def _with_instance(wrap: Wrap, instance: Any, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return wrap.wrapper(wrapped, instance, args, kwargs)


_stacks: dict[tuple[Any, str], _Stack] = {}
