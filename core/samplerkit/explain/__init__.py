"""For the commands of a plugin that can run a model: their settings, and what they show.

`--help` imports this module, so each function imports torch only when it runs.
"""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from samplerkit.errors import SettingsError, shown

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.settings import Settings

__all__ = ["read_settings", "show_demo", "show_steps"]


def read_settings(preset: str | None, assignments: list[str] | None) -> Settings:
    """From the options --preset and --set."""
    from samplerkit.config.fields import every_setting
    from samplerkit.config.layers import merge
    from samplerkit.config.names import settings_in, unknown_field
    from samplerkit.config.policy_file import preset_or_defaults
    from samplerkit.config.reading import read
    from samplerkit.settings import from_checked

    fields = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set takes NAME=VALUE; got {shown(assignment)}")
        fields[name] = _json_or_text(value)
    # A request body may hold other fields, such as max_tokens. Here they would do nothing.
    if others := fields.keys() - settings_in(fields).keys():
        raise unknown_field(min(others), every_setting())
    with warnings.catch_warnings(record=True) as caught:
        own = read(fields)
        own.warn()
        own.refuse_out_of_range()
        base = {} if preset is None else preset_or_defaults(preset)
        settings = from_checked(merge(base, own.layer))
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
    return settings


def show_steps(
    logits: Tensor, ids: list[int], settings: Settings, tokenizer: Any, ends: list[int], top: int
) -> None:
    from rich.console import Console

    from samplerkit.explain.explanation import Explanation
    from samplerkit.explain.report import report

    console = Console()
    console.print(report(Explanation(logits, ids, settings, tokenizer, ends), top, console.width))


def show_demo(
    generate: Callable[..., None], prompt: list[int], tokenizer: Any, max_tokens: int
) -> None:
    """`generate(max_tokens, settings, streamer)` continues the prompt."""
    from samplerkit.explain.side_by_side import compare

    compare(generate, prompt, tokenizer, max_tokens)


def _json_or_text(value: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value
