"""`samplerkit preset`: what a preset file means."""

import io
import json
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from samplerkit.errors import SettingsError, SettingsWarning
from samplerkit.printable import printable

if TYPE_CHECKING:
    from samplerkit.config.policy import Profile
    from samplerkit.config.presets import Preset
    from samplerkit.config.presets.files import Files
    from samplerkit.settings import Settings
    from samplerkit.steps.base import Feature

_FORMAT_HELP = (
    "Whose file it is: samplerkit, kobold, sillytavern, tabbyapi, text-generation-webui or "
    "transformers. Without this, its fields decide."
)
_OF_THE_CHAIN = ("min_keep", "ignore_prompt")
_PART_TITLES = {
    "post_thinking": "After a thought",
    "in_thought": "In a thought",
    "in_tool_call": "In a tool call",
}
_STRICT_HELP = "Exit with 1 if anything in it has no effect, or if a server would refuse it."


def preset(
    file: Annotated[
        str | None,
        typer.Argument(help="A preset or policy file, or a shipped preset. Omit to list those."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the canonical settings.")] = False,
    format: Annotated[str | None, typer.Option("--format", help=_FORMAT_HELP)] = None,
    strict: Annotated[bool, typer.Option("--strict", help=_STRICT_HELP)] = False,
) -> None:
    """Show a preset's or policy's active steps in running order, and what has no effect."""
    from samplerkit.config.places import errors_in
    from samplerkit.config.policy_file import is_policy
    from samplerkit.config.presets import SHIPPED
    from samplerkit.config.presets.files import Files, find_preset

    if file is None:
        if as_json or strict or format is not None:
            raise typer.BadParameter("--json, --format and --strict need a FILE")
        headings = (path.read_text("utf-8").partition("\n")[0] for path in SHIPPED.values())
        _print_rows([(name, line[2:]) for name, line in zip(SHIPPED, headings, strict=True)])
        return

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    files, path = Files(), find_preset(file)
    with errors_in(path):
        document = files.document(path)
    if format is None and is_policy(document):
        is_sound = _show_policy(path, files, as_json)
    else:
        is_sound = _show_preset(path, files, format, as_json)
    # A server cannot be told a format, so it would not read the file in this way.
    if format is None and (refusal := _servers_refusal(path, files)):
        print(printable(f"A server would refuse it: {refusal}"), file=sys.stderr)
        is_sound = False
    if strict and not is_sound:
        raise typer.Exit(1)


def _show_preset(path: Path, files: "Files", format: str | None, as_json: bool) -> bool:
    """Returns whether everything in it has an effect."""
    from samplerkit.config.presets import PresetReader
    from samplerkit.settings import from_checked

    loaded = PresetReader(files, for_server=False).read(path, format)
    # Beside JSON, the rest must stay out of a redirected file.
    aside = sys.stderr if as_json else sys.stdout
    print(f"Format: {loaded.format}{'' if format else ' (assumed)'}", file=aside)
    if as_json:
        print(json.dumps(from_checked(loaded.values).model_dump(mode="json"), indent=2))
    else:
        _print_steps(loaded.values)
    for line in _remarks(loaded):
        print(printable(line), file=aside)
    return loaded.is_fully_used


def _show_policy(path: Path, files: "Files", as_json: bool) -> bool:
    """Returns whether everything in it has an effect."""
    from samplerkit.config.policy_file import load_policy

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SettingsWarning)
        policy = load_policy(path, files)
    if as_json:
        presets = {name: _fields(profile) for name, profile in policy.presets.items()}
        whole = _fields(policy.top) | {"for_tools": _fields(policy.for_tools), "presets": presets}
        print(json.dumps(whole | {"thinking_budgets": policy.thinking_budgets}, indent=2))
    else:
        print("Format: policy")
        _print_profile("Defaults", policy.top)
        _print_profile("For tools", policy.for_tools)
        for name, profile in policy.presets.items():
            _print_profile(f"Preset {name}", profile)
        if budgets := policy.thinking_budgets:
            print(f"\nThinking budgets: {_assignments(budgets, budgets)}")
    unused = [str(it.message) for it in caught if it.category is SettingsWarning]
    for message in dict.fromkeys(unused):
        print(printable(f"warning: {message}"), file=sys.stderr)
    return not unused


def _servers_refusal(path: Path, files: "Files") -> str | None:
    from samplerkit.config.policy_file import load_policy
    from samplerkit.engine.live_policy import ABLE_ENGINE, try_policy

    try:
        # What has no effect has been shown.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SettingsWarning)
            try_policy(load_policy(path, files), ABLE_ENGINE)
    except SettingsError as error:
        return str(error)
    return None


def _fields(profile: "Profile") -> dict[str, Any]:
    """As a policy file would have them, with nothing left to extend."""
    from samplerkit.config.layers import as_written

    rules = {"force": as_written(profile.force), "limits": profile.limits}
    return {**as_written(profile.values), **profile.bans, **rules}


def _print_profile(title: str, profile: "Profile") -> None:
    from samplerkit.config.parts import PART_SETTINGS

    print(f"\n{printable(title)}:")
    settings = profile.settings
    _print_steps(settings)
    fields = _fields(profile)
    rules = {"Forced": fields.pop("force"), "Limits": fields.pop("limits")}
    shown = {*settings, *PART_SETTINGS}
    others = {name: value for name, value in fields.items() if name not in shown}
    for heading, values in {"Also": others, **rules}.items():
        if values:
            print(printable(f"{heading}: {_assignments(values, values)}"))


def _print_steps(checked: dict[str, Any]) -> None:
    from samplerkit.config.parts import REPLACING, part_settings, without_parts
    from samplerkit.reply.settings import MARKERS, active_features
    from samplerkit.settings import from_checked
    from samplerkit.steps import active_steps

    own = from_checked(without_parts(checked))
    features = [*active_features(own), *active_steps(own)]
    _print_rows(_rows(own, features, [*_OF_THE_CHAIN, "seed", *MARKERS]))
    for part, names in REPLACING.items():
        if checked.get(names[-1]):
            print(f"{_PART_TITLES[names[-1]]}:")
            there = from_checked(part_settings(checked, part))
            _print_rows(_rows(there, active_steps(there), _OF_THE_CHAIN))


def _rows(
    settings: "Settings", features: Iterable["Feature"], others: Iterable[str]
) -> list[tuple[str, str]]:
    """One for each feature, and one for those of the other settings that are not at a default."""
    values = settings.model_dump(mode="json")
    rows = []
    for number, feature in enumerate(features, 1):
        fields = [name for name in feature.fields if _is_shown(name, values)]
        rows.append((f"{number}. {feature.name}", _assignments(values, fields)))
    changed = settings.model_dump(exclude_defaults=True)
    if names := [name for name in others if name in changed]:
        rows.append(("with", _assignments(values, names)))
    return rows or [("No step is active.", "")]


def _remarks(loaded: "Preset") -> Iterator[str]:
    from samplerkit.config.presets import listed

    if loaded.extends:
        yield f"Extends: {', '.join(path.name for path in loaded.extends)}"
    if loaded.force:
        yield f"Forced, on a server only: {', '.join(loaded.force)}"
    if loaded.budgets:
        yield f"On a server only: {_assignments(loaded.budgets, loaded.budgets)}"
    if loaded.bans:
        yield f"Bans, on a server only: {_assignments(loaded.bans, loaded.bans)}"
    yield from (f"Note: {note}" for note in loaded.notes)
    for text in listed(loaded.ineffective, "\n").splitlines():
        yield f"Without effect: {text}"
    if loaded.lacking:
        yield f"Samplers that samplerkit lacks: {listed(loaded.lacking)}"
    if loaded.unknown:
        yield f"Not understood: {listed(loaded.unknown)}"


def _assignments(values: Mapping[str, object], names: Iterable[str]) -> str:
    return "  ".join(f"{name}={json.dumps(values[name], ensure_ascii=False)}" for name in names)


def _is_shown(name: str, values: dict[str, object]) -> bool:
    if name.startswith("dynatemp_"):
        return bool(values["dynatemp_high"])
    if name == "dry_sequence_breakers":
        # Null stands for the default ones, so an empty list says something.
        return values[name] is not None
    return values[name] not in (None, [])


def _print_rows(rows: list[tuple[str, str]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
