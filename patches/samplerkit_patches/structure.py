"""Checks with which a plan makes sure of the code that it is about to change."""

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
    """The engine's code under any wrappers, as `ast.unparse` spells it, so without comments."""
    return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function)))))


def expect_source(function: Callable[..., Any], *fragments: str) -> None:
    source = source_of(function)
    for fragment in fragments:
        expect(fragment in source, f"{function.__qualname__} does not contain `{fragment}`")
