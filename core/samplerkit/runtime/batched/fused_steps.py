"""The solver: one program runs the steps of a row's stage, and plans how the row is written."""

import triton.language as tl

from samplerkit.backends import threshold
from samplerkit.backends.gpu.kept import Kept, everything, keep_from, scalar, value_at
from samplerkit.backends.gpu.lines import Line, line_over
from samplerkit.backends.gpu.memory import remember_state
from samplerkit.backends.gpu.records import (
    BRANCH,
    INFINITY,
    MIN_KEEP,
    PARAMETERS,
    SEQUENCE,
    Row,
    jit,
    load_float,
)
from samplerkit.backends.gpu.search import Goal, keep_scores_from, top_score
from samplerkit.backends.gpu.statistics import SPREAD, TOTAL, Statistics, combine, measure
from samplerkit.backends.gpu.survivors import GROUP, head_floor
from samplerkit.runtime.batched.fused_cuts import line_down_to, search, tail_free_floor
from samplerkit.runtime.batched.fused_scratch import (
    KEPT_TOTAL,
    MARK,
    MERGE,
    NOTHING,
    RESHAPING_BLOCK,
    SCAN,
    STATE,
    TURN,
    WAITS_FOR,
    Scratch,
    load_goal,
    load_kept,
    store_kept,
)
from samplerkit.runtime.batched.fused_stages import (
    ADAPTIVE_P,
    BRANCH_SHIFT,
    ENDS_STAGE,
    HEAD_GROUPS,
    LEADING_TEMPERATURE,
    MAY_MARK,
    MAY_MERGE,
    MIROSTAT,
    SEARCHES,
    SORTS,
    TEMPERATURE,
    TFS,
    THRESHOLD,
    TOP_K,
    TOP_P,
    TYPICAL,
    XTC,
)
from samplerkit.steps.builtin.adaptive_p_gpu import adaptive_p_state
from samplerkit.steps.builtin.mirostat_gpu import mirostat_gap, mirostat_state
from samplerkit.steps.builtin.temperature_gpu import apply_temperature, fixed_temperature
from samplerkit.steps.builtin.top_k_gpu import top_k_count
from samplerkit.steps.builtin.top_p_gpu import top_p_mass
from samplerkit.steps.builtin.typical_gpu import typical_centre, typical_mass
from samplerkit.steps.builtin.xtc_gpu import apply_xtc, xtc_fires, xtc_floor

_TERMS = tl.constexpr(len(threshold.Threshold._fields))
_THRESHOLDS = tl.constexpr(threshold.MOST_THRESHOLDS)
# In a small vocabulary, a search begins with one group in so many.
_GROUPS_PER_HEAD = tl.constexpr(8)


@jit
def scale_of_scan(row: Row) -> tl.tensor:
    """The scan takes the statistics that the logits have once they are multiplied by this."""
    scale = scalar(1)
    if tl.load(row.block + BRANCH) >> BRANCH_SHIFT == LEADING_TEMPERATURE:
        scale /= fixed_temperature(row.block)
    return scale


