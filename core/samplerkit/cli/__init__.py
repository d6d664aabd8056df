"""The `samplerkit` command."""

import sys
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from samplerkit.cli.check import check
from samplerkit.cli.doctor import doctor
from samplerkit.cli.loops import loops
from samplerkit.cli.preset import preset
from samplerkit.errors import SettingsError, StepError
from samplerkit.hooks import commands


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"samplerkit {version('samplerkit')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """What comes before a subcommand."""


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="DRY, XTC and llama.cpp's other samplers, for the engine that you serve with.",
        no_args_is_help=True,
        add_completion=False,
        # A traceback's local variables could show an API key.
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    own: list[Callable[..., None]] = [preset, check, loops, doctor]
    for command in [*commands(), *own]:
        app.command()(command)
    return app


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        make_app()()
    except (SettingsError, StepError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
