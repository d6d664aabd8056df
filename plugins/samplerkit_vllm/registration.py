"""What `samplerkit doctor` says about vLLM."""

from samplerkit.hooks import Engine, Fault, hookimpl


@hookimpl
def samplerkit_engines() -> list[Engine]:
    vllm = Engine(
        name="vllm",
        module="vllm",
        distributions=("vllm",),
        enable='Installing samplerkit is enough. Send a setting, such as "dry_multiplier": 0.8.',
        tested="the real engine on a CPU: 0.35.0",
        faults=(
            Fault(
                symptom="DRY, XTC and other samplers' fields are accepted and ignored.",
                cover="the plugin",
            ),
        ),
    )
    return [vllm]
