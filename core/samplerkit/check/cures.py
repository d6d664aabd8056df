"""What samplerkit has to offer for a finding, among the engines and patches that are registered."""

from samplerkit import hooks
from samplerkit.check.report import Verdict

# The engine draws the token, with or without a plugin.
BEYOND_PLUGINS = ("temperature", "seed", "neighbours", "prompt_logprobs")


def cure(owner: str, probe: str, verdict: Verdict) -> str | None:
    """`owner` is the model's `owned_by`, where engines put the name of their module."""
    if verdict in (Verdict.WORKS, Verdict.UNDECIDED):
        return None
    engine = next((engine for engine in hooks.engines() if engine.module == owner), None)
    if engine is None:
        return None
    if verdict is not Verdict.WRONG and probe not in BEYOND_PLUGINS:
        return f"samplerkit's {engine.name} plugin: {engine.enable}"
    if verdict is Verdict.REFUSED:
        return None
    patches = [
        patch.name
        for patch in hooks.patches()
        if patch.engine == engine.name and probe in patch.cures
    ]
    if not patches:
        return None
    # The engine's name: a list of patches would turn its others off.
    start = f"start the server with SAMPLERKIT_PATCHES={engine.name}"
    return f"{', '.join(sorted(patches))}: install samplerkit, and {start}"
