import triton.language as tl

from samplerkit.backends.gpu.kept import Kept, gaps_of, scalar
from samplerkit.backends.gpu.records import INFINITY, jit, load_float, parameter
from samplerkit.steps.builtin.tfs import STEP

_SHARE = parameter(STEP, "tfs")


@jit
def tfs_floor(
    ranked: tl.tensor,
    size: tl.tensor,
    are_all: tl.tensor,
    kept: Kept,
    block: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """From the best values in order: the least that stays; or inf, if that depends on others."""
    bends = tl.zeros([BLOCK], tl.float32)
    for start in range(0, size - 2, BLOCK):
        bends += _bends(ranked, size, kept, start + tl.arange(0, BLOCK))
    total = tl.sum(bends, 0)
    floor = tl.where(are_all, -INFINITY, INFINITY)
    if total > 0:
        # A second difference is at most the two drops that it spans, and the drops add up to a
        # weight. So the values that are not here add no more than the last two weights.
        unseen = _weight(ranked + size - 2, kept) + _weight(ranked + size - 1, kept)
        share = load_float(block + _SHARE)
        least, most = share * total, share * (total + tl.where(are_all, 0, unseen))
        last, deepest, start, so_far = 0, 0, 0, scalar(0)
        while (start < size - 2) & (so_far <= most):
            at = start + tl.arange(0, BLOCK)
            # Within one program, a scan adds in a fixed order.
            sums = so_far + tl.cumsum(_bends(ranked, size, kept, at), 0)
            last += tl.sum(((at < size - 2) & (sums <= least)).to(tl.int32), 0)
            deepest += tl.sum(((at < size - 2) & (sums <= most)).to(tl.int32), 0)
            so_far = tl.max(sums, 0)
            start += BLOCK
        value = tl.load(ranked + last)
        is_certain = are_all | ((deepest < size - 2) & (tl.load(ranked + deepest) == value))
        floor = tl.where(is_certain, value, INFINITY)
    return floor


@jit
def _weight(place: tl.tensor, kept: Kept) -> tl.tensor:
    return tl.exp(gaps_of(kept, tl.load(place)))


@jit
def _bends(ranked: tl.tensor, size: tl.tensor, kept: Kept, at: tl.tensor) -> tl.tensor:
    """The absolute second differences of the weights, and 0 past their end."""
    first = tl.load(ranked + at, mask=at < size - 2, other=kept.best)
    second = tl.load(ranked + at + 1, mask=at < size - 2, other=kept.best)
    third = tl.load(ranked + at + 2, mask=at < size - 2, other=kept.best)
    return tl.abs(_slope(first, second, kept) - _slope(second, third, kept))


@jit
def _slope(value: tl.tensor, following: tl.tensor, kept: Kept) -> tl.tensor:
    """In a flat row, subtracting one weight from the next would leave mostly rounding."""
    x = (following - value) * (1 / kept.temperature)
    # exp(x) - 1, which Triton has only for some devices.
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    return tl.exp(gaps_of(kept, value)) * tl.where(x > -0.125, series, tl.exp(x) - 1)
