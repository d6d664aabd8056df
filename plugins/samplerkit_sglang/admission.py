"""SGLang as it has been set up, and each request to it, described for the kit."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from sglang.srt.runtime_context import get_device, get_exec, get_serving, get_spec
from sglang.srt.sampling.sampling_params import SamplingParams

from samplerkit import SettingsError
from samplerkit.engine import NEUTRAL, Capabilities, Native, Request, Vocabulary
from samplerkit.engine.http import Server, engines_fields
from samplerkit_sglang import CONFIG
from samplerkit_sglang.hooks import logger

Reading = tuple[Mapping[str, Any], Capabilities, Request]
_PARAMS = frozenset(SamplingParams.__struct_fields__)
_OUR_NAMES = {"max_new_tokens": "max_tokens", "sampling_seed": "seed"}
_LIMITS = {"temperature": (0.01, 100.0), "top_p": (1e-6, 1.0)}


def _capabilities(manager: Any) -> Capabilities:
    speculation = get_spec().speculative_algorithm
    without_processors = {
        "--use-ray, whose schedulers load no plugin": get_device().use_ray,
        "--enable-watermark": get_exec().features.enable_watermark,
        "a diffusion model": get_exec().dllm.dllm_algorithm,
        "UNO speculative decoding": speculation == "UNO",
    }
    mode = next((name for name, is_on in without_processors.items() if is_on), None)
    cuts = ("top_p",) if speculation else ("top_p", "min_p")
    return Capabilities(
        # Its repetition penalty leaves out the prompt, and its top-p takes no account of top-k.
        native=Native(after=("temperature", *cuts), limits=_LIMITS),
        native_alone=Native(after=("temperature", "top_k", *cuts), limits=_LIMITS),
        # Its seeded draw depends on the neighbours' cuts, and speculation ignores the seed.
        keeps_seeds=False,
        no_chain=mode,
        no_state="speculative decoding" if speculation else None,
        no_guard=mode if get_device().use_ray else None,
        no_writing=mode,
        runs_guard=True,
        fails_alone=True,
        defers_stops=True,
        knows_max_tokens=True,
        parsers=(get_serving().reasoning_parser, get_serving().tool_call_parser),
        tokenizer=Vocabulary.if_readable(manager.tokenizer if manager.is_generation else None),
        vocab_size=manager.model_config.token_id_vocab_size,
        eos_id=getattr(manager.tokenizer, "eos_token_id", None),
        largest_seed=2**63 - 1,
        budgets=["max_tokens"],
        most_bans=1024,
    )


class FrontEnd:
    def __init__(self, manager: Any) -> None:
        self.manager, self._usual = manager, _capabilities(manager)
        if self._usual.no_guard and os.environ.get(CONFIG):
            raise SettingsError(f"a policy cannot be used with {self._usual.no_guard}")
        self.server = Server(os.environ.get(CONFIG) or None, lambda: self._usual, logger)
        added = getattr(manager.tokenizer, "additional_stop_token_ids", None) or ()
        self._ends = {self._usual.eos_id, *added, *(manager.model_config.hf_eos_token_id or ())}

    def end_ids(self, sent: Any) -> set[int]:
        """`sent` is a request's `stop_token_ids`, which the engine may not have checked yet."""
        own = sent if isinstance(sent, list | set) else ()
        return {token for token in (*self._ends, *own) if type(token) is int}

    def read(self, body: Mapping[str, Any], declared: Collection[str], **facts: Any) -> Reading:
        """The engine heeds only the fields that its route has `declared`."""
        heeded = {_OUR_NAMES.get(name, name): body[name] for name in body if name in declared}
        if any(str(key).startswith("samplerkit") for key in heeded.get("custom_params") or ()):
            raise SettingsError('keys of custom_params that start with "samplerkit" are reserved')
        request = Request.of(heeded, served_name=self.manager.served_model_name, **facts)
        own_fields = heeded.keys() & {*NEUTRAL, "seed"}
        if heeded.get("min_p") and "min_p" not in self._usual.native.after:
            own_fields.remove("min_p")
        engine = replace(self._usual, own_fields=own_fields)
        if request.has_grammar and not (engine.parsers[0] and {"messages", "input"} & {*heeded}):
            engine = replace(engine, no_writing="a grammar that constrains the thought")
        if request.beams:
            engine = replace(engine, no_chain="beam search", no_guard="beam search")
        return {**heeded, **body}, engine, request

    def read_params(self, params: Mapping[str, Any], is_covered: bool) -> Reading:
        preferred = self.manager.preferred_sampling_params or {}
        is_covered = is_covered and params.get("max_new_tokens") != 0
        return self.read(params, _PARAMS, model_defaults=preferred, takes_defaults=is_covered)


def engines_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Without ours. Any other name stays, for the engine to take or to refuse."""
    others = engines_fields({name: params[name] for name in params if name != "custom_token_bans"})
    return others | {name: params[name] for name in params.keys() & _PARAMS}
