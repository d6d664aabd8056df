"""What other programs call our settings, and their fields that are not ours."""

from collections.abc import Mapping
from typing import Any

_SPELLINGS = {
    "temperature": "temp",
    "repetition_penalty": "rep_pen repeat_penalty",
    "frequency_penalty": "freq_pen",
    "presence_penalty": "presence_pen",
    "penalty_range": "repetition_penalty_range rep_pen_range repeat_last_n",
    "dry_range": "dry_penalty_last_n",
    "dry_breaker_ids": "dry_sequence_breaker_ids",
    "top_n_sigma": "nsigma",
    "typical_p": "typical",
    "tfs": "tfs_z",
    "mirostat_mode": "mirostat",
    "dynatemp_low": "dynatemp_min min_temp",
    "dynatemp_high": "dynatemp_max max_temp",
    "order": "sampler_priority samplers",
    "dynatemp": "dynamic_temperature",
}
ALIASES = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases.split()}

# Samplers that we lack, each with the values that leave it off. Empty values always do.
LACKING: dict[str, tuple[float, ...]] = {
    "skew": (0,),
    "rep_pen_slope": (0, 1),
    "rep_pen_decay": (0,),
    "repetition_decay": (0,),
    "encoder_rep_pen": (1,),
    "encoder_repetition_penalty": (1,),
    "penalty_alpha": (0,),
    "guidance_scale": (1,),
    "banned_strings": (),
    "dry_max_ngram": (0, 12),
    "dry_max_occurrences": (0, 8),
    "dry_early_exit_match_len": (0, 8),
}

# Fields of request bodies and presets that are not sampler settings.
_UNRELATED = """
    model prompt messages stream stream_options n best_of echo suffix user tools tool_choice
    max_tokens max_new_tokens max_completion_tokens max_length max_tokens_second n_predict
    num_predict min_tokens min_new_tokens min_length genamt auto_max_new_tokens truncation_length
    num_ctx stop stop_token_ids stopping_strings include_stop_str_in_output ignore_eos
    ignore_eos_token ban_eos_token add_bos_token skip_special_tokens spaces_between_special_tokens
    logprobs top_logprobs n_probs logit_bias custom_token_bans banned_tokens global_banned_tokens
    send_banned_tokens grammar grammar_string guided_grammar guided_json json_schema
    json_schema_allow_empty response_format negative_prompt num_beams length_penalty early_stopping
    api_type api_server cache_prompt speculative_ngram include_reasoning sampler_order
    samplers_priorities sampler_seed rep_pen_size extensions name preset dry_run use_cache
    bos_token_id eos_token_id pad_token_id decoder_start_token_id transformers_version
    _from_model_config cache_implementation
"""
UNRELATED = frozenset(_UNRELATED.split())

# Fields for other back ends that ask nothing of a server: always, when empty, or when they only
# repeat another field.
_NOTES = frozenset(["api_type", "api_server", "cache_prompt", "num_ctx", "truncation_length"])
_OFF_WHEN_EMPTY = """
    logit_bias custom_token_bans ban_eos_token grammar grammar_string guided_grammar guided_json
    json_schema negative_prompt speculative_ngram
"""
_COPIES = {
    "max_new_tokens": "max_tokens",
    "n_predict": "max_tokens",
    "num_predict": "max_tokens",
    "stopping_strings": "stop",
    "sampler_seed": "seed",
}


def is_idle(name: str, body: Mapping[str, Any]) -> bool:
    """Whether a server that lacks this field of the body still does all that the client asks."""
    value = body[name]
    if name in LACKING:
        return value in (None, "", "[]", [], *LACKING[name])
    if name in _OFF_WHEN_EMPTY.split():
        return value in (None, "", [], False)
    if name in _COPIES:
        return bool(value == body.get(_COPIES[name]))
    return name in _NOTES or (name == "add_bos_token" and value is True)
