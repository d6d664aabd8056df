"""vLLM's Rust front end loads no plugin, so behind it the engine's core admits each request.

The core knows neither a request's route nor its tools, and must not stop to build tables. So the
loop guard applies, as on any route that a policy does not cover, and all else is refused.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from samplerkit import SettingsError
from samplerkit.engine import Capabilities, load_policy
from samplerkit.engine.http import beyond_the_guard
from samplerkit.engine.wiring import Call
from samplerkit_vllm.engine import SHARED_TABLES, WATCHERS, Engine, configuration
from samplerkit_vllm.front_end import FrontEnd, add_parcels, params_for_engine
from samplerkit_vllm.payload import payload_of
from samplerkit_vllm.transport import receive_tables

MODE = "the Rust front end"


class RustFrontEnd(FrontEnd):
    def __init__(self, engine: Engine, config: Any) -> None:
        tokenizer = engine.module("tokenizers").cached_tokenizer_from_config(config.model_config)
        super().__init__(engine, config, tokenizer)
        self.serves_http = True

    def capabilities(self, request: Any = None, has_grammar: bool = False) -> Capabilities:
        return replace(super().capabilities(request, has_grammar), no_chain=MODE, rewinds=False)


def check_policy(engine: Engine, config: Any) -> None:
    """At start. A server must not run under a policy that it cannot keep."""
    engine.logger.warning(
        "Behind the Rust front end, samplerkit has only its loop guard. That front end drops "
        "settings at the top level of a request before samplerkit can see them."
    )
    if (given := configuration(config)) is None:
        return
    if others := beyond_the_guard(load_policy(given)):
        raise SettingsError(
            f"samplerkit in --additional-config: {', '.join(others)} cannot be used with {MODE}, "
            "which allows only the loop guard. Unset VLLM_USE_RUST_FRONTEND."
        )
    if fault := engine.fault(SHARED_TABLES, load=False) or engine.fault(WATCHERS):
        raise SettingsError(f"samplerkit in --additional-config cannot be used with {fault}")
    RustFrontEnd(engine, config)


@contextmanager
def receive(engine: Engine, call: Call) -> Iterator[None]:
    """On the core's input thread, where an error ends only its request."""
    core, request = call.instance, call["request"]
    receive_tables(core, request)
    params = request.sampling_params
    if params is not None and engine.wants_rust and payload_of(params) is None:
        if not hasattr(core, "samplerkit"):
            core.samplerkit = RustFrontEnd(engine, engine.config_of(core))
        # It sends no end token in place of this flag.
        params.ignore_eos = params.eos_token_id is None
        with engine.refusing():
            admitted = core.samplerkit.admit(params, has_embeddings=False)
            request.sampling_params = params_for_engine(engine, params, admitted.plan)
            add_parcels(request, admitted._replace(is_from_rust=True))
    yield
