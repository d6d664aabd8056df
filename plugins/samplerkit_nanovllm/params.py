"""From the engine's `SamplingParams` to ones whose hook runs the chain."""

import copy
import math
import threading
from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeVar

from samplerkit import Settings, SettingsError
from samplerkit.engine import Capabilities, Native, Request, admit
from samplerkit_nanovllm.processor import Processor
from samplerkit_patches import Wrap, status

Params = TypeVar("Params")

# The engine's cuts can depend on a row's neighbours, and its penalty skips the prompt.
NATIVE = Native(after=("temperature",), limits={"temperature": (1e-3, math.inf)})
PENALTY_PATCH = "nanovllm.ignored-settings"

_lock = threading.Lock()
_installed: list[Wrap] = []


def with_chain(params: Params, settings: Settings | Mapping[str, Any], tokenizer: Any) -> Params:
    own: Any = copy.copy(params)
    if not hasattr(own, "logits_processor"):
        raise TypeError("attach needs SamplingParams with a logits_processor, as in ACE-Step")
    if isinstance(own.logits_processor, Processor):
        raise SettingsError("these SamplingParams have settings attached already")
    parsed = Settings.parse(settings)
    if not parsed.model_fields_set:
        return copy.copy(params)
    if "repetition_penalty" in parsed.model_fields_set:
        own.repetition_penalty = 1.0

    theirs = {name: getattr(own, name) for name in ("temperature", "top_k", "top_p")}
    # The engine's draw takes no seed, so with one the chain does it all.
    native = NATIVE if parsed.seed is None else Native()
    engine = Capabilities(
        native=native, own_fields=theirs, tokenizer=tokenizer, knows_max_tokens=True
    )
    plan = admit(theirs, {}, engine, Request(extra=parsed, ignores_eos=own.ignore_eos))
    if plan.engine:
        _check_penalty(own.repetition_penalty)
        own.temperature, own.top_k, own.top_p = plan.engine["temperature"] or 1.0, None, None
    own.logits_processor = Processor(plan, own.logits_processor, own.max_tokens)
    _install()
    attached: Params = own
    return attached


def _check_penalty(penalty: float) -> None:
    if penalty != 1 and status()[PENALTY_PATCH].state not in ("applied", "not needed"):
        raise SettingsError(
            f"SamplingParams.repetition_penalty does nothing without the patch {PENALTY_PATCH}: "
            "import samplerkit_patches.auto, or put the penalty in the settings"
        )


def _install() -> None:
    """The hook is told nothing about whose logits it gets, so each sequence needs its own."""
    with _lock:
        if not _installed:
            wrap = Wrap(import_module("nanovllm.engine.sequence").Sequence, "__init__", _start)
            wrap.do()
            _installed.append(wrap)


def _start(wrapped: Any, sequence: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if isinstance(sequence.logits_processor, Processor):
        sequence.logits_processor = sequence.logits_processor.start(sequence.num_prompt_tokens)
