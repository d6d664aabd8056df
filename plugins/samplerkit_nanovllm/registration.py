"""Describes ACE-Step's nano-vllm to `samplerkit doctor`."""

from samplerkit.hooks import Engine, hookimpl


@hookimpl
def samplerkit_engines() -> list[Engine]:
    return [
        Engine(
            name="nanovllm",
            module="nanovllm",
            distributions=("nano-vllm-fork", "nano-vllm"),
            enable="params = samplerkit_nanovllm.attach(params, settings, tokenizer)",
            tested=(
                "The real engine as ACE-Step vendors it (nano-vllm-fork 20260210), on a CPU with "
                "a tiny random model and stand-ins for its CUDA kernels."
            ),
        )
    ]
