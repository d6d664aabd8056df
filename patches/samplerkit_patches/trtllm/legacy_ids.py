import warnings
from types import ModuleType
from typing import Any

from samplerkit_patches import Patch, PatchWarning, Wrap
from samplerkit_patches.trtllm import session


def real_ids(
    processor: session.Processor, runtime: Any, arguments: dict[str, Any]
) -> session.Processor:
    """Cut the buffer's unwritten end off, and pad shorter rows on the left as transformers does.

    The tensor also gets the attributes `prompt_lengths`, one for each row, and `beams`.
    """
    if getattr(runtime, "is_medusa_mode", False) or getattr(runtime, "is_redrafter_mode", False):
        message = "TensorRT-LLM never calls a logits processor with Medusa or ReDrafter"
        warnings.warn(message, PatchWarning, stacklevel=1)

    def process(step: int, buffer: Any, logits: Any) -> Any:
        # The engine repeats the lengths for each beam only after the first step.
        prompts = arguments["context_lengths"]
        prompts = prompts.repeat_interleave(len(buffer) // len(prompts)).tolist()
        width = max(prompts) + step
        if min(prompts) == max(prompts):
            input_ids = buffer[:, :width]
        else:
            input_ids = buffer.new_full((len(buffer), width), arguments["scfg"].pad_id)
            for row, prompt in enumerate(prompts):
                input_ids[row, width - prompt - step :] = buffer[row, : prompt + step]
        input_ids.prompt_lengths, input_ids.beams = prompts, arguments["beam_width"]
        return processor(step, input_ids, logits)

    return process


def plan(module: ModuleType) -> list[Wrap]:
    return session.wrap_processor(module, real_ids, "context_lengths", "scfg", "beam_width")


PATCH = Patch(
    name="trtllm.legacy-ids",
    engine="trtllm",
    symptom=(
        "In the legacy runtime, a logits processor's ids are followed by end tokens that were "
        "never generated."
    ),
    changes_output=True,
    versions=session.VERSIONS,
    upstream="https://github.com/NVIDIA/TensorRT-LLM/issues/1175",
    modules=(session.MODULE,),
    plan=plan,
)
