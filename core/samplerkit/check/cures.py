"""What samplerkit has to offer for a fault, from the engines and patches that are registered."""

from samplerkit import hooks
from samplerkit.check.report import Verdict

# The words by which a patch's symptom tells that it concerns a probe. Otherwise, the probe's name.
TOPICS = {
    "dry_history": ("dry", "newest token"),
    "dry_in_chat": ("chat",),
    "neighbours": ("neighbour",),
    "prompt_logprobs": ("context logits", "prompt logprobs"),
}


def cure(owner: str, probe: str, verdict: Verdict) -> str | None:
    """`owner` is what the server says of its model: engines put their module's name there."""
    if verdict in (Verdict.WORKS, Verdict.UNDECIDED):
        return None
    engine = next((engine for engine in hooks.engines() if engine.module == owner), None)
    if engine is None:
        return None
    return engine.enable
