"""Every setting that there is, and the checks on their values."""

from collections.abc import Iterable, Mapping
from functools import cache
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
_OF_THE_REPLY = {name: feature for feature in reply.FEATURES for name in feature.settings}


class OutOfRangeError(SettingsError):
    """For a setting that only tunes a step, so that it does not matter while the step is off."""


def settings_of(steps: Iterable[Step]) -> dict[str, Setting]:
    """These steps' settings, and the reply's and chain's own."""
    own = {name: it for step in steps for name, it in step.settings.items()}
    return reply.SETTINGS | own | _OF_THE_CHAIN | PART_SETTINGS


def every_setting() -> dict[str, Setting]:
    return _every_setting(registry())


def default_values() -> dict[str, Any]:
    return _default_values(registry())


def with_defaults(checked: Layer) -> Any:
    """The values as attributes, as steps read them. It is much quicker to make than `Settings`."""
    view = _class_with_defaults(registry())()
    vars(view).update(checked)
    return view


def feature_of(name: str) -> Feature | None:
    """The step, or the feature of a reply, that has this setting."""
    return registry().by_setting.get(name) or _OF_THE_REPLY.get(name)


def check(name: str, value: Any, sent_as: str | None = None) -> Any:
    """The value as `Settings` holds it."""
    known = registry()
    if name not in _every_setting(known):
        raise SettingsError(unknown_name(name, every_setting()))
    try:
        return _adapter(known, name).validate_python(value)
    except ValidationError as failure:
        fault = failure.errors(include_url=False)[0]
    message = _described(fault, name if sent_as in (None, name) else f"{sent_as} ({name})")
    if _is_tuning(name) and fault["type"] in values.OUT_OF_RANGE:
        raise OutOfRangeError(message)
    raise SettingsError(message)


def check_as(kind: Setting, value: Any, name: str) -> Any:
    """For a field that is no setting, but has the type of one."""
    try:
        return _adapter_of(kind, repr(kind.default)).validate_python(value)
    except ValidationError as failure:
        raise SettingsError(_described(failure.errors(include_url=False)[0], name)) from None


def check_together(checked: Layer) -> None:
    """A step with state has to be the last, so only one can be on."""
    named = [step for step in _stateful(registry()) if not checked.keys().isdisjoint(step.switches)]
    if len(named) > 1:
        whole = with_defaults(checked)
        names = [step.fields[0] for step in reversed(named) if step.is_active(whole)]
        if len(names) > 1:
            raise SettingsError(f"{' and '.join(names)} cannot be used together")


def is_in_use(name: str, settings: Any) -> bool:
    """False for a setting that only tunes a step which is off."""
    feature = feature_of(name)
    return feature is None or name not in feature.tuning or feature.uses_tuning(settings)


def _is_tuning(name: str) -> bool:
    feature = feature_of(name)
    return feature is not None and name in feature.tuning


def _described(fault: Mapping[str, Any], label: str) -> str:
    reason = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    joint = ": " if reason[0].isupper() else " "
    return f"{label}{joint}{reason}; got {shown(fault['input'])}"


@cache
def _stateful(known: Registry) -> list[Step]:
    return [step for step in known.steps if step.stateful]


@cache
def _every_setting(known: Registry) -> dict[str, Setting]:
    return settings_of(known.steps)


@cache
def _default_values(known: Registry) -> dict[str, Any]:
    return {name: setting.default for name, setting in _every_setting(known).items()}


@cache
def _class_with_defaults(known: Registry) -> type:
    return type("Values", (), _default_values(known))


@cache
def _adapter(known: Registry, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(values.annotation_of(_every_setting(known)[name]))


@cache
def _adapter_of(kind: Setting, _default: str) -> TypeAdapter[Any]:
    """The default's text is in the cache's key too, since 0, 0.0 and False are equal."""
    return TypeAdapter(values.annotation_of(kind))