@jit
def run_stage(row: Row, scratch: Scratch, BLOCK: tl.constexpr) -> None:
    """Begin after the scan, or go on after the pass that is the row's argument."""
    needs = tl.load(row.block + BRANCH)
    best, scanned = combine(scratch.parts, scratch.tiles, scale_of_scan(row), needs, BLOCK)
    if row.argument == SCAN:
        turn, kept, state = row.turn, everything(best), _advance_state(row)
    else:
        turn, kept = tl.load(scratch.ints + TURN), load_kept(scratch)
        state = tl.load(scratch.floats + STATE)
    line = line_over(row.logits, row.vocab_size, scratch.survivors.logits, scratch.survivors.tokens)
    statistics, total = scanned, scalar(1)
    # The pass whose result this step gets. The scan's holds until a step changes the row.
    given = row.argument
    waits_for, reshaping_block = tl.full([], NOTHING, tl.int32), -1
    # A row with no live token, or a forced infinite one, has no distribution to work on.
    going = tl.abs(best) < INFINITY
    while going:
        start = tl.load(row.record + SEQUENCE + turn)
        block = row.record + start
        code = tl.load(block + BRANCH)
        branch = code >> BRANCH_SHIFT
        acts = tl.full([], True, tl.int1)
        if branch == XTC:
            acts = xtc_fires(row, block)
        if acts:
            line, statistics = _look(row, scratch, line, kept, scanned, block, given, BLOCK)
            if branch == XTC:
                kept = apply_xtc(row, line, kept, statistics, block, BLOCK)
            elif (branch == LEADING_TEMPERATURE) | (branch == TEMPERATURE):
                kept = apply_temperature(kept, statistics, block)
            elif branch <= MIROSTAT:
                kept, line, waits_for = _cut(
                    row, scratch, line, kept, statistics, block, state, given, BLOCK
                )
        if waits_for == NOTHING:
            turn += 1
            reshaping_block = tl.where(branch >= MIROSTAT, start, -1)
            total = statistics.total
            if branch == MIROSTAT:
                # It remembers each token's probability among those that it has kept.
                line = line_down_to(row, scratch, line, kept, kept.low, BLOCK)
                total = measure(line, kept, code, BLOCK).total
        given = tl.where(branch == LEADING_TEMPERATURE, given, NOTHING)
        going = (waits_for == NOTHING) & (code & ENDS_STAGE == 0)

    # Every warp has to have read the earlier plan.
    tl.debug_barrier()
    tl.store(scratch.ints + WAITS_FOR, waits_for)
    tl.store(scratch.ints + TURN, turn)
    tl.store(scratch.ints + RESHAPING_BLOCK, reshaping_block)
    tl.store(scratch.floats + STATE, state)
    tl.store(scratch.floats + KEPT_TOTAL, total)
    store_kept(scratch, kept)


@jit
def _advance_state(row: Row) -> tl.tensor:
    """The state after the newest draw, if the stage has a stateful step. That is its last."""
    turn, block = row.turn, row.block
    while tl.load(block + BRANCH) & ENDS_STAGE == 0:
        turn += 1
        block = row.record + tl.load(row.record + SEQUENCE + turn)
    branch, state = tl.load(block + BRANCH) >> BRANCH_SHIFT, scalar(0)
    if branch == MIROSTAT:
        state = mirostat_state(row, block)
        remember_state(row, state)
    elif branch == ADAPTIVE_P:
        state = adaptive_p_state(row, block)
        remember_state(row, state)
    return state


