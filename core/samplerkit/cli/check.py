"""`samplerkit check`: what a server does with sampler settings."""

import json
import os
from contextlib import closing
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from samplerkit.check.client import KEY_VARIABLE, CheckError, Client
from samplerkit.check.report import Report
from samplerkit.check.run import PROBES, run_check
from samplerkit.check.table import plain, print_report


def check(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, with or without /v1.")],
    model: Annotated[
        str | None, typer.Option(help="The model to ask, if the server has several.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Find out which samplers work on an OpenAI-compatible server.

    An API key is read from SAMPLERKIT_API_KEY.
    Exits 0 if all is well, 1 for a fault or an ignored sampler, 2 if it could not check.
    """
    errors = Console(stderr=True)
    try:
        with closing(Client(url, os.environ.get(KEY_VARIABLE, "").strip())) as client:
            report = run_with_progress(client, model, errors)
    except CheckError as error:
        errors.print(plain(f"error: {error}"), soft_wrap=True)
        raise typer.Exit(2) from None
    if as_json:
        print(json.dumps(report.as_json(), indent=2))
    else:
        print_report(report, Console())
    if report.error:
        errors.print(plain(f"error: {report.error}"), soft_wrap=True)
    raise typer.Exit(report.exit_code)


def run_with_progress(client: Client, model: str | None, console: Console) -> Report:
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("connecting", total=len(PROBES))

        def show(probe: str) -> None:
            done = list(PROBES).index(probe)
            bar.update(task, description=probe, completed=done)
            if not console.is_terminal:
                console.print(plain(f"{done + 1}/{len(PROBES)} {probe}"))

        return run_check(client, model, show)
