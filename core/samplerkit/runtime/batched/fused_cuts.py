"""How the solver finds a cut's end: among the row's best tokens, and else deep in the row.

Each function may find that it needs a launch with many programs first. It then gives inf for the
floor, and is called again after that launch.
"""

import triton.language as tl

from samplerkit.backends.gpu.estimate import expected_band
from samplerkit.backends.gpu.kept import Kept, scalar
from samplerkit.backends.gpu.lines import Line, as_list, as_row, reaches_down_to
from samplerkit.backends.gpu.ranking import merged_size, sort_line
from samplerkit.backends.gpu.records import INFINITY, Row, jit
from samplerkit.backends.gpu.search import Goal, crossing, score_of
from samplerkit.backends.gpu.survivors import Band, Listing, gather, list_marked
from samplerkit.runtime.batched.fused_scratch import Scratch, load_band, store_search
from samplerkit.steps.builtin.tfs_gpu import tfs_floor


@jit
def line_down_to(
    row: Row,
    scratch: Scratch,
    line: Line,
    kept: Kept,
    floor: tl.tensor,
    BLOCK: tl.constexpr,
) -> Line:
    """A line with every kept token from `floor` up: a list if they fit, and else the row."""
    if ~(line.is_list & reaches_down_to(line, floor)):
        band = Band(scalar(INFINITY), floor, scalar(INFINITY))
        listing = gather(row, scratch.survivors, kept, band, 2 * BLOCK)
        line = _line_of(row, scratch, line, listing, floor)
    return line


@jit
def _line_of(row: Row, scratch: Scratch, line: Line, listing: Listing, floor: tl.tensor) -> Line:
    result: Line = as_row(line, row)
    if listing.size <= scratch.survivors.room:
        result = as_list(line, listing.size, floor)
    return result


@jit
def search(
    row: Row,
    scratch: Scratch,
    line: Line,
    kept: Kept,
    goal: Goal,
    total: tl.tensor,
    is_marked: tl.tensor,
    may_wait: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, Line]:
    """The score at which the goal's mass and count are reached, and the line for later steps."""
    floor = scalar(INFINITY)
    if line.is_list:
        floor = crossing(line, kept, goal, BLOCK)
        # A token that the list lacks scores less than this.
        lacking = score_of(tl.minimum(line.floor, goal.centre), goal.centre)
        is_certain = reaches_down_to(line, kept.low) | (floor > lacking)
        is_certain |= (goal.centre == INFINITY) & (floor > -INFINITY)
        floor = tl.where(is_certain, floor, INFINITY)
    if floor == INFINITY:
        if is_marked:
            band = load_band(scratch)
        else:
            band = expected_band(row, line, kept, goal, total, scratch.survivors.room, BLOCK)
        if may_wait:
            store_search(scratch, goal, band)
        else:
            floor, line = _search_band(row, scratch, line, kept, goal, band, is_marked, BLOCK)
    return floor, line


@jit
def _search_band(
    row: Row,
    scratch: Scratch,
    line: Line,
    kept: Kept,
    goal: Goal,
    band: Band,
    is_marked: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, Line]:
    if is_marked:
        listing = list_marked(row, scratch.survivors, band, scratch.tiles, BLOCK)
    else:
        listing = gather(row, scratch.survivors, kept, band, 2 * BLOCK)
    # A band round a centre has all that its cut will leave.
    listed_from = tl.where(band.centre < INFINITY, -INFINITY, band.floor)
    line = _line_of(row, scratch, line, listing, listed_from)
    mass, count = goal.mass - listing.mass_above, goal.number - listing.count_above
    floor = scalar(INFINITY)
    if line.is_list & ((mass > 0) | (count > 0)):
        floor = crossing(line, kept, Goal(goal.centre, mass, count, goal.floor), BLOCK)
        floor = tl.where((floor > -INFINITY) | (band.floor == -INFINITY), floor, INFINITY)
    if (floor == INFINITY) | (band.ceiling < INFINITY):
        line = as_row(line, row)
    # The estimate was wrong, or more tokens are equal than the list has room for.
    if floor == INFINITY:
        floor = crossing(line, kept, goal, BLOCK)
    return floor, line


@jit
def tail_free_floor(
    row: Row,
    scratch: Scratch,
    line: Line,
    kept: Kept,
    block: tl.tensor,
    is_merged: tl.tensor,
    may_wait: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    ranked, floor = scratch.ranking.ranked, scalar(INFINITY)
    # Many programs sort a long list faster.
    if line.is_list & ((line.size <= 2 * BLOCK) | ~may_wait):
        size = sort_line(line, kept, ranked, BLOCK)
        floor = tfs_floor(ranked, size, reaches_down_to(line, kept.low), kept, block, BLOCK)
    if (floor == INFINITY) & ~may_wait:
        if is_merged:
            size = merged_size(scratch.ranking, scratch.tiles, BLOCK)
        else:
            size = sort_line(as_row(line, row), kept, ranked, BLOCK)
        floor = tfs_floor(ranked, size, tl.full([], True, tl.int1), kept, block, BLOCK)
    return floor
