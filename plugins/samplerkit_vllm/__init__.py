"""samplerkit in vLLM. The engine finds the plugin by its entry points: there is nothing to call."""

__all__: list[str] = []


def register() -> None:
    """vLLM's general plugin. It runs in every process of the engine."""
    from samplerkit_vllm.attach import attach

    attach()
