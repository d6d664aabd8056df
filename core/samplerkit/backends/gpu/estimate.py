"""Where a deep cut will end, judged by a sample of the row, as in Floyd and Rivest's selection.

The estimate only says which tokens to list. If it is wrong, the cut takes longer and is the same.
"""

from typing import NamedTuple

import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, gaps_of, only_kept, scalar
from samplerkit.backends.gpu.lines import Line, load_block
from samplerkit.backends.gpu.records import INFINITY, Row, jit
from samplerkit.backends.gpu.search import Goal, score_of, top_score
from samplerkit.backends.gpu.survivors import Band

# The band reaches so many standard errors to either side of the estimate.
_ERRORS = tl.constexpr(4.5)
# A depth below the top score is 2 to a power within this of 0, found by so many halvings.
_POWERS, _HALVINGS = tl.constexpr(16), tl.constexpr(16)
# Its fractional part, in 16 bits.
_GOLDEN_RATIO = tl.constexpr(40503)


class _Sample(NamedTuple):
    """Scores, and the mass or count that each stands for."""

    # The row's best tokens, all of them.
    head_scores: tl.tensor
    head_amounts: tl.tensor
    # One in every `stride` of the others.
    scores: tl.tensor
    amounts: tl.tensor


@jit
def expected_band(
    row: Row,
    head: Line,
    kept: Kept,
    goal: Goal,
    total: tl.tensor,
    room: tl.tensor,
    BLOCK: tl.constexpr,
) -> Band:
    """A band that should hold the goal's crossing. It has a ceiling only if it needs one to fit."""
    stride, lanes = tl.cdiv(row.vocab_size, 4 * BLOCK), tl.arange(0, 4 * BLOCK)
    # At uneven places, since a vocabulary can have a period of its own. They depend on the head
    # only so that the compiler does not work them out beforehand, for every row.
    fractions = ((lanes + head.size % BLOCK) * _GOLDEN_RATIO) & 0xFFFF
    tokens = lanes * stride + ((fractions * stride) >> 16)
    values = tl.load(row.logits + tokens, mask=tokens < row.vocab_size, other=-INFINITY)
    head_values = tl.full([BLOCK], -INFINITY, tl.float32)
    if head.is_list & (head.size <= BLOCK) & (head.floor < INFINITY):
        _, head_values = load_block(head, kept, 0, BLOCK)
        values = tl.where(values < head.floor, values, -INFINITY)
    values = only_kept(kept, values)

    floor, ceiling = scalar(INFINITY), scalar(INFINITY)
    for turn in range(2):
        by_mass = turn == 0
        if tl.where(by_mass, goal.mass > 0, (goal.number > 1) | (goal.mass <= 0)):
            sample = _Sample(
                score_of(head_values, goal.centre),
                _amounts(kept, head_values, by_mass),
                score_of(values, goal.centre),
                _amounts(kept, values, by_mass) * stride,
            )
            low, high = _bounds(sample, kept, goal, total, by_mass, stride)
            floor, ceiling = tl.minimum(floor, low), tl.minimum(ceiling, high)

    reaches = (score_of(values, goal.centre) >= floor) & (values > -INFINITY)
    count = tl.sum(reaches.to(tl.int32), 0) * stride
    count += tl.sum((head_values > -INFINITY).to(tl.int32), 0)
    return Band(goal.centre, floor, tl.where(count <= room - room // 8, INFINITY, ceiling))


@jit
def _amounts(kept: Kept, values: tl.tensor, by_mass: tl.tensor) -> tl.tensor:
    return tl.where(by_mass, tl.exp(gaps_of(kept, values)), (values > -INFINITY).to(tl.float32))


@jit
def _bounds(
    sample: _Sample, kept: Kept, goal: Goal, total: tl.tensor, by_mass: tl.tensor, stride: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Scores below and above the crossing.

    It goes by what the cut drops, since those tokens are light, and a sample judges them well.
    """
    top = top_score(kept, goal.centre)
    drops = tl.where(by_mass, total - goal.mass, _below(sample, scalar(INFINITY)) - goal.number)
    expected, _ = _bracket(sample, top, drops)
    # The mass that is dropped is estimated, but the count that stays. The sample may also have
    # missed the tokens at the crossing altogether, so two of those are added.
    is_uncertain = tl.where(by_mass, sample.scores < expected, sample.scores >= expected)
    amounts = tl.where(is_uncertain, sample.amounts, 0)
    distances = amounts - tl.sum(amounts, 0) / amounts.shape[0]
    value = tl.where(goal.centre < INFINITY, goal.centre + expected, expected)
    unseen = stride * tl.where(by_mass, tl.exp(gaps_of(kept, value)), 1)
    margin = _ERRORS * tl.sqrt(tl.sum(distances * distances, 0) + 2 * unseen * unseen)
    floor, _ = _bracket(sample, top, drops - margin)
    _, ceiling = _bracket(sample, top, drops + margin)
    return floor, ceiling


@jit
def _bracket(sample: _Sample, top: tl.tensor, drops: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Two close scores: at most `drops` lies below the first, and more below the second."""
    deep, shallow = scalar(_POWERS), scalar(-_POWERS)
    for _ in range(_HALVINGS):
        power = (deep + shallow) * 0.5
        is_deep_enough = _below(sample, top - tl.exp2(power)) <= drops
        deep = tl.where(is_deep_enough, power, deep)
        shallow = tl.where(is_deep_enough, shallow, power)
    floor = tl.where(deep < _POWERS, top - tl.exp2(deep), -INFINITY)
    return floor, tl.where(shallow > -_POWERS, top - tl.exp2(shallow), INFINITY)


@jit
def _below(sample: _Sample, score: tl.tensor) -> tl.tensor:
    head = tl.sum(tl.where(sample.head_scores < score, sample.head_amounts, 0), 0)
    return head + tl.sum(tl.where(sample.scores < score, sample.amounts, 0), 0)
