"""The engine's modes in which the chain cannot take effect."""

from typing import Any

from samplerkit import SettingsError
from samplerkit_patches.trtllm.executor import samples_in_forward

NO_BEAMS = "samplerkit's settings do not work with beam search (use_beam_search, num_beams)"


def refuse_unsupported(beams: int, speculation: Any, overlap: bool, stateful: bool) -> None:
    if beams > 1:
        raise SettingsError(NO_BEAMS)
    if speculation is None:
        return
    if samples_in_forward(speculation):
        reason = "one-model speculation chooses tokens before any logits processor runs"
    elif any(getattr(speculation, name, None) for name in ("eagle_choices", "use_dynamic_tree")):
        reason = "a processor cannot tell the history of each draft in a tree"
    elif stateful:
        reason = "mirostat_mode and adaptive_target need to see every token as it is drawn"
    elif overlap:
        reason = "a processor sees the right drafts only with disable_overlap_scheduler=True"
    else:
        return
    raise SettingsError(f"samplerkit's settings do not work with this speculative_config: {reason}")
