from samplerkit_patches import Patch
from samplerkit_patches.trtllm import executor, step_hooks

PATCH = Patch(
    name=step_hooks.CONTEXT_LOGITS,
    engine="trtllm",
    symptom=(
        "When one request asks for context logits or prompt logprobs, requests in that step are "
        "sampled from each other's rows, and processors and grammars act on the wrong ones."
    ),
    changes_output=True,
    cures=("prompt_logprobs",),
    versions=executor.VERSIONS,
    upstream="https://github.com/NVIDIA/TensorRT-LLM/issues/22044",
    modules=(executor.MODULE, executor.WORKER_MODULES),
    plan=step_hooks.plan,
)
