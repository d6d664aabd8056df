"""Which steps the fused kernels run, which of them share a stage, and what each asks of it.

All of it follows from a request's own settings. So the host knows a stage's launches without
waiting for the device, and a row takes the same path in any batch.

A step cannot ask to be fused. It is if this file has a branch for it, and otherwise runs in torch.
"""

from collections.abc import Sequence
from typing import Any

import triton.language as tl

from samplerkit.backends.gpu.statistics import ENTROPY, SPREAD, TOTAL
from samplerkit.steps import Step, ThresholdCut
from samplerkit.steps.builtin.temperature import is_dynamic

# A step's code has the statistics that it needs in its lowest bits, and then these flags.
# It searches for a mass or a count; it sorts:
SEARCHES, SORTS = map(tl.constexpr, (1 << 3, 1 << 4))
# A program for each tile may help it with that:
MAY_MARK, MAY_MERGE = map(tl.constexpr, (1 << 5, 1 << 6))
# It is the last of its stage:
ENDS_STAGE = tl.constexpr(1 << 7)
# Above them is its branch. The cuts come first. From MIROSTAT on, a step has work to do for each
# logit as it is written, and so ends its stage.
BRANCH_SHIFT = tl.constexpr(8)
THRESHOLD, TOP_K, TOP_P, TYPICAL, TFS, XTC = map(tl.constexpr, range(6))
LEADING_TEMPERATURE, TEMPERATURE, MIROSTAT, SMOOTHING, ADAPTIVE_P = map(tl.constexpr, range(6, 11))

# A search begins with the best tokens of so many groups.
HEAD_GROUPS = tl.constexpr(256)

_STEPS = {
    "top_k": (TOP_K, SEARCHES),
    "top_p": (TOP_P, SEARCHES | TOTAL),
    "typical": (TYPICAL, SEARCHES | TOTAL | ENTROPY),
    "tfs": (TFS, SORTS),
    "xtc": (XTC, TOTAL),
    "temperature": (TEMPERATURE, 0),
    "mirostat": (MIROSTAT, TOTAL),
    "smoothing": (SMOOTHING, 0),
    "adaptive_p": (ADAPTIVE_P, TOTAL),
}
_STATISTICS = int(TOTAL | ENTROPY | SPREAD)
# Below this, dividing the logits rounds too differently from scaling their gaps.
_LEAST_LEADING_TEMPERATURE = 0.01
# One program can list and sort so many tokens by itself.
_FEW = 3000


def assign_branches(steps: Sequence[Step], settings: Any) -> list[tuple[int | None, bool]]:
    """For each of a chain's steps: its code, if any, and whether it joins the stage before it."""
    stages: list[list[Step]] = []
    for step in steps:
        if stages and _may_follow(stages[-1], step, settings):
            stages[-1].append(step)
        else:
            stages.append([step])
    return [
        (code, turn > 0) for stage in stages for turn, code in enumerate(_codes(stage, settings))
    ]


def reshapes(code: int) -> bool:
    return bool(code >> BRANCH_SHIFT.value >= MIROSTAT.value)


def _is_fused(step: Step) -> bool:
    return isinstance(step, ThresholdCut) or step.name in _STEPS


def _is_cut(step: Step) -> bool:
    """Whether it drops the least likely tokens."""
    cuts = ("top_k", "top_p", "typical", "tfs", "mirostat")
    return isinstance(step, ThresholdCut) or step.name in cuts


def _leads(step: Step, settings: Any) -> bool:
    """Whether the scan can take its statistics as they will be after this step."""
    is_fixed = step.name == "temperature" and not is_dynamic(settings)
    return is_fixed and settings.temperature >= _LEAST_LEADING_TEMPERATURE


def _may_follow(stage: Sequence[Step], step: Step, settings: Any) -> bool:
    if not (_is_fused(stage[-1]) and _is_fused(step)) or reshapes(_code(stage[-1], settings)):
        return False
    # Before a cut, one program would have to read the whole row for what the scan did not take.
    reads_values = _code(step, settings) & (_STATISTICS | SEARCHES.value | SORTS.value)
    is_first = len(stage) == 1 and _leads(stage[0], settings)
    return is_first or any(map(_is_cut, stage)) or not reads_values


def _code(step: Step, settings: Any) -> int:
    """Its branch, and what it needs wherever it stands."""
    if isinstance(step, ThresholdCut):
        branch, flags = THRESHOLD, tl.constexpr(0)
        for threshold in step.thresholds(settings):
            flags |= TOTAL if threshold.log_total else 0
            flags |= TOTAL | ENTROPY if threshold.entropy else 0
            flags |= SPREAD if threshold.deviation else 0
    else:
        branch, flags = _STEPS[step.name]
    if step.name == "temperature" and is_dynamic(settings):
        flags = TOTAL | ENTROPY | SPREAD
    if settings.min_keep > 1 and step.name == "xtc":
        flags |= SPREAD
    if settings.min_keep > 1 and _is_cut(step):
        flags |= SEARCHES
    return int(branch << BRANCH_SHIFT | flags)


def _codes(stage: Sequence[Step], settings: Any) -> Sequence[int | None]:
    if not _is_fused(stage[0]):
        return [None]
    codes = [_code(step, settings) for step in stage]
    for turn, step in enumerate(stage):
        if not _leaves_few(stage[:turn], settings):
            codes[turn] |= MAY_MARK.value if _may_search_deep(step, settings) else 0
            codes[turn] |= MAY_MERGE.value if step.name == "tfs" else 0
    if len(stage) > 1 and _leads(stage[0], settings):
        # The scan reads the first code only.
        codes[0] = int(LEADING_TEMPERATURE << BRANCH_SHIFT) | codes[1] & _STATISTICS
    codes[-1] |= ENDS_STAGE.value
    return codes


def _may_search_deep(step: Step, settings: Any) -> bool:
    count = max(settings.min_keep, settings.top_k if step.name == "top_k" else 0)
    return step.name in ("top_p", "typical") or (_is_cut(step) and count > HEAD_GROUPS.value)


def _leaves_few(before: Sequence[Step], settings: Any) -> bool:
    """Whether these steps leave few of a model's usual logits."""
    names = {step.name for step in before}
    hottest = max(settings.temperature, settings.dynatemp_high) if "temperature" in names else 1
    by_min_p = "min_p" in names and settings.min_p >= 0.01 and hottest <= 2
    by_top_k = "top_k" in names and settings.top_k <= _FEW
    return bool((by_top_k or by_min_p) and settings.min_keep <= _FEW)
