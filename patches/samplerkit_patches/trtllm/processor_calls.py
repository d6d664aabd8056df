from types import ModuleType

from samplerkit_patches import Patch, Wrap
from samplerkit_patches.trtllm import executor, walk


def plan(module: ModuleType) -> list[Wrap]:
    owner = executor.recognise(module)
    # In this order, as the executor's thread may be running: what is held back must be called.
    return [
        Wrap(owner, "_sample_async", walk.process_and_sample),
        Wrap(owner, "_forward_step", walk.hold_processors),
    ]


PATCH = Patch(
    name="trtllm.processor-calls",
    engine="trtllm",
    symptom=(
        "A logits processor lacks the newest token under the overlap scheduler, is skipped when "
        "a paused request resumes, is called on middle chunks, and edits another request's row "
        "beside draft tokens or beams."
    ),
    changes_output=True,
    versions=executor.VERSIONS,
    upstream="https://github.com/NVIDIA/TensorRT-LLM/pull/16785",
    modules=(executor.MODULE,),
    plan=plan,
)
