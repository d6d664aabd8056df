"""A row's scratch in the fused kernels: what one launch of a stage leaves for the next."""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept
from samplerkit.backends.gpu.ranking import Ranking
from samplerkit.backends.gpu.records import Row, jit
from samplerkit.backends.gpu.search import Goal
from samplerkit.backends.gpu.statistics import PART_WIDTH
from samplerkit.backends.gpu.survivors import GROUP, TALLY_WIDTH, Band, Survivors
from samplerkit.runtime.batched import launches

# The passes whose result the solver can wait for, in the order of their launches.
SCAN, MARK, MERGE, NOTHING = map(tl.constexpr, range(4))

# Only the solver writes the plan. As ints: what it waits for, the turn at which it goes on, and
# the block of the step that reshapes each logit, or -1.
WAITS_FOR, TURN, RESHAPING_BLOCK = map(tl.constexpr, range(3))
# As floats: a stateful step's state, the kept weights' sum, and then these tuples.
STATE, KEPT_TOTAL, _KEPT = map(tl.constexpr, range(3, 6))
_GOAL = tl.constexpr(_KEPT.value + len(Kept._fields))
_BAND = tl.constexpr(_GOAL.value + len(Goal._fields))
_PLAN_WIDTH = tl.constexpr(_BAND.value + len(Band._fields))

# The list has room for one tile in so many, but at least for a few tiles.
_TILES_PER_ROOM, _LEAST_ROOM = tl.constexpr(8), tl.constexpr(4)
_WORDS_PER_TILE = tl.constexpr(PART_WIDTH.value + TALLY_WIDTH.value + 1)


class Scratch(NamedTuple):
    # The plan, under both of its types.
    ints: tl.tensor
    floats: tl.tensor
    tiles: tl.tensor
    # [tiles, PART_WIDTH]
    parts: tl.tensor
    survivors: Survivors
    # Its `ranked` is there only if the stage sorts, and its `runs` only if it may merge.
    ranking: Ranking


def scratch_size(vocab_size: int, sorts: bool, merges: bool) -> int:
    tile = launches.tile_size(vocab_size)
    tiles = -(-vocab_size // tile)
    groups = tiles * tile // GROUP.value
    room = tile * max(tiles // _TILES_PER_ROOM.value, _LEAST_ROOM.value)
    size: int = _PLAN_WIDTH.value + _WORDS_PER_TILE.value * tiles + 3 * groups + 2 * room
    return size + (vocab_size if sorts else 0) + (tiles * tile if merges else 0)


@jit
def scratch_of(row: Row, TILE: tl.constexpr) -> Scratch:
    ints, floats = row.scratch, row.scratch.to(tl.pointer_type(tl.float32))
    tiles = tl.cdiv(row.vocab_size, TILE)
    all_groups = tiles * (TILE // GROUP)
    room = TILE * tl.maximum(tiles // _TILES_PER_ROOM, _LEAST_ROOM)
    tallies = _PLAN_WIDTH + PART_WIDTH * tiles
    run_sizes = tallies + TALLY_WIDTH * tiles
    peaks = run_sizes + tiles
    groups, marks, values = peaks + all_groups, peaks + 2 * all_groups, peaks + 3 * all_groups
    tokens, ranked = values + room, values + 2 * room
    survivors = Survivors(
        floats + peaks,
        ints + groups,
        ints + marks,
        floats + tallies,
        floats + values,
        ints + tokens,
        room,
    )
    ranking = Ranking(floats + ranked, floats + ranked + row.vocab_size, ints + run_sizes)
    return Scratch(ints, floats, tiles, floats + _PLAN_WIDTH, survivors, ranking)


@jit
def store_kept(scratch: Scratch, kept: Kept) -> None:
    _store(scratch.floats + _KEPT, kept)


@jit
def load_kept(scratch: Scratch) -> Kept:
    at = scratch.floats + _KEPT
    return Kept(tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3), tl.load(at + 4))


@jit
def store_search(scratch: Scratch, goal: Goal, band: Band) -> None:
    _store(scratch.floats + _GOAL, goal)
    _store(scratch.floats + _BAND, band)


@jit
def load_goal(scratch: Scratch) -> Goal:
    at = scratch.floats + _GOAL
    return Goal(tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3))


@jit
def load_band(scratch: Scratch) -> Band:
    at = scratch.floats + _BAND
    return Band(tl.load(at), tl.load(at + 1), tl.load(at + 2))


@jit
def _store(words: tl.tensor, fields: "Kept | Goal | Band") -> None:
    for number in tl.static_range(len(fields)):
        tl.store(words + number, fields[number])
