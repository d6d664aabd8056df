"""The steps that the fused kernels run, and which of them can share a stage.

A step cannot ask to be fused. It is if this file has a branch for it, and otherwise runs in torch.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import triton.language as tl

from samplerkit.backends import threshold
from samplerkit.backends.gpu.lines import Line, crossing, keep_between, least_of, score_of
from samplerkit.backends.gpu.memory import remember_log_p, remember_state
from samplerkit.backends.gpu.records import (
    BRANCH,
    INFINITY,
    MIN_KEEP,
    PARAMETERS,
    SEQUENCE,
    STAGE,
    Row,
    jit,
    load_float,
)
from samplerkit.backends.gpu.statistics import Statistics, measure
from samplerkit.steps import Step, ThresholdCut
from samplerkit.steps.builtin.adaptive_p_gpu import adaptive_p_state, apply_adaptive_p
from samplerkit.steps.builtin.mirostat_gpu import mirostat_floor, mirostat_state
from samplerkit.steps.builtin.smoothing_gpu import apply_smoothing
from samplerkit.steps.builtin.temperature import is_dynamic
from samplerkit.steps.builtin.temperature_gpu import apply_temperature
from samplerkit.steps.builtin.tfs_gpu import leaves_few, tfs_floor
from samplerkit.steps.builtin.top_k_gpu import top_k_count
from samplerkit.steps.builtin.top_p_gpu import top_p_floor
from samplerkit.steps.builtin.typical_gpu import typical_floor
from samplerkit.steps.builtin.xtc_gpu import apply_xtc

# Cuts come first. From LEADING_TEMPERATURE on, a step reshapes each logit by itself.
_THRESHOLD, _TOP_K, _TOP_P, _TYPICAL, _MIROSTAT, _TFS, XTC = map(tl.constexpr, range(7))
LEADING_TEMPERATURE, _TEMPERATURE, _SMOOTHING, _ADAPTIVE_P = map(tl.constexpr, range(7, 11))
_BRANCHES = {
    "top_k": _TOP_K,
    "top_p": _TOP_P,
    "typical": _TYPICAL,
    "mirostat": _MIROSTAT,
    "tfs": _TFS,
    "xtc": XTC,
    "temperature": _TEMPERATURE,
    "smoothing": _SMOOTHING,
    "adaptive_p": _ADAPTIVE_P,
}
_TERMS = tl.constexpr(len(threshold.Threshold._fields))
_THRESHOLDS = tl.constexpr(threshold.MOST_THRESHOLDS)
# Below this, dividing the logits rounds too differently from scaling their gaps.
_LEAST_LEADING_TEMPERATURE = 0.01


def branch_of(step: Step) -> int | None:
    branch = _THRESHOLD if isinstance(step, ThresholdCut) else _BRANCHES.get(step.name)
    return None if branch is None else int(branch.value)


def assign_branches(steps: Sequence[Step], settings: Any) -> Iterator[tuple[int | None, bool]]:
    """For each step of a chain: its branch, if any, and whether it shares the previous one's stage.

    A stage starts with a cut, or with a fixed temperature and a cut, and all that follows runs on
    the survivors. Any other step has a stage to itself.
    """
    branches = [*map(branch_of, steps), None]
    is_cut = [branch is not None and branch < _TFS.value for branch in branches]
    may_lead = not is_dynamic(settings) and settings.temperature >= _LEAST_LEADING_TEMPERATURE
    is_open = False
    for turn, branch in enumerate(branches[:-1]):
        # One program would take milliseconds to sort most of a row. Torch does it with many.
        if branch == _TFS.value and not (is_open and leaves_few(steps[:turn], settings)):
            branch = None
        shares = is_open and branch is not None
        if not shares and branch == _TEMPERATURE.value and may_lead and is_cut[turn + 1]:
            branch = LEADING_TEMPERATURE.value
        is_open = shares or is_cut[turn] or branch == LEADING_TEMPERATURE.value
        yield branch, shares


@jit
def advance_state(row: Row) -> tl.tensor:
    """The state after the newest draw, if the stage has a stateful step. That is a chain's last."""
    turn = row.turn
    while tl.load(row.record + SEQUENCE + turn + 1) >= 0:
        turn += 1
    block = row.record + tl.load(row.record + SEQUENCE + turn)
    branch = tl.where(tl.load(block + STAGE) == row.stage, tl.load(block + BRANCH), -1)
    state = tl.full([], 0, tl.float32)
    if branch == _MIROSTAT:
        state = mirostat_state(row, block)
        remember_state(row, state)
    elif branch == _ADAPTIVE_P:
        state = adaptive_p_state(row, block)
        remember_state(row, state)
    return state


