"""The passes that run a stage of cuts and temperature, with one read and one write of a row.

    scan            reads each tile, and notes its peaks and the statistics for the first step
    solve           one program runs the steps, on a list of the best tokens
    mark            for a cut that ends below that list, marks the tokens near its end
    sort, merge     for `tfs` that the list cannot settle, rank the whole row
    mask, reshape   one of them writes each tile as the solver has planned

The solver is launched again after `mark` and after `merge`. A row that does not wait for a pass
leaves it at once. No program reads what another of the same launch writes.
"""

from functools import lru_cache

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, gaps_of, logits_of, only_kept
from samplerkit.backends.gpu.lines import line_over
from samplerkit.backends.gpu.memory import remember_log_p
from samplerkit.backends.gpu.passes import Kernels, Pass, Split
from samplerkit.backends.gpu.ranking import merge_run, sort_line
from samplerkit.backends.gpu.records import BRANCH, INFINITY, MASKED_FROM, Row, jit
from samplerkit.backends.gpu.statistics import PART_WIDTH, measure_tile
from samplerkit.backends.gpu.survivors import GROUP, mark_tile, own_groups
from samplerkit.runtime.batched import fused_stages
from samplerkit.runtime.batched.fused_scratch import (
    KEPT_TOTAL,
    MARK,
    MERGE,
    RESHAPING_BLOCK,
    SCAN,
    STATE,
    WAITS_FOR,
    Scratch,
    load_band,
    load_kept,
    scratch_of,
    scratch_size,
)
from samplerkit.runtime.batched.fused_stages import ADAPTIVE_P, BRANCH_SHIFT, SMOOTHING
from samplerkit.runtime.batched.fused_steps import run_stage, scale_of_scan
from samplerkit.steps.builtin.adaptive_p_gpu import adaptive_logits
from samplerkit.steps.builtin.smoothing_gpu import smoothed

# How many values a program takes at a time. More would not fit its registers.
_BLOCK = tl.constexpr(1024)


@lru_cache(maxsize=256)
def kernels_for(codes: frozenset[int]) -> Kernels:
    """For a stage whose steps have these codes."""

    def any_has(flag: tl.constexpr) -> bool:
        return any(code & flag.value for code in codes)

    sorts, merges = any_has(fused_stages.SORTS), any_has(fused_stages.MAY_MERGE)
    last_codes = [code for code in codes if code & fused_stages.ENDS_STAGE.value]
    passes = [Pass(scan, Split.BY_TILE, warps=4), _solve_after(SCAN)]
    if any_has(fused_stages.MAY_MARK):
        passes += [Pass(mark, Split.BY_TILE), _solve_after(MARK)]
    if merges:
        passes += [Pass(sort, Split.BY_TILE), Pass(merge, Split.BY_TILE), _solve_after(MERGE)]
    if not all(map(fused_stages.reshapes, last_codes)):
        passes.append(Pass(mask, Split.BY_TILE, warps=4, registers=48))
    if any(map(fused_stages.reshapes, last_codes)):
        passes.append(Pass(reshape, Split.BY_TILE))
    return Kernels(tuple(passes), lambda vocab_size, _: scratch_size(vocab_size, sorts, merges))


def _solve_after(finished: tl.constexpr) -> Pass:
    # Two such programs fit an SM, so a large GPU solves 256 rows at once.
    return Pass(solve, Split.NONE, finished.value, warps=4, registers=255)


