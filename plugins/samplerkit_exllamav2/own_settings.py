"""The sampler fields of a request's own `ExLlamaV2Sampler.Settings`, moved into the chain."""

from typing import Any

from samplerkit import Settings, SettingsError
from samplerkit_patches.exllamav2.shared import translation

# The fields that switch the engine's steps on, at the values that leave them off.
OFF = {
    "token_repetition_penalty": 1.0,
    "token_frequency_penalty": 0.0,
    "token_presence_penalty": 0.0,
    "dry_multiplier": 0.0,
    "temperature": 1.0,
    "temperature_last": False,
    "min_temp": 0.0,
    "max_temp": 0.0,
    "smoothing_factor": 0.0,
    **dict.fromkeys(translation.CUTS, 0),
    "mirostat": False,
    "xtc_probability": 0.0,
}


def translate(own: Any, attached: Settings) -> dict[str, Any]:
    fields = _samplers(own)
    if (
        own.dry_sequence_breakers is not None
        and "dry_sequence_breakers" not in attached.model_fields_set
    ):
        fields |= {"dry_sequence_breakers": (), "dry_breaker_ids": own.dry_sequence_breakers}
    return fields


def _samplers(own: Any) -> dict[str, Any]:
    """Nothing if no sampler was chosen: the engine's defaults are a preset nobody asked for."""
    defaults = type(own)()
    if all(getattr(own, name) == getattr(defaults, name) for name in OFF):
        return {}
    fields = _penalties(own) | translation.temperature(own.temperature)
    fields |= translation.dynamic_temperature(own)
    fields |= {"temperature_last": own.temperature_last}
    fields |= translation.smoothing(own.smoothing_factor)
    for name in translation.CUTS:
        fields |= translation.cut(name, getattr(own, name))
    if own.dry_multiplier > 0:
        fields |= translation.dry(own)
    if own.mirostat:
        fields |= {"mirostat_mode": 2, "mirostat_tau": own.mirostat_tau}
        fields |= {"mirostat_eta": own.mirostat_eta}
    if own.xtc_probability > 0:
        if own.xtc_ignore_tokens is not None:
            raise SettingsError("xtc_ignore_tokens cannot be used with attached settings")
        fields |= {"xtc_probability": min(own.xtc_probability, 1)}
        fields |= translation.xtc_threshold(own.xtc_threshold)
    return fields


def _penalties(own: Any) -> dict[str, Any]:
    fields = {
        "repetition_penalty": own.token_repetition_penalty,
        "frequency_penalty": own.token_frequency_penalty,
        "presence_penalty": own.token_presence_penalty,
    }
    if [*fields.values()] == [1, 0, 0]:
        return {}
    # The decay lies beyond the range, so over the whole history it has no effect.
    if own.token_repetition_decay and own.token_repetition_range != -1:
        raise SettingsError("token_repetition_decay cannot be used with attached settings")
    if own.token_repetition_range == 0:  # To the engine, no tokens at all.
        return {}
    return fields | {"penalty_range": own.token_repetition_range}
