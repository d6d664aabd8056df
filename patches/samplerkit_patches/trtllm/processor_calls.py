from samplerkit_patches import Patch
from samplerkit_patches.trtllm import executor, step_hooks

PATCH = Patch(
    name=step_hooks.PROCESSOR_CALLS,
    engine="trtllm",
    symptom=(
        "A logits processor lacks the newest token under the overlap scheduler, is skipped when "
        "a paused request resumes, is called on middle chunks, and edits another request's row "
        "beside draft tokens or beams."
    ),
    changes_output=True,
    cures=("dry_history",),
    versions=executor.VERSIONS,
    upstream="https://github.com/NVIDIA/TensorRT-LLM/pull/16785",
    modules=(executor.MODULE, executor.WORKER_MODULES),
    plan=step_hooks.plan,
)
