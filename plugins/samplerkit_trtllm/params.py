"""From settings to the engine's `SamplingParams`, with each step run exactly once."""

from collections.abc import Mapping
from typing import Any

from samplerkit import Settings, SettingsError
from samplerkit.handover import Division, Native, divide
from samplerkit.serving import is_setting
from samplerkit.steps import active_steps
from samplerkit.versions import within
from samplerkit_patches.trtllm.executor import samples_in_forward
from samplerkit_trtllm.processor import LogitsProcessor

# All that the engine has a field for. Before 1.3 its default sampler ignored some of them.
DECLARED = Native(after=("penalties", "temperature", "top_k", "top_p", "min_p"))
# What it can take over from a chain. Its frequency and presence penalties count the prompt too.
EXACT = Native(
    after=("temperature", "top_k", "top_p"),
    limits={"temperature": (0.01, 100), "top_k": (0, 1024), "top_p": (1e-6, 1)},
)


def sampling_params(settings: Settings | Mapping[str, Any], llm: Any, **fields: Any) -> Any:
    """`SamplingParams` for this `LLM`. `fields` are its other arguments, such as `max_tokens`."""
    from tensorrt_llm import SamplingParams

    settings = Settings.parse(settings)
    for name in filter(is_setting, fields):
        raise SettingsError(f"{name} belongs in the settings, not beside them")
    division = share_out(settings, llm, bool(fields.get("use_beam_search")))
    params = SamplingParams(**fields, **engine_fields(settings, division))
    if division.chain is not None:
        attach(params, division.chain, llm)
    return params


def share_out(settings: Settings, llm: Any, beam_search: bool) -> Division:
    import tensorrt_llm

    version = tensorrt_llm.__version__
    no_processor = beam_search or samples_in_forward(_speculation(llm))
    stock = divide(settings, DECLARED)
    if stock.chain is None and (no_processor or _is_at_least(version, "1.3.0")):
        return stock
    # Earlier samplers dropped the temperature or top-k, depending on which fields were set.
    return divide(settings, EXACT if _is_at_least(version, "1.2.0rc2") else Native())


def engine_fields(settings: Settings, division: Division) -> dict[str, Any]:
    """Neutral values are spelt out: with none at all the engine would decode greedily."""
    return division.engine | {"seed": None if settings.seed is None else settings.seed % 2**64}


def attach(params: Any, settings: Settings, llm: Any) -> None:
    """Add the chain after any other processors, or refuse the request."""
    _refuse_bad_words(params, settings)
    model_ends = getattr(getattr(llm, "_generation_config", None), "eos_token_id", None)
    ends = [params.end_id, *(params.stop_token_ids or []), *_as_list(model_ends)]
    processor = LogitsProcessor(settings, llm.tokenizer, end_ids=ends)
    processor.ban_ends_for(params.min_tokens or 0)
    # Only the worker knows whether overlap stays on: some kinds of speculation turn it off.
    beams = (params.best_of or params.n) if params.use_beam_search else 1
    processor.check_mode(beams, _speculation(llm), overlap=False)
    others = _as_list(params.logits_processor)
    # The TensorRT backend takes no list.
    params.logits_processor = [*others, processor] if others else processor


def _refuse_bad_words(params: Any, settings: Settings) -> None:
    """The engine bans them after the chain, and a row with no token left can fail every request."""
    if getattr(params, "bad", None) or params.bad_token_ids:
        for step in active_steps(settings):
            if step.name not in ("penalties", "dry"):
                raise SettingsError(f"bad and bad_token_ids cannot be used with {step.name}")


def _speculation(llm: Any) -> Any:
    config = getattr(llm.args, "speculative_config", None)
    return config if hasattr(config, "spec_dec_mode") else None


def _is_at_least(version: str, release: str) -> bool:
    """False for a number that says nothing, which lies within every range."""
    return not within(version, f"<{release}") and within(version, f">={release}")


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
