"""What the patches of the legacy runtime share: putting a wrapper round the user's processor."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from samplerkit_patches import Wrap
from samplerkit_patches.structure import expect

MODULE = "tensorrt_llm.runtime.generation"
VERSIONS = ">=0.9,<1.3.0rc21"

Processor = Callable[[int, Any, Any], Any]


def wrap_processor(
    module: ModuleType, around: Callable[[Processor, Any, dict[str, Any]], Processor], *needs: str
) -> list[Wrap]:
    """At each step, use `around(processor, session, arguments of the step)` as the processor."""
    owner = module.GenerationSession
    signature = inspect.signature(owner.handle_per_step)
    for name in ("logits_processor", *needs):
        expect(name in signature.parameters, f"handle_per_step has no parameter {name}")

    def handle_per_step(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        # The arguments are positional in 0.9 and keywords later.
        call = signature.bind(session, *args, **kwargs)
        if (processor := call.arguments.get("logits_processor")) is None:
            return wrapped(*args, **kwargs)
        call.arguments["logits_processor"] = around(processor, session, call.arguments)
        return wrapped(*call.args[1:], **call.kwargs)

    return [Wrap(owner, "handle_per_step", handle_per_step)]
