"""vLLM's Rust front end loads no plugin, so behind it the engine's core admits each request.

The core knows neither a request's route nor its tools, and must not stop to build tables. So the
loop guard applies, as on any route that a policy does not cover, and other steps are refused.
"""

import logging
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from samplerkit.engine import Capabilities
from samplerkit_vllm import chains
from samplerkit_vllm.engine import Engine
from samplerkit_vllm.front_end import FrontEnd, add_chain_and_guard

_LIMITS = (
    "Behind the Rust front end, samplerkit has only its loop guard. Settings at the top level of "
    "a request, and the rest of a policy, need the Python front end."
)


class RustFrontEnd(FrontEnd):
    def __init__(self, engine: Engine, config: Any) -> None:
        tokenizer = engine.module("tokenizers").cached_tokenizer_from_config(config.model_config)
        super().__init__(engine, SimpleNamespace(vllm_config=config, tokenizer=tokenizer))
        self.serves_http = True
        logging.getLogger("vllm.samplerkit").warning(_LIMITS)

    def capabilities(self, request: Any = None) -> Capabilities:
        """Without a request, they are for checking the policy, whose other parts are no error."""
        usual = super().capabilities(request)
        return usual if request is None else replace(usual, no_chain="the Rust front end")


def start(engine: Engine, init: Any, scheduler: Any, args: Any, kwargs: Any) -> None:
    """Wraps `Scheduler.__init__`, since the core's own has begun when it loads its plugins."""
    init(*args, **kwargs)
    if engine.wants_rust_front_end:
        scheduler.samplerkit_front_end = RustFrontEnd(engine, scheduler.vllm_config)


def admit(preprocess: Any, core: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `EngineCore.preprocess_add_request`, where an error ends only its request."""
    front = getattr(core.scheduler, "samplerkit_front_end", None)
    request = args[0] if args else kwargs["request"]
    if front and (params := request.sampling_params) and not chains.is_admitted(params):
        # It sends no end token in place of this flag.
        params.ignore_eos = params.eos_token_id is None
        with front.engine.refusing():
            plan = front.admit(params, has_embeddings=False).plan
            request.sampling_params = front.engines_share(params, plan)
            # Some of its routes would report a repetition as a reply that is complete.
            add_chain_and_guard(request, plan, as_length=True)
    return preprocess(*args, **kwargs)
