"""The field names that no step may take for a setting."""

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

# The chain's own settings under all their names, the methods of `Settings`, and a record's words.
_THE_CHAINS = """
    order sampler_priority samplers temperature_last min_keep ignore_prompt seed do_sample
    dynatemp dynamic_temperature dynatemp_range parse load copy dict json schema validate
    loop_guard loop_tokens loop_data_tokens loop_message loop_finish loop_log_text thinking_start
    thinking_end tool_call_start tool_call_end thinking_token_budget answer_tokens thinking_message
    ensure_answer parts_optional in_thought in_tool_call post_thinking by_part part_names
    default_ngram_range loop_detect_window loop_detect_error banned_strings_file
    stage table prompt_length key_low key_high
"""
RESERVED = UNRELATED | frozenset(_THE_CHAINS.split())
