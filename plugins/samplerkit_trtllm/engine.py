"""What TensorRT-LLM applies itself, and its modes in which a chain cannot take effect."""

from dataclasses import replace
from typing import Any

from samplerkit.engine import Capabilities, Native, Request, within
from samplerkit_patches.trtllm import FIRST_RELEASE, samples_in_forward

THINKING_BUDGET = "thinking_token_budget"
BEAMS = "beam search (use_beam_search, num_beams)"
# All that the engine has a field for. Before 1.3 its default sampler ignored some of them.
DECLARED = Native(after=("penalties", "temperature", "top_k", "top_p", "min_p"))
# What it can take over from a chain. Its frequency and presence penalties count the prompt too.
EXACT = Native(
    after=("temperature", "top_k", "top_p"),
    limits={"temperature": (0.01, 100), "top_k": (0, 1024), "top_p": (1e-6, 1)},
)


def capabilities(llm: Any, fields: dict[str, Any]) -> Capabilities:
    """For a request with these other arguments of `SamplingParams`."""
    from tensorrt_llm import SamplingParams
    from tensorrt_llm import __version__ as version

    speculation = getattr(llm.args, "speculative_config", None)
    beam_search = Request.of(fields).beams
    no_processor = beam_search or bool(_bypasses_processors(speculation))
    beams = beam_search and (fields.get("best_of") or fields.get("n") or 1) != 1
    # Only the worker knows whether overlap stays on: some kinds of speculation turn it off.
    mode = in_mode(beams, speculation, overlap=False)
    if not is_tensorrt_backend(llm) and not within(version, f">={FIRST_RELEASE}"):
        mode = Capabilities(no_chain=f"TensorRT-LLM's PyTorch backend before {FIRST_RELEASE}")
        no_processor = True
    parser = getattr(llm.args, "reasoning_parser", None)
    own_budget = [THINKING_BUDGET] if hasattr(SamplingParams, THINKING_BUDGET) else []
    return replace(
        mode,
        # Earlier samplers dropped the temperature or top-k, depending on which fields were set.
        native=EXACT if _is_at_least(version, "1.2.0rc2") and not is_greedy_only(llm) else Native(),
        native_alone=DECLARED if no_processor or _is_at_least(version, "1.3.0") else None,
        # It bans them after the chain, and a row with no token left can fail every request.
        no_masks="bad and bad_token_ids"
        if fields.get("bad") or fields.get("bad_token_ids")
        else None,
        tokenizer=unwrapped(llm.tokenizer),
        own_fields=own_budget,
        budgets=["max_tokens", *(own_budget if parser else ())],
        parsers=(parser, None),
        fails_alone=not is_tensorrt_backend(llm),
        knows_max_tokens=not is_tensorrt_backend(llm),
    )


def unwrapped(tokenizer: Any) -> Any:
    is_engines = type(tokenizer).__module__.partition(".")[0] == "tensorrt_llm"
    return getattr(tokenizer, "tokenizer", tokenizer) if is_engines else tokenizer


def in_mode(beams: bool, speculation: Any, overlap: bool) -> Capabilities:
    if beams or speculation is None:
        return Capabilities(no_chain=BEAMS if beams else None)
    if name := _bypasses_processors(speculation):
        reason = f"{name} speculation chooses tokens where no logits processor can act"
    elif any(getattr(speculation, name, None) for name in ("eagle_choices", "use_dynamic_tree")):
        reason = "a processor cannot tell the history of each draft in a tree"
    elif overlap:
        reason = "a processor sees the right drafts only with disable_overlap_scheduler=True"
    else:
        return Capabilities(no_state="speculative_config")
    return Capabilities(no_chain=f"this speculative_config: {reason}")


def is_tensorrt_backend(llm: Any) -> bool:
    return getattr(llm.args, "backend", "pytorch") not in ("pytorch", "_autodeploy")


def is_greedy_only(llm: Any) -> bool:
    """Release 1.0's default sampler takes the argmax, whatever a request says."""
    other_sampler = getattr(llm.args, "enable_trtllm_sampler", False)
    return not (other_sampler or getattr(llm.args, "enable_mixed_sampler", True))


def _bypasses_processors(speculation: Any) -> str | None:
    # The TensorRT backend's kinds come first: asking for their `spec_dec_mode` raises KeyError.
    if (kind := getattr(speculation, "decoding_type", None)) in ("Medusa", "Lookahead"):
        return str(kind)
    known = hasattr(speculation, "spec_dec_mode")
    return "one-model" if known and samples_in_forward(speculation) else None


def _is_at_least(version: str, release: str) -> bool:
    """False for a number that says nothing, which lies within every range."""
    return not within(version, f"<{release}") and within(version, f">={release}")
