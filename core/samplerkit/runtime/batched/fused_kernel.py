"""The fused Triton kernel: a program per row runs that row's cuts and temperature in its order.

A step cannot ask to be fused. It is if this file has a branch for it, and otherwise runs in torch.
"""

import triton.language as tl

from samplerkit.backends import threshold
from samplerkit.backends.gpu.logits_passes import (
    crossing,
    find_best,
    keep_between,
    statistics,
    sum_of_squares,
)
from samplerkit.backends.gpu.records import (
    BRANCH,
    INFINITY,
    LAYOUT_WIDTH,
    LENGTH,
    MIN_KEEP,
    PARAMETERS,
    SEQUENCE,
    STAGE,
    TABLE,
    jit,
    kernel,
    load_float,
    record_of,
)
from samplerkit.steps import Step, ThresholdCut
from samplerkit.steps.builtin.smoothing_gpu import apply_smoothing
from samplerkit.steps.builtin.temperature_gpu import apply_temperature
from samplerkit.steps.builtin.top_k_gpu import top_k_count
from samplerkit.steps.builtin.top_p_gpu import top_p_floor
from samplerkit.steps.builtin.typical_gpu import typical_floor
from samplerkit.steps.builtin.xtc_gpu import apply_xtc

# After the one that all threshold cuts share. The cuts come first.
_BRANCHES = ("top_k", "top_p", "typical", "temperature", "smoothing", "xtc")
_THRESHOLD, _TOP_K, _TOP_P, _TYPICAL, _TEMPERATURE, _SMOOTHING, _XTC = map(
    tl.constexpr, range(1 + len(_BRANCHES))
)
_TERMS = tl.constexpr(len(threshold.Threshold._fields))
_THRESHOLDS = tl.constexpr(threshold.MOST_THRESHOLDS)


def branch_of(step: Step) -> int | None:
    if isinstance(step, ThresholdCut):
        return 0
    return 1 + _BRANCHES.index(step.name) if step.name in _BRANCHES else None


@jit
def _threshold_floor(
    line: tl.tensor, size: tl.tensor, best: tl.tensor, block: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Only the statistics that a threshold uses cost a pass over the row."""
    terms = block + PARAMETERS + _TERMS * tl.arange(0, _THRESHOLDS)
    gaps, of_log_total = load_float(terms), load_float(terms + 1)
    of_entropy, of_deviation = load_float(terms + 2), load_float(terms + 3)
    if tl.max(tl.abs(of_log_total) + tl.abs(of_entropy) + tl.abs(of_deviation), 0) > 0:
        total, entropy, count, mean_gap = statistics(line, size, best, BLOCK)
        gaps += of_log_total * tl.log(total) + of_entropy * entropy
        if tl.max(tl.abs(of_deviation), 0) > 0:
            deviation = tl.sqrt(sum_of_squares(line, size, best, mean_gap, BLOCK) / count)
            gaps = tl.where(deviation < INFINITY, gaps + of_deviation * deviation, -INFINITY)
    return best + tl.minimum(tl.min(gaps, 0), 0)


@jit
def _cut(
    line: tl.tensor,
    size: tl.tensor,
    best: tl.tensor,
    record: tl.tensor,
    block: tl.tensor,
    branch: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Every cut is a floor on the score, lowered until min_keep tokens are left."""
    floor = best
    centre = tl.full([], INFINITY, tl.float32)
    least = tl.load(record + MIN_KEEP)
    if branch == _THRESHOLD:
        floor = _threshold_floor(line, size, best, block, BLOCK)
    elif branch == _TOP_K:
        least = tl.maximum(least, top_k_count(block))
    elif branch == _TOP_P:
        floor = top_p_floor(line, size, best, block, BLOCK)
    elif branch == _TYPICAL:
        floor, centre = typical_floor(line, size, best, block, BLOCK)
    if least > 1:
        kth = crossing(line, size, best, centre, least.to(tl.float32), False, BLOCK)
        floor = tl.minimum(floor, kth)
    return keep_between(line, size, best, centre, floor, INFINITY, BLOCK)


@kernel("layout", "records", "tables", "record_width", "stage")
def fused_kernel(
    logits: tl.tensor,
    layout: tl.tensor,
    records: tl.tensor,
    tables: tl.tensor,
    record_width: tl.tensor,
    vocab_size: tl.tensor,
    stage: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    record = record_of(layout, records, record_width, row)
    line = logits + row * vocab_size
    best = tl.full([], 0, tl.float32)
    steps_run = 0
    turn = 0
    block_start = tl.load(record + SEQUENCE)
    while block_start >= 0:
        block = record + block_start
        if tl.load(block + STAGE) == stage:
            if steps_run == 0:
                best = find_best(line, vocab_size, BLOCK)
            steps_run += 1
            branch = tl.load(block + BRANCH)
            # A row with no live token, or a forced infinite one, has no distribution to work on.
            if tl.abs(best) < INFINITY:
                if branch <= _TYPICAL:
                    best = _cut(line, vocab_size, best, record, block, branch, BLOCK)
                elif branch == _TEMPERATURE:
                    best = apply_temperature(line, vocab_size, best, block, BLOCK)
                elif branch == _SMOOTHING:
                    apply_smoothing(line, vocab_size, best, block, BLOCK)
                elif branch == _XTC:
                    table = tables + tl.load(block + TABLE)
                    position = tl.load(layout + row * LAYOUT_WIDTH + LENGTH)
                    best = apply_xtc(line, vocab_size, best, record, block, table, position, BLOCK)
        turn += 1
        block_start = tl.load(record + SEQUENCE + turn)
