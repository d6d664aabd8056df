"""Checks that the engine's code has the shape that a patch relies on.

A mismatch means `Unrecognised`. It never shows that the fault is gone.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from samplerkit_patches.patch import Unrecognised


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unrecognised(otherwise)


def expect_parameters(function: Callable[..., Any], *names: str) -> None:
    """The function's parameters begin with these, in this order."""
    found = tuple(inspect.signature(function).parameters)
    expect(
        found[: len(names)] == names,
        f"{function.__qualname__} takes ({', '.join(found)}), not ({', '.join(names)})",
    )


def source_of(function: Callable[..., Any]) -> str:
    """The source of the unwrapped function, reformatted by `ast.unparse` and without comments."""
    return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function)))))


def expect_source(function: Callable[..., Any], *fragments: str) -> None:
    source = source_of(function)
    for fragment in fragments:
        expect(fragment in source, f"{function.__qualname__} does not contain `{fragment}`")
