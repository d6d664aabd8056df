from functools import partial
from typing import Any

from samplerkit_patches import Patch
from samplerkit_patches.trtllm import session


def in_place(processor: session.Processor, _: Any, arguments: dict[str, Any]) -> session.Processor:
    def process(step: int, input_ids: Any, logits: Any) -> Any:
        result = processor(step, input_ids, logits)
        if result is not None and result is not logits:
            logits.copy_(result.reshape(logits.shape))
        # The engine keeps what is returned as its buffer, and TensorRT is bound to this one.
        return logits

    return process


PATCH = Patch(
    name="trtllm.legacy-buffer",
    engine="trtllm",
    symptom=(
        "In the legacy runtime, a logits processor that returns a new tensor makes the model "
        "repeat one token for ever."
    ),
    changes_output=True,
    versions=session.VERSIONS,
    upstream="https://github.com/NVIDIA/TensorRT-LLM/issues/1175",
    modules=(session.MODULE,),
    plan=partial(session.wrap_processor, around=in_place),
)
