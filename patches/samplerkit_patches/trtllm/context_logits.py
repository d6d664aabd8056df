import sys
from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.trtllm import executor as engine
from samplerkit_patches.trtllm import walk
from samplerkit_patches.trtllm.executor import Outputs


def realign(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    """Store the context logits and leave one row for each context request, as in other steps."""
    batch = args[0] if args else kwargs["scheduled_requests"]
    if not any(request.py_return_context_logits for request in batch.context_requests):
        return wrapped(*args, **kwargs)
    outputs = walk.hold_processors(wrapped, executor, args, kwargs)
    if not engine.samples_from(executor, outputs) or engine.is_compact(outputs):
        return outputs
    try:
        layout = engine.layout_of(batch, outputs)
    except ValueError:
        return outputs  # Too few rows for any reading, which the engine's sampler will report.

    import torch

    outputs = Outputs.of(outputs)
    logits = outputs["logits"]
    with torch.inference_mode():
        for request, rows in zip(batch.context_requests, layout.context, strict=True):
            try:
                if request.py_return_context_logits:
                    _store(request, logits[rows.start : rows.stop])
            except Exception as error:
                outputs.fail(request, error)
        # A blocking copy of the indices would wait for the whole forward pass.
        kept = torch.tensor(layout.sampled_rows(), pin_memory=logits.is_cuda)
        outputs["logits"] = logits.index_select(0, kept.to(logits.device, non_blocking=True))
    outputs.realigned = True
    return outputs


def _store(request: Any, logits: Any) -> None:
    if len(logits) != request.context_chunk_size:
        raise ValueError(
            "return_context_logits: the model returned none, as happens with speculative decoding"
        )
    # A paused request reads its prompt again, and its output too. The storage fits one prompt.
    state, position = engine.state(request), request.context_current_position
    first = max(state.get("context_logits_stored", 0), position)
    end = min(position + len(logits), state["prompt_length"])
    if first >= end:
        return
    state["context_logits_stored"] = end
    logits = logits[first - position : end - position]
    # Releases that have this module also reduce the rows to prompt logprobs there.
    if storage := sys.modules.get("tensorrt_llm._torch.pyexecutor.context_logits_plan"):
        storage.store_context_logits(request, logits, offset=first - position)
    else:
        request.py_result.append_context_logits(logits)


def plan(module: ModuleType) -> list[Wrap]:
    owner = engine.recognise(module)
    # In this order, as the executor's thread may be running.
    return [
        Wrap(owner, "_sample_async", walk.process_and_sample),
        Wrap(owner, "_forward_step", realign),
    ]


PATCH = Patch(
    name="trtllm.context-logits",
    engine="trtllm",
    symptom=(
        "When one request asks for context logits or prompt logprobs, requests in that step are "
        "sampled from each other's rows, and processors and grammars act on the wrong ones."
    ),
    changes_output=True,
    versions=engine.VERSIONS,
    upstream="https://github.com/NVIDIA/TensorRT-LLM/issues/22044",
    modules=(engine.MODULE,),
    plan=plan,
)
