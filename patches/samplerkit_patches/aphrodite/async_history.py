"""The placeholders that Aphrodite has inherited from vLLM's Model Runner V1."""

from dataclasses import replace

from samplerkit_patches.vllm import async_history

PATCH = replace(
    async_history.PATCH,
    name="aphrodite.async-history",
    engine="aphrodite",
    versions=">=0.23",
    modules=("aphrodite.v1.worker.gpu_input_batch",),
)
