"""The two passes that run a stage of cuts and temperature, with one read and one write of a row.

`scan` has a program for each tile, which reads it and notes its statistics and peaks. The last of
a row's programs to finish gathers the best tokens and runs the steps on those. If the first cut
would keep more, it gathers more; past half a tile of them, it works on the row itself.

`write` masks the groups that were not gathered. For a step that cuts nothing, it reshapes its tile.
"""

from collections.abc import Sequence
from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.lines import Line, load_block
from samplerkit.backends.gpu.passes import Kernels, Pass, Split
from samplerkit.backends.gpu.records import BRANCH, INFINITY, MASKED_FROM, Row, jit
from samplerkit.backends.gpu.statistics import PART_WIDTH, Statistics, combine, measure_part
from samplerkit.backends.gpu.survivors import Survivors, floor_for, gather, put_back
from samplerkit.runtime.batched import launches
from samplerkit.runtime.batched.fused_steps import (
    LEADING_TEMPERATURE,
    XTC,
    advance_state,
    reshape,
    run_steps,
)
from samplerkit.steps import Step
from samplerkit.steps.builtin.temperature_gpu import fixed_temperature
from samplerkit.text.token_set import LARGEST_VOCABULARY

# A group is one line of the GPU's cache. A wider block would need so many registers that fewer
# tiles were read at a time.
_WIDEST_GROUP, _WIDEST_BLOCK = tl.constexpr(32), tl.constexpr(2048)
_MOST_TILES = tl.constexpr(LARGEST_VOCABULARY // launches.WIDEST_TILE)
# The first gathering takes one group in this many, and each further one so many times more.
_FIRST_SHARE, _GROWTH = tl.constexpr(128), tl.constexpr(8)
# What `scan` leaves for `write`: the floor of the groups that it gathered, and the state.
_FLOOR, _STATE, _PLAN_WIDTH = map(tl.constexpr, range(3))


class Scratch(NamedTuple):
    plan: tl.tensor
    parts: tl.tensor
    survivors: Survivors
    # As wide as the row, if the stage has a step that sorts.
    spare: tl.tensor


def kernels_for(steps: Sequence[Step]) -> Kernels:
    sorts = any(step.name == "tfs" for step in steps)

    def scratch_size(vocab_size: int, _: int) -> int:
        tile = launches.tile_size(vocab_size)
        padded = -(-vocab_size // tile) * tile
        groups = padded // min(tile // 8, _WIDEST_GROUP.value)
        return int(_PLAN_WIDTH.value + 3 * groups + tile + sorts * vocab_size)

    return Kernels((Pass(scan, Split.BY_TILE), Pass(write, Split.BY_TILE)), scratch_size)


@jit
def _scratch_of(row: Row, TILE: tl.constexpr, GROUP: tl.constexpr) -> Scratch:
    # A block has at least 8 groups, so the parts fit in as many words as the peaks.
    size, words = tl.num_programs(0) * (TILE // GROUP), row.scratch
    floats = words.to(tl.pointer_type(tl.float32))
    peaks = _PLAN_WIDTH + size
    groups, logits = peaks + size, peaks + 2 * size
    room = tl.full([], TILE // 2, tl.int32)
    survivors = Survivors(
        floats + peaks, words + groups, floats + logits, words + logits + room, room
    )
    return Scratch(floats, floats + _PLAN_WIDTH, survivors, floats + logits + TILE)


@jit
def _own_tile(row: Row, TILE: tl.constexpr) -> Line:
    first = tl.program_id(0) * TILE
    size = tl.minimum(row.vocab_size - first, TILE)
    return Line(row.logits + first, size, 0 * size, row.scratch, first)


@jit
def scan(row: Row, TILE: tl.constexpr) -> None:
    GROUP: tl.constexpr = _WIDEST_GROUP if TILE > 8 * _WIDEST_GROUP else TILE // 8
    BLOCK: tl.constexpr = _WIDEST_BLOCK if TILE > _WIDEST_BLOCK else TILE
    scratch, tile, tiles = (
        _scratch_of(row, TILE, GROUP),
        tl.program_id(0),
        tl.num_programs(0),
    )
    _, values = load_block(_own_tile(row, TILE), 0, TILE)
    scale = tl.full([], 1, tl.float32)
    if tl.load(row.block + BRANCH) == LEADING_TEMPERATURE:
        scale /= fixed_temperature(row.block)
    peaks = tl.max(tl.reshape(values, [TILE // GROUP, GROUP]), 1)
    tl.store(scratch.survivors.peaks + tile * (TILE // GROUP) + tl.arange(0, TILE // GROUP), peaks)
    measure_part(values, scale, scratch.parts + tile * PART_WIDTH)

    # The barriers extend the counter's release and acquire from one thread to the whole program.
    tl.debug_barrier()
    if tl.atomic_add(row.counter, 1, sem="acq_rel") == tiles - 1:
        tl.debug_barrier()
        tl.store(row.counter, 0)
        state = advance_state(row)
        floor = tl.full([], -INFINITY, tl.float32)
        if tl.load(row.block + BRANCH) <= LEADING_TEMPERATURE:
            whole = combine(scratch.parts, tiles, scale, _MOST_TILES)
            # A row with no live token, or a forced infinite one, has no distribution to work on.
            if tl.abs(whole.best) < INFINITY:
                floor = _solve(row, scratch, whole, state, GROUP, BLOCK)
        tl.store(scratch.plan + _FLOOR, floor)
        tl.store(scratch.plan + _STATE, state)


@jit
def _solve(
    row: Row,
    scratch: Scratch,
    whole: Statistics,
    state: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Run the stage. Returns the floor below which groups are still to be masked."""
    survivors = scratch.survivors
    wanted = tl.cdiv(row.vocab_size, GROUP * _FIRST_SHARE)
    floor = tl.full([], MASKED_FROM, tl.float32)
    groups, size = 0, 0
    suffices = tl.full([], False, tl.int1)
    while ~suffices:
        floor = floor_for(row, survivors.peaks, wanted, GROUP, 2 * BLOCK)
        groups, size = gather(row, survivors, floor, GROUP, BLOCK)
        fits = size <= survivors.room
        values, listed = tl.where(fits, survivors.logits, row.logits), tl.where(fits, size, 0)
        line = Line(
            values, tl.where(fits, size, row.vocab_size), listed, survivors.tokens, 0 * size
        )
        suffices = run_steps(row, line, whole, state, scratch.parts, scratch.spare, BLOCK)
        # By smaller steps as the room fills, so that the last gathering that fits is not skipped.
        wanted = tl.minimum(wanted * _GROWTH, wanted + survivors.room // 4)
    # XTC alone leaves the tokens that were not gathered as they are.
    cuts = (size <= survivors.room) & (tl.load(row.block + BRANCH) != XTC)
    if size <= survivors.room:
        put_back(row, survivors, tl.where(cuts, groups, 0), size, GROUP, BLOCK)
    return tl.where(cuts, floor, -INFINITY)


@jit
def write(row: Row, TILE: tl.constexpr) -> None:
    GROUP: tl.constexpr = _WIDEST_GROUP if TILE > 8 * _WIDEST_GROUP else TILE // 8
    BLOCK: tl.constexpr = _WIDEST_BLOCK if TILE > _WIDEST_BLOCK else TILE
    scratch, tile = _scratch_of(row, TILE, GROUP), _own_tile(row, TILE)
    if tl.load(row.block + BRANCH) <= LEADING_TEMPERATURE:
        group = tl.arange(0, TILE // GROUP)[:, None]
        peaks = tl.load(scratch.survivors.peaks + tile.first // GROUP + group)
        at = group * GROUP + tl.arange(0, GROUP)[None, :]
        masked = (peaks < tl.load(scratch.plan + _FLOOR)) & (at < tile.size)
        tl.store(tile.logits + at, -INFINITY, mask=masked)
    else:
        whole = combine(scratch.parts, tl.num_programs(0), 1.0, _MOST_TILES)
        if tl.abs(whole.best) < INFINITY:
            reshape(row, tile, whole, row.block, tl.load(scratch.plan + _STATE), BLOCK)
