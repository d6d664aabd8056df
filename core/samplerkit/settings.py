"""The sampler settings of one request. Stored pickles name this module, so it stays here."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, create_model

from samplerkit.config.fields import (
    Layer,
    default_values,
    every_setting,
    settings_of,
)
from samplerkit.config.names import unknown_field
from samplerkit.config.parts import PART_SETTINGS, part_settings
from samplerkit.config.presets import read_preset
from samplerkit.config.reading import Reading, read
from samplerkit.errors import SettingsError
from samplerkit.reply.parts import Part
from samplerkit.steps import Step, builtin
from samplerkit.steps.registry import Registry, registry
from samplerkit.steps.values import annotation_of


def _with_fields(base: type[BaseModel], steps: Iterable[Step]) -> Any:
    fields: dict[str, Any] = {
        name: (annotation_of(setting), setting.default)
        for name, setting in settings_of(steps).items()
        if name not in base.model_fields
    }
    if not fields:
        return base
    return create_model(base.__name__, __base__=base, __module__=base.__module__, **fields)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


if TYPE_CHECKING:

    class _BuiltinFields(_Frozen):
        def __getattr__(self, name: str) -> Any: ...

else:
    _BuiltinFields = _with_fields(_Frozen, builtin.samplerkit_steps())


class Settings(_BuiltinFields):
    """Frozen settings, under their canonical names. The defaults leave logits as they are."""

    def __new__(cls, /, **_: Any) -> Settings:
        # Other packages' steps are looked up at first use. At import, that would load modules
        # which may themselves be importing this one.
        settings: Settings = super().__new__(_with_every_step(cls, registry()))
        return settings

    def __init__(self, /, **fields: Any) -> None:
        reading = Reading()
        for name, value in fields.items():
            reading.add(name, value)
        super().__init__(**reading.merged())

    @classmethod
    def parse(cls, fields: Mapping[str, Any] | Settings) -> Settings:
        """Read settings as clients send them: with aliases, neutral values and other fields."""
        if isinstance(fields, Settings):
            return fields
        reading = read(fields)
        if reading.unknown:
            raise unknown_field(reading.unknown[0], every_setting())
        reading.warn()
        return from_checked(reading.merged())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Settings:
        """Read a JSON, YAML or TOML preset, or a shipped one by its name."""
        preset = read_preset(path)
        preset.warn()
        preset.warn_of_server_parts()
        return from_checked(preset.values)

    def part_names(self) -> list[str]:
        """Those of `in_thought`, `in_tool_call` and `post_thinking` that hold anything."""
        return [name for name in PART_SETTINGS if getattr(self, name)]

    def by_part(self) -> list[Settings]:
        """The settings that hold in each `Part` of a reply; or one alone, if all are alike."""
        if not self.part_names():
            return [self]
        each = [from_checked(part_settings(given_values(self), part)) for part in Part]
        return each[:1] if all(vars(it) == vars(each[0]) for it in each) else each

    def __reduce__(self) -> tuple[Any, ...]:
        declared = vars(type(self)).get("_declared_as", type(self))
        return declared.__new__, (declared,), self.__getstate__()

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle may come from another release, or from where other steps are installed."""
        stored, given = state["__dict__"], state["__pydantic_fields_set__"]
        known = type(self).model_fields
        if unknown := sorted(given - known.keys()):
            raise SettingsError(f"{unknown[0]} is the setting of a step that is not installed")
        values = {name: stored.get(name, field.default) for name, field in known.items()}
        super().__setstate__(state | {"__dict__": values})

    def _fill(self, values: Layer) -> None:
        """In place of pydantic's validation, which would check each value a second time."""
        state = {"__dict__": default_values() | values, "__pydantic_fields_set__": set(values)}
        super().__setstate__(state | {"__pydantic_extra__": None, "__pydantic_private__": None})


def from_checked(values: Layer) -> Settings:
    """For what `merge` has returned."""
    settings = Settings.__new__(Settings)
    settings._fill(values)
    return settings


def given_values(settings: Settings) -> Layer:
    return {name: getattr(settings, name) for name in settings.model_fields_set}


@cache
def _with_every_step(declared: type[Settings], known: Registry) -> Any:
    extended = _with_fields(declared, known.steps)
    if extended is not declared:
        extended._declared_as = declared
    return extended
