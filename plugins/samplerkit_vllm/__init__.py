"""samplerkit in vLLM. The engine finds the plugin by its entry points: there is nothing to call.

`hooks.py` lists every place at which the plugin enters the engine.
"""

__all__: list[str] = []

SUPPORTED = ">=0.31.0rc0"


def register() -> None:
    """vLLM's general plugin. It runs in every process of the engine."""
    from samplerkit_patches import apply_unless_chosen
    from samplerkit_vllm.engine import VLLM
    from samplerkit_vllm.hooks import attach

    if VLLM.is_supported:
        apply_unless_chosen("vllm")
        attach(VLLM)
