"""A request's settings as plain data, for a process that passes it on and does not admit it."""

from collections.abc import Mapping
from typing import Any

from samplerkit.config.bans import read_bans
from samplerkit.config.layers import as_written
from samplerkit.config.reading import read_shared, settings_asked
from samplerkit.engine.capabilities import Capabilities
from samplerkit.reply import settings as reply


def forwarded(fields: Mapping[str, Any], engine: Capabilities) -> dict[str, Any]:
    """Checked, and under our own names. Empty if the engine handles all of them by itself."""
    theirs = {*engine.own_fields, *engine.own_samplers}
    asked = settings_asked(fields, theirs)
    ours = {name: value for name, value in read_bans(fields).items() if value}
    if fields.get("preset"):
        ours["preset"] = fields["preset"]
    if not asked:
        return ours
    # Beside a sampler of ours, the engine's own are ours to place too.
    samples = not asked <= reply.SETTINGS.keys()
    reading = read_shared(fields, engine.own_samplers if samples else theirs)
    reading.merged()
    written = as_written(reading.layer).items()
    return ours | {name: list(it) if isinstance(it, tuple) else it for name, it in written}
