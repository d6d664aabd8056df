"""samplerkit in Aphrodite, a fork of vLLM."""

__all__: list[str] = []


def register() -> None:
    """Aphrodite's general plugin. It runs in every process of the engine.

    There is no entry point for a logits processor, which would force Model Runner V1 on everyone.
    """
    from samplerkit_patches import apply_unless_chosen
    from samplerkit_vllm.aphrodite.engine import APHRODITE
    from samplerkit_vllm.hooks import attach

    apply_unless_chosen("aphrodite")
    attach(APHRODITE)
