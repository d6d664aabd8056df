"""A server's policy, and which parts of it a request gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from samplerkit.config.fields import Layer
from samplerkit.config.layers import merge, overlay
from samplerkit.config.presets import SHIPPED, Preset, read_preset
from samplerkit.errors import SettingsError, shown, unknown_name

# The engine's own limit on a reply's length. A policy treats it as it does a setting.
BUDGETS = ("max_tokens",)
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Profile:
    """The top level of a policy, `for_tools`, or a named preset."""

    # Settings and budgets.
    values: Layer = field(default_factory=dict)
    force: Layer = field(default_factory=dict)
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # `custom_token_bans` and `ban_eos_token`, as in a request.
    bans: Mapping[str, Any] = field(default_factory=dict)

    @property
    def layer(self) -> Layer:
        return {name: value for name, value in self.values.items() if name not in BUDGETS}

    @property
    def settings(self) -> Layer:
        return merge(self.layer)

    def under(self, stronger: Profile) -> Profile:
        """This one, as extended by the other."""
        return Profile(
            overlay(self.values, stronger.values),
            overlay(self.force, stronger.force),
            {**self.limits, **stronger.limits},
            {**self.bans, **stronger.bans},
        )

    @staticmethod
    def of(preset: Preset) -> Profile:
        return Profile(preset.layer | preset.budgets, preset.force, bans=preset.bans)


@dataclass(frozen=True)
class Choice:
    """What one request gets. Each list goes from weakest to strongest."""

    preset: str | None = None
    defaults: tuple[Profile, ...] = ()
    # Those whose `force` and `limits` hold.
    rules: tuple[Profile, ...] = ()


@dataclass(frozen=True)
class Policy:
    top: Profile = Profile()
    for_tools: Profile = Profile()
    presets: Mapping[str, Profile] = field(default_factory=dict)
    # For some of `EFFORTS`, the `thinking_token_budget` of a request that sends none.
    thinking_budgets: Mapping[str, int] = field(default_factory=dict)

    @property
    def has_rules(self) -> bool:
        """Whether it forces or limits anything, for any request."""
        return any(
            it.force or it.limits for it in (self.top, self.for_tools, *self.presets.values())
        )

    def choose(self, model: str | None, wanted: object, must_copy: bool) -> Choice:
        """`wanted` is the request's "preset". One that names nothing here is left out."""
        served = [self.presets[model]] if model and model in self.presets else []
        name, named = (model, served) if served else (None, [])
        if isinstance(wanted, str) and (picked := self._named(wanted)):
            name, named = picked[0], [picked[1]]
        elif wanted not in (None, "") and self.presets:
            known = [*self.presets, *SHIPPED]
            text = wanted if isinstance(wanted, str) else shown(wanted)
            raise SettingsError(f"preset: {unknown_name(text, known, 'preset')}")
        base = self.for_tools if must_copy else self.top
        return Choice(name, (base, *named), (base, *named, *served, self.top))

    def _named(self, name: str) -> tuple[str, Profile] | None:
        """Never a file: the name comes from a client."""
        if name in self.presets:
            return name, self.presets[name]
        return (name.lower(), _shipped(name.lower())) if name.lower() in SHIPPED else None


@cache
def _shipped(name: str) -> Profile:
    return Profile.of(read_preset(name))