@jit
def _look(
    row: Row,
    scratch: Scratch,
    line: Line,
    kept: Kept,
    scanned: Statistics,
    block: tl.tensor,
    given: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[Line, Statistics]:
    """The line and the statistics that a step works with."""
    code, statistics, floor = tl.load(block + BRANCH), scanned, scalar(INFINITY)
    if given == SCAN:
        # With the statistics known, the best tokens are usually enough.
        if code >> BRANCH_SHIFT == XTC:
            floor = xtc_floor(kept, scanned, block)
        elif code & (SEARCHES | SORTS):
            floor = _first_floor(row, scratch, kept, scanned, block, BLOCK)
    elif (given == NOTHING) & (code & (TOTAL | SPREAD | SEARCHES | SORTS) != 0):
        floor = kept.low
    if floor < INFINITY:
        line = line_down_to(row, scratch, line, kept, floor, BLOCK)
    if given == NOTHING:
        statistics = measure(line, kept, code, BLOCK)
    return line, statistics


@jit
def _first_floor(
    row: Row,
    scratch: Scratch,
    kept: Kept,
    scanned: Statistics,
    block: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Of the list in which a search begins; or inf, if it cannot end there."""
    branch, wanted = tl.load(block + BRANCH) >> BRANCH_SHIFT, _least_count(row, block)
    mass, floor = scalar(INFINITY), scalar(INFINITY)
    if (branch == TOP_P) & (wanted == 1):
        mass = top_p_mass(scanned, block)
    if (branch == TOP_P) | (branch == TYPICAL) | (branch == TFS):
        share = tl.cdiv(row.vocab_size, GROUP * _GROUPS_PER_HEAD)
        wanted = tl.maximum(wanted, tl.minimum(share, HEAD_GROUPS))
    if wanted <= HEAD_GROUPS:
        floor = head_floor(row, scratch.survivors.peaks, kept, wanted, mass, 4 * BLOCK)
    return floor


@jit
def _least_count(row: Row, block: tl.tensor) -> tl.tensor:
    count = tl.maximum(tl.load(row.record + MIN_KEEP), 1)
    if tl.load(block + BRANCH) >> BRANCH_SHIFT == TOP_K:
        count = tl.maximum(count, top_k_count(block))
    return count


@jit
def _cut(
    row: Row,
    scratch: Scratch,
    line: Line,
    kept: Kept,
    statistics: Statistics,
    block: tl.tensor,
    state: tl.tensor,
    given: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[Kept, Line, tl.tensor]:
    """Make the cut; or leave it, and name the pass that it waits for."""
    code, waits_for = tl.load(block + BRANCH), tl.full([], NOTHING, tl.int32)
    if given == MARK:  # noqa: SIM108
        goal = load_goal(scratch)
    else:
        goal = _goal(row, kept, statistics, block, state)
    floor = goal.floor
    # A pass can be waited for only if its launch is still to come.
    if (code & SORTS != 0) & (given != MARK):
        may_wait = (code & MAY_MERGE != 0) & (row.argument < MERGE)
        floor = tail_free_floor(row, scratch, line, kept, block, given == MERGE, may_wait, BLOCK)
        goal = Goal(goal.centre, goal.mass, goal.number, floor)
        waits_for = tl.where(floor == INFINITY, MERGE, waits_for)
    if (code & SEARCHES != 0) & (waits_for == NOTHING):
        may_wait = (code & MAY_MARK != 0) & (row.argument < MARK)
        found, line = search(
            row, scratch, line, kept, goal, statistics.total, given == MARK, may_wait, BLOCK
        )
        floor = tl.minimum(floor, found)
        waits_for = tl.where(found == INFINITY, MARK, waits_for)
    if waits_for == NOTHING:
        if goal.centre < INFINITY:
            kept = keep_scores_from(line, kept, goal.centre, floor, BLOCK)
        else:
            kept = keep_from(kept, floor)
    return kept, line, waits_for


@jit
def _goal(row: Row, kept: Kept, statistics: Statistics, block: tl.tensor, state: tl.tensor) -> Goal:
    branch = tl.load(block + BRANCH) >> BRANCH_SHIFT
    centre, mass, floor = scalar(INFINITY), scalar(0), kept.best
    if branch == THRESHOLD:
        floor = value_at(kept, _threshold_gap(statistics, block))
    elif branch == MIROSTAT:
        floor = value_at(kept, mirostat_gap(statistics, state))
    elif branch == TOP_P:
        mass = top_p_mass(statistics, block)
    elif branch == TYPICAL:
        centre, mass = typical_centre(kept, statistics), typical_mass(statistics, block)
        floor = top_score(kept, centre)
    return Goal(centre, mass, _least_count(row, block).to(tl.float32), floor)


@jit
def _threshold_gap(statistics: Statistics, block: tl.tensor) -> tl.tensor:
    # The deviation of huge logits can overflow.
    deviation = tl.where(statistics.deviation < INFINITY, statistics.deviation, INFINITY)
    least = scalar(0)
    for number in tl.static_range(_THRESHOLDS):
        terms = block + PARAMETERS + _TERMS * number
        gap = load_float(terms) + load_float(terms + 1) * tl.log(statistics.total)
        gap += load_float(terms + 2) * statistics.entropy
        gap += tl.where(load_float(terms + 3) != 0, load_float(terms + 3) * deviation, 0)
        least = tl.minimum(least, gap)
    return least
