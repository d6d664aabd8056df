"""The `samplerkit` command."""

import sys
import warnings
from collections.abc import Callable

import typer

from samplerkit.cli.check import check
from samplerkit.cli.doctor import doctor
from samplerkit.cli.loops import loops
from samplerkit.cli.preset import preset
from samplerkit.errors import SettingsError, StepError
from samplerkit.hooks import commands


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="DRY, XTC and llama.cpp's other samplers, for the engine that you serve with.",
        no_args_is_help=True,
        add_completion=False,
        # A traceback's local variables could show an API key.
        pretty_exceptions_enable=False,
    )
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
