"""The sampler settings of one request."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from samplerkit import values
from samplerkit.errors import SettingsError, shown, unknown_name
from samplerkit.steps import STEPS

_TUNED_STEP = {field: step for step in STEPS for field in step.tuning}


class Settings(BaseModel):
    """Frozen settings, under their canonical names. The defaults leave logits as they are."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    repetition_penalty: values.Positive = 1.0
    frequency_penalty: values.Number = 0.0
    presence_penalty: values.Number = 0.0
    penalty_range: values.Count = 0

    dry_multiplier: values.NonNegative = 0.0
    dry_base: values.Base = 1.75
    dry_allowed_length: values.MatchLength = 2
    dry_range: values.Count = 0
    # None stands for the default breakers, which unlike explicit ones need no tokenizer.
    dry_sequence_breakers: values.Breakers | None = None
    dry_breaker_ids: values.BreakerIds = ()

    no_repeat_ngram_size: values.NgramSize = 0
    top_n_sigma: values.Sigmas = 0.0

    temperature: values.NonNegative = 1.0
    dynatemp_low: values.NonNegative = 0.0
    dynatemp_high: values.NonNegative = 0.0
    dynatemp_exponent: values.NonNegative = 1.0

    smoothing_factor: values.NonNegative = 0.0
    smoothing_curve: values.Curve = 1.0

    top_k: values.Count = 0
    top_p: values.Share = 1.0
    typical_p: values.Share = 1.0
    epsilon_cutoff: values.Cutoff = 0.0
    eta_cutoff: values.Cutoff = 0.0
    tfs: values.Share = 1.0
    top_a: values.NonNegative = 0.0
    min_p: values.Share = 0.0

    xtc_probability: values.Share = 0.0
    xtc_threshold: values.Share = 0.1

    adaptive_target: values.Target = 0.0
    adaptive_decay: values.Share = 0.9

    mirostat_mode: values.MirostatMode = 0
    mirostat_tau: values.NonNegative = 5.0
    mirostat_eta: values.NonNegative = 0.1

    order: values.Order = ()
    temperature_last: bool = False
    min_keep: values.AtLeastOne = 1
    ignore_prompt: bool = False
    seed: values.Seed = None

    def __init__(self, /, **fields: Any) -> None:
        checked = {name: check(name, value) for name, value in fields.items()}
        errors = {name: e for name, e in checked.items() if isinstance(e, SettingsError)}
        super().__init__(**{name: checked[name] for name in checked.keys() - errors.keys()})
        for name, error in errors.items():
            if _TUNED_STEP[name].uses_tuning(self):
                raise error
        if self.mirostat_mode and self.adaptive_target:
            raise SettingsError("mirostat_mode and adaptive_target cannot be used together")

    @classmethod
    def parse(cls, fields: Mapping[str, Any] | Settings) -> Settings:
        """Read settings as clients send them: with aliases, neutral values and other fields."""
        from samplerkit.spelling import read, resolve

        if isinstance(fields, Settings):
            return fields
        reading = read(fields)
        if reading.unknown:
            raise SettingsError(unknown_name(reading.unknown[0], cls.model_fields))
        reading.warn()
        return resolve(reading.layer)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Settings:
        """Read a JSON, YAML or TOML preset, or a shipped one by its name."""
        from samplerkit.presets import read_preset

        preset = read_preset(path)
        preset.warn()
        return preset.settings


def check(name: str, value: Any, spelled: str | None = None) -> Any:
    """The value as `Settings` holds it.

    Clients send values out of range for steps that are off. Whether the step is off is not known
    yet, so the error for such a value is returned instead of raised.
    """
    if isinstance(value, SettingsError):
        return value
    if name not in Settings.model_fields:
        raise SettingsError(unknown_name(name, Settings.model_fields))
    try:
        return _adapter(name).validate_python(value)
    except ValidationError as failure:
        first = failure.errors(include_url=False)[0]
    reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    label = name if spelled in (None, name) else f"{spelled} ({name})"
    joint = ": " if reason[0].isupper() else " "
    error = SettingsError(f"{label}{joint}{reason}; got {shown(first['input'])}")
    if name in _TUNED_STEP and first["type"] in values.OUT_OF_RANGE:
        return error
    raise error


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(Settings.model_fields[name].rebuild_annotation())
