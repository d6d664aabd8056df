"""How a command ends when it cannot run."""

import sys
from importlib.util import find_spec
from typing import NoReturn

import typer


def fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    raise typer.Exit(2)


def require_transformers(command: str) -> None:
    if find_spec("transformers") is None:
        fail(
            f"samplerkit {command} needs transformers. In your clone of samplerkit, run:\n"
            '  pip install ".[transformers]"'
        )
