"""text-generation-webui's presets, which leave out every value that is that program's default."""

from samplerkit.config.layers import merge
from samplerkit.config.names import is_setting
from samplerkit.config.presets.draft import Draft

_RANGE = 1024
_MARKS = {
    *("dynamic_temperature", "repetition_penalty_range", "sampler_priority"),
    *("encoder_repetition_penalty", "penalty_alpha"),
}
_SETTINGS = _MARKS | {
    *("temperature", "temperature_last", "dynatemp_low", "dynatemp_high", "dynatemp_exponent"),
    *("smoothing_factor", "smoothing_curve", "top_k", "top_p", "min_p", "typical_p", "tfs"),
    *("top_a", "top_n_sigma", "epsilon_cutoff", "eta_cutoff", "xtc_probability", "xtc_threshold"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty", "no_repeat_ngram_size"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "dry_sequence_breakers", "do_sample"),
    *("mirostat_mode", "mirostat_tau", "mirostat_eta", "adaptive_target", "adaptive_decay"),
}
_ORDER = (
    *("penalties", "dry", "top_n_sigma", "temperature", "smoothing", "top_k", "top_p", "typical"),
    *("epsilon", "eta", "tfs", "top_a", "min_p", "xtc", "no_repeat_ngram"),
)


def recognises(draft: Draft) -> bool:
    return _could_be(draft) and bool(_MARKS & draft.names)


def read(draft: Draft) -> None:
    if draft.get("dynamic_temperature") is None and {"dynatemp_low", "dynatemp_high"} & draft.names:
        draft.put("dynamic_temperature", False)
        draft.ineffective.append("the dynamic bounds, as dynamic_temperature is not true")
    draft.read_settings()
    draft.complete_bounds(1.0, 1.0)
    # One range serves both steps.
    shared = draft.layer.get("penalty_range", _RANGE)
    for step, name in (("penalties", "penalty_range"), ("dry", "dry_range")):
        if step in draft.running():
            draft.layer.setdefault(name, shared)
    draft.imply_order(_ORDER)


def note_other_meaning(draft: Draft) -> None:
    """For a file that was read as ours, though that program may have saved it."""
    if not _could_be(draft):
        return
    advice = "if that program saved the file, read it with --format text-generation-webui"
    if {"penalties", "dry"} & set(draft.running()):
        draft.notes.append(f"text-generation-webui would look back only {_RANGE} tokens; {advice}")
    values = merge(draft.layer)
    if values.get("dynatemp_high", 0) > values.get("dynatemp_low", 0):
        doubt = f"text-generation-webui would ignore the dynamic bounds; {advice}"
        if values.get("temperature", 1) == 1:
            draft.notes.append(doubt)
        else:
            draft.ineffective.append(f"temperature, as it is dynamic. But {doubt}")


def _could_be(draft: Draft) -> bool:
    others = draft.names - _SETTINGS - {"banned_tokens"}
    return draft.is_yaml and "preset" not in others and not any(map(is_setting, others))
