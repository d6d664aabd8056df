"""What the commands check before they spend time on loading a model."""

import json
import sys
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from samplerkit.errors import SettingsError, shown, unknown_name

if TYPE_CHECKING:
    from samplerkit import Settings


def fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    raise typer.Exit(2)


def require_transformers(command: str) -> None:
    if find_spec("transformers") is None:
        fail(
            f"samplerkit {command} needs transformers. In your clone of samplerkit, run:\n"
            '  pip install ".[transformers]"'
        )


def read_settings(preset: str | None, assignments: list[str] | None) -> "Settings":
    from samplerkit import Settings, serving
    from samplerkit.spelling import is_setting

    fields = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set takes NAME=VALUE; got {shown(assignment)}")
        # A request body may hold other fields, such as max_tokens. Here they would do nothing.
        if not is_setting(name):
            raise SettingsError(unknown_name(name, Settings.model_fields))
        fields[name] = _json_or_text(value)
    with warnings.catch_warnings(record=True) as caught:
        settings = serving.resolve(serving.load_defaults({**fields, "preset": preset}))
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
    return settings


def _json_or_text(value: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value
