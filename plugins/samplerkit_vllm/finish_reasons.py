"""Keeps the reason of a reply that the loop guard has ended from being lost on its way out."""

from types import ModuleType
from typing import Any

from samplerkit_vllm import chains

# These report "repetition" as a reply that is complete, and "length" as one that is not.
LACKING_REPETITION = ("Anthropic", "Cohere", "Responses")
_CUT_SHORT = "loop_guard"


def as_length(add_request: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `OutputProcessor.add_request`. The engine's metrics still count a repetition."""
    request, queue = args[0], args[4] if len(args) > 4 else kwargs.get("queue")
    guard = chains.guard_of(request.sampling_params)
    if queue is not None and guard and guard["as_length"]:
        put = type(queue).put

        def put_as_length(result: Any) -> None:
            for output in getattr(result, "outputs", ()):
                if output.finish_reason == "repetition":
                    output.finish_reason, output.stop_reason = "length", _CUT_SHORT
            put(queue, result)

        queue.put = put_as_length
    return add_request(*args, **kwargs)


def keep_over_tool_calls(serving: ModuleType) -> None:
    """Before vLLM had `resolve_finish_reason`, a reply cut within a call could say "tool_calls"."""
    reasons: dict[Any, dict[str, Any]] = {
        chains.LOOPED: {"finish_reason": "repetition"},
        # The messages route would take any text in `stop_reason` for a stop sequence.
        _CUT_SHORT: {"finish_reason": "length", "stop_reason": None},
    }

    def keeping(choice: Any) -> Any:
        def make(**fields: Any) -> Any:
            return choice(**fields | reasons.get(fields.get("stop_reason"), {}))

        return make

    if not hasattr(serving, "resolve_finish_reason"):
        for name in ("ChatCompletionResponseChoice", "ChatCompletionResponseStreamChoice"):
            setattr(serving, name, keeping(getattr(serving, name)))
