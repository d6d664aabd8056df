"""`samplerkit preset`: what a preset file means."""

import json
import sys
from collections.abc import Iterable
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text


def preset(
    file: Annotated[
        str | None,
        typer.Argument(help="A JSON, YAML or TOML file, or a shipped preset. Omit to list those."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the canonical settings.")] = False,
) -> None:
    """Show a preset's active steps in running order, and what was not understood."""
    from samplerkit.config.presets import SHIPPED, read_preset
    from samplerkit.settings import from_checked
    from samplerkit.steps import active_steps

    if file is None:
        if as_json:
            raise typer.BadParameter("--json needs a FILE")
        headings = (path.read_text("utf-8").partition("\n")[0] for path in SHIPPED.values())
        _print_rows([(name, line[2:]) for name, line in zip(SHIPPED, headings, strict=True)])
        return

    loaded = read_preset(file)
    settings = from_checked(loaded.values)
    values = settings.model_dump(mode="json")

    def listed(names: Iterable[str]) -> str:
        return "  ".join(f"{name}={json.dumps(values[name], ensure_ascii=False)}" for name in names)

    if as_json:
        print(json.dumps(values, indent=2))
    else:
        rows = [
            (f"{number}. {step.name}", listed([f for f in step.fields if _is_shown(f, values)]))
            for number, step in enumerate(active_steps(settings), 1)
        ]
        changed = settings.model_dump(exclude_defaults=True)
        if others := [name for name in ("min_keep", "ignore_prompt", "seed") if name in changed]:
            rows.append(("with", listed(others)))
        _print_rows(rows or [("No step is active.", "")])
    notes = {"Samplers that samplerkit lacks": loaded.lacking, "Not understood": loaded.unknown}
    for heading, names in notes.items():
        if names:
            text = ", ".join(repr(name)[1:-1] for name in names)
            print(f"{heading}: {text}", file=sys.stderr if as_json else sys.stdout)


def _is_shown(name: str, values: dict[str, object]) -> bool:
    if name.startswith("dynatemp_"):
        return bool(values["dynatemp_high"])
    return values[name] not in (None, []) or (name, values[name]) == ("dry_sequence_breakers", [])


def _print_rows(rows: list[tuple[str, str]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
