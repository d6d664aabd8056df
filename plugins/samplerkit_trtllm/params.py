"""From settings to the engine's `SamplingParams`, with each step run exactly once."""

from collections.abc import Mapping
from typing import Any

from samplerkit import Settings, SettingsError
from samplerkit.engine import NEUTRAL, Plan, Request, admit, settings_in
from samplerkit_trtllm.engine import THINKING_BUDGET, capabilities, is_greedy_only
from samplerkit_trtllm.processor import LogitsProcessor
from samplerkit_trtllm.template import ChainTemplate


def sampling_params(settings: Settings | Mapping[str, Any], llm: Any, **fields: Any) -> Any:
    """`SamplingParams` for this `LLM`. `fields` are its other arguments, such as `max_tokens`."""
    from tensorrt_llm import SamplingParams

    settings = Settings.parse(settings)
    for name in settings_in(fields).keys() - {THINKING_BUDGET}:
        raise SettingsError(f"{name} belongs in the settings, not beside them")
    plan = admit(settings, {}, capabilities(llm, fields), Request.of(fields))
    if (budget := plan.budget(THINKING_BUDGET, fields.pop(THINKING_BUDGET, None))) is not None:
        fields[THINKING_BUDGET] = budget
    return add_chain(SamplingParams(**fields, **engine_fields(plan)), plan, llm)


def engine_fields(plan: Plan) -> dict[str, Any]:
    """Neutral values are spelt out: with none at all the engine would decode greedily."""
    seed = plan.settings.seed
    return NEUTRAL | plan.engine | {"seed": None if seed is None else seed % 2**64}


def add_chain(params: Any, plan: Plan, llm: Any, is_served: bool = False) -> Any:
    """After any other processors."""
    may_draw = not is_served or bool(plan.engine)
    draws = may_draw and is_greedy_only(llm) and not (plan.is_greedy or plan.capabilities.no_chain)
    # The engine would apply these after the draw.
    for name in ("embedding_bias", "bad", "bad_token_ids") if draws else ():
        if (value := getattr(params, name, None)) is not None and len(value):
            raise SettingsError(f"{name} needs enable_mixed_sampler=True, or temperature 0")
    if plan.chain is not None or draws:
        ends = [params.end_id, *(params.stop_token_ids or []), *end_ids(llm)]
        template = ChainTemplate(plan, ends)
        template.min_tokens, template.max_tokens = params.min_tokens or 0, params.max_tokens
        template.draws, template.fails_within_a_call = draws, is_served
        processor = LogitsProcessor._of(template)
        others = _as_list(params.logits_processor)
        # The TensorRT backend takes no list.
        params.logits_processor = [*others, processor] if others else processor
    return params


def end_ids(llm: Any) -> list[int]:
    owners = (llm.tokenizer, getattr(llm, "_generation_config", None))
    return [end for it in owners for end in _as_list(getattr(it, "eos_token_id", None))]


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