@jit
def scan(row: Row, TILE: tl.constexpr) -> None:
    scratch = scratch_of(row, TILE)
    tokens = tl.program_id(0) * TILE + tl.arange(0, TILE)
    values = tl.load(row.logits + tokens, mask=tokens < row.vocab_size, other=-INFINITY)
    values = tl.where(values > MASKED_FROM, values, -INFINITY)
    peaks = tl.max(tl.reshape(values, [TILE // GROUP, GROUP]), 1)
    groups, _ = own_groups(TILE)
    tl.store(scratch.survivors.peaks + groups, peaks)
    part, needs = scratch.parts + tl.program_id(0) * PART_WIDTH, tl.load(row.block + BRANCH)
    measure_tile(values, tl.max(peaks, 0), scale_of_scan(row), needs, part)


@jit
def solve(row: Row, TILE: tl.constexpr) -> None:
    BLOCK: tl.constexpr = _BLOCK if TILE > _BLOCK else TILE
    scratch = scratch_of(row, TILE)
    if tl.load(scratch.ints + WAITS_FOR, mask=row.argument != SCAN, other=SCAN) == row.argument:
        run_stage(row, scratch, BLOCK)


@jit
def mark(row: Row, TILE: tl.constexpr) -> None:
    scratch = scratch_of(row, TILE)
    if tl.load(scratch.ints + WAITS_FOR) == MARK:
        mark_tile(row, scratch.survivors, load_kept(scratch), load_band(scratch), TILE)


@jit
def sort(row: Row, TILE: tl.constexpr) -> None:
    BLOCK: tl.constexpr = _BLOCK if TILE > _BLOCK else TILE
    scratch, first = scratch_of(row, TILE), tl.program_id(0) * TILE
    if tl.load(scratch.ints + WAITS_FOR) == MERGE:
        size, survivors = tl.minimum(row.vocab_size - first, TILE), scratch.survivors
        tile = line_over(row.logits + first, size, survivors.logits, survivors.tokens)
        run_size = sort_line(tile, load_kept(scratch), scratch.ranking.runs + first, BLOCK)
        tl.store(scratch.ranking.run_sizes + tl.program_id(0), run_size)


@jit
def merge(row: Row, TILE: tl.constexpr) -> None:
    BLOCK: tl.constexpr = _BLOCK if TILE > _BLOCK else TILE
    scratch = scratch_of(row, TILE)
    if tl.load(scratch.ints + WAITS_FOR) == MERGE:
        merge_run(scratch.ranking, TILE, BLOCK)


@jit
def mask(row: Row, TILE: tl.constexpr) -> None:
    scratch = scratch_of(row, TILE)
    kept = load_kept(scratch)
    if tl.load(scratch.ints + RESHAPING_BLOCK) < 0:
        groups, tokens = own_groups(TILE)
        peaks = _peaks_if_cut(scratch, kept, groups)
        # XTC alone changes only the groups of the likeliest tokens.
        all_change = (kept.low > -INFINITY) | (kept.temperature != 1) | (kept.shift != 0)
        changes = (peaks >= tl.where(all_change, -INFINITY, kept.high)) & (tokens < row.vocab_size)
        values = tl.load(row.logits + tokens, mask=changes & (peaks >= kept.low), other=-INFINITY)
        tl.store(row.logits + tokens, logits_of(kept, only_kept(kept, values)), mask=changes)


@jit
def reshape(row: Row, TILE: tl.constexpr) -> None:
    scratch = scratch_of(row, TILE)
    kept, start = load_kept(scratch), tl.load(scratch.ints + RESHAPING_BLOCK)
    if start >= 0:
        block = row.record + start
        branch = tl.load(block + BRANCH) >> BRANCH_SHIFT
        groups, tokens = own_groups(TILE)
        reaches = (_peaks_if_cut(scratch, kept, groups) >= kept.low) & (tokens < row.vocab_size)
        values = only_kept(kept, tl.load(row.logits + tokens, mask=reaches, other=-INFINITY))
        logits = logits_of(kept, values)
        live = logits > MASKED_FROM
        if branch == SMOOTHING:
            logits = smoothed(logits, logits_of(kept, kept.best), block)
        else:
            log_p = gaps_of(kept, values) - tl.log(tl.load(scratch.floats + KEPT_TOTAL))
            remember_log_p(row, tokens, log_p, live)
            if branch == ADAPTIVE_P:
                logits = adaptive_logits(tl.exp(log_p), tl.load(scratch.floats + STATE), block)
        # A small tile is loaded by several warps, of which only one stores it.
        tl.debug_barrier()
        logits = tl.where(live, logits, -INFINITY)
        tl.store(row.logits + tokens, logits, mask=tokens < row.vocab_size)


@jit
def _peaks_if_cut(scratch: Scratch, kept: Kept, groups: tl.tensor) -> tl.tensor:
    """As [groups, 1]. Without a cut they decide nothing, and are not read."""
    peaks = tl.zeros_like(groups).to(tl.float32)
    if (kept.low > -INFINITY) | (kept.high < INFINITY):
        peaks = tl.load(scratch.survivors.peaks + groups)
    return peaks[:, None]
