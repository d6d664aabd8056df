"""The settings `in_thought`, `in_tool_call` and `post_thinking`, which hold other settings."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from samplerkit.reply.parts import Part
from samplerkit.steps import Setting

# For each part, the settings that replace the request's own there. A later one wins.
REPLACING = {
    Part.ANSWER: ("post_thinking",),
    Part.THOUGHT: ("in_thought",),
    Part.TOOL_CALL: ("post_thinking", "in_tool_call"),
}


class PartValues(dict[str, Any]):
    """Checked values by their settings' names. Never changed once it is made."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _checked(fields: Any) -> PartValues:
    from samplerkit.config.fields import check

    if not isinstance(fields, Mapping):
        raise ValueError("should be a mapping of settings")
    return PartValues({name: check(name, value) for name, value in fields.items()})


_PART = Annotated[Any, PlainValidator(_checked), PlainSerializer(dict)]
PART_SETTINGS = {
    name: Setting(PartValues(), annotation=_PART)
    for name in ("in_thought", "in_tool_call", "post_thinking")
}


def part_settings(values: Mapping[str, Any], part: Part) -> dict[str, Any]:
    """From a request's merged values to those that hold in one part, with no parts among them."""
    own = {name: value for name, value in values.items() if name not in PART_SETTINGS}
    for name in REPLACING[part]:
        own |= values.get(name, {})
    return own
