"""Every setting that there is, and the checks on their values."""

from collections.abc import Iterable
from functools import cache
from types import SimpleNamespace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from samplerkit.config.order import Order
from samplerkit.config.parts import PART_SETTINGS
from samplerkit.errors import SettingsError, shown, unknown_name
from samplerkit.reply import settings as reply
from samplerkit.steps import Setting, Step, values
from samplerkit.steps.base import Feature
from samplerkit.steps.registry import Registry, registry

# Checked values by their settings' names: what one source, such as a preset, has to say.
Layer = dict[str, Any]

_OF_THE_CHAIN = {
    "order": Setting((), annotation=Order, aliases=("sampler_priority", "samplers")),
    "temperature_last": Setting(False),
    "min_keep": Setting(1, annotation=values.AtLeastOne),
    "ignore_prompt": Setting(False),
    "seed": Setting(None, annotation=values.Seed),
}


def settings_of(steps: Iterable[Step]) -> dict[str, Setting]:
    """These steps' settings, and the reply's and chain's own."""
    own = {name: it for step in steps for name, it in step.settings.items()}
    return reply.SETTINGS | own | _OF_THE_CHAIN | PART_SETTINGS


def every_setting() -> dict[str, Setting]:
    return _every_setting(registry())


def default_values() -> dict[str, Any]:
    return _default_values(registry())


def feature_of(name: str) -> Feature | None:
    """The step, or the feature of a reply, that has this setting."""
    of_reply = (feature for feature in reply.FEATURES if name in feature.settings)
    return registry().by_setting.get(name) or next(of_reply, None)


def check(name: str, value: Any, sent_as: str | None = None) -> Any:
    """The value as `Settings` holds it.

    Clients send values out of range for steps that are off. Whether the step is off is not known
    yet, so the error for such a value is returned, for `settle` to raise or to drop.
    """
    if isinstance(value, SettingsError):
        return value
    known = registry()
    if name not in _every_setting(known):
        raise SettingsError(unknown_name(name, every_setting()))
    try:
        return _adapter(known, name).validate_python(value)
    except ValidationError as failure:
        first = failure.errors(include_url=False)[0]
    reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    label = name if sent_as in (None, name) else f"{sent_as} ({name})"
    joint = ": " if reason[0].isupper() else " "
    error = SettingsError(f"{label}{joint}{reason}; got {shown(first['input'])}")
    step = feature_of(name)
    if step is not None and name in step.tuning and first["type"] in values.OUT_OF_RANGE:
        return error
    raise error


def settle(checked: Layer) -> Layer:
    """The checks that need all of a request's values at once. No error is left in the result."""
    known = registry()
    errors = {name: value for name, value in checked.items() if isinstance(value, SettingsError)}
    good = {name: value for name, value in checked.items() if name not in errors}
    whole = SimpleNamespace(**default_values() | good)
    for name, error in errors.items():
        if (feature := feature_of(name)) is None or feature.uses_tuning(whole):
            raise error
    # Each has to be the last step.
    stateful = [step for step in known.steps if step.stateful and step.is_active(whole)]
    if len(stateful) > 1:
        names = " and ".join(step.fields[0] for step in reversed(stateful))
        raise SettingsError(f"{names} cannot be used together")
    return good


@cache
def _every_setting(known: Registry) -> dict[str, Setting]:
    return settings_of(known.steps)


@cache
def _default_values(known: Registry) -> dict[str, Any]:
    return {name: setting.default for name, setting in _every_setting(known).items()}


@cache
def _adapter(known: Registry, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(values.annotation_of(_every_setting(known)[name]))
