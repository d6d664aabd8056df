"""Continuous batching takes a `logits_processor` and never calls it, so ours is refused there."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from samplerkit import SettingsError
from samplerkit.engine.wiring import Call, Hook, Wiring

REFUSAL = "samplerkit's settings cannot be used with continuous batching, which would drop them"


def refuse(processor_class: type) -> None:
    module = "generation.continuous_batching.continuous_api"
    check = partial(_check_callers, processor_class)
    hook = Hook(module, "ContinuousMixin.init_continuous_batching", (), ("refusing it",), check)
    Wiring("transformers", [hook]).attach()


@contextmanager
def _check_callers(processor_class: type, _: Call) -> Iterator[None]:
    """Neither caller passes the argument on, so only their frames still have it."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_transformers = frame.f_globals.get("__name__", "").startswith("transformers.generation")
        if is_transformers and frame.f_code.co_name in ("generate", "generate_batch"):
            arguments = {**frame.f_locals.get("kwargs", {}), **frame.f_locals}
            given = arguments.get("logits_processor") or ()
            if any(isinstance(processor, processor_class) for processor in given):
                raise SettingsError(REFUSAL)
    yield