@jit
def reshape(
    row: Row,
    line: Line,
    statistics: Statistics,
    block: tl.tensor,
    state: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    branch = tl.load(block + BRANCH)
    if branch <= _TEMPERATURE:
        apply_temperature(line, statistics, block, BLOCK)
    elif branch == _SMOOTHING:
        apply_smoothing(line, statistics.best, block, BLOCK)
    else:
        apply_adaptive_p(row, line, statistics, block, state, BLOCK)


@jit
def run_steps(
    row: Row,
    line: Line,
    whole: Statistics,
    state: tl.tensor,
    parts: tl.tensor,
    spare: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Run the stage on a line. False if its first cut reaches past the line's least value."""
    # Until that cut, the live tokens that the line lacks still count.
    is_partial = line.size < whole.live
    suffices = tl.full([], True, tl.int1)
    turn = row.turn
    block = row.block
    going = suffices
    while going:
        branch = tl.load(block + BRANCH)
        own = measure(line, parts, BLOCK)
        statistics = Statistics(
            own.best,
            tl.where(is_partial, whole.total, own.total),
            tl.where(is_partial, whole.entropy, own.entropy),
            tl.where(is_partial, whole.live, own.live),
            tl.where(is_partial, whole.deviation, own.deviation),
        )
        if tl.abs(own.best) < INFINITY:
            if branch > XTC:
                reshape(row, line, statistics, block, state, BLOCK)
            else:
                least = tl.full([], -INFINITY, tl.float32)
                if is_partial:
                    least = least_of(line, BLOCK)
                if branch == XTC:
                    goes_no_lower = least < apply_xtc(row, line, statistics, block, BLOCK)
                else:
                    floor, centre = _floor(row, line, statistics, block, state, spare, BLOCK)
                    keep_between(line, own.best, centre, floor, INFINITY, BLOCK)
                    is_below = least - own.best < centre
                    goes_no_lower = is_below & (score_of(least, own.best, centre) < floor)
                suffices = goes_no_lower | ~is_partial
                is_partial = tl.full([], False, tl.int1)
                if suffices & (branch == _MIROSTAT):
                    remember_log_p(row, line, measure(line, parts, BLOCK), BLOCK)
        turn += 1
        start = tl.load(row.record + SEQUENCE + turn)
        block = row.record + tl.maximum(start, 0)
        going = suffices & (start >= 0) & (tl.load(block + STAGE) == row.stage)
    return suffices


@jit
def _floor(
    row: Row,
    line: Line,
    statistics: Statistics,
    block: tl.tensor,
    state: tl.tensor,
    spare: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Every cut is a floor on a score, lowered until min_keep tokens are left."""
    branch, floor = tl.load(block + BRANCH), statistics.best
    centre = tl.full([], INFINITY, tl.float32)
    fewest = tl.load(row.record + MIN_KEEP)
    if branch == _THRESHOLD:
        floor = _threshold_floor(statistics, block)
    elif branch == _TOP_K:
        fewest = tl.maximum(fewest, top_k_count(block))
    elif branch == _TOP_P:
        floor = top_p_floor(line, statistics, block, BLOCK)
    elif branch == _TYPICAL:
        floor, centre = typical_floor(line, statistics, block, BLOCK)
    elif branch == _MIROSTAT:
        floor = mirostat_floor(statistics, state)
    else:
        floor = tfs_floor(line, statistics.best, block, spare, BLOCK)
    if fewest > 1:
        kth = crossing(line, statistics.best, centre, fewest.to(tl.float32), False, BLOCK)
        floor = tl.minimum(floor, kth)
    return floor, centre


@jit
def _threshold_floor(statistics: Statistics, block: tl.tensor) -> tl.tensor:
    terms = block + PARAMETERS + _TERMS * tl.arange(0, _THRESHOLDS)
    gaps = load_float(terms) + load_float(terms + 1) * tl.log(statistics.total)
    gaps += load_float(terms + 2) * statistics.entropy
    # The deviation of huge logits can overflow.
    deviation = tl.where(statistics.deviation < INFINITY, statistics.deviation, INFINITY)
    gaps += tl.where(load_float(terms + 3) != 0, load_float(terms + 3) * deviation, 0)
    return statistics.best + tl.minimum(tl.min(gaps, 0), 0)
