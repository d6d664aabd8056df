"""numba kernels over a row of logits. Their loops are written so that they vectorise."""

import math

import numpy as np

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.cpu.jit import (
    FLOAT,
    FLOAT32,
    INDICES,
    INT,
    LOGITS,
    Real,
    inline,
    kernel,
    power_of_two,
    select,
    smaller,
)
from samplerkit.backends.masking import MASKED_FROM
from samplerkit.backends.rounding import SLACK

# A long row is read as a table of this width. One vectorised pass gives each column's best
# value, and a cut then looks only into the few columns that reach it. The width is no power of
# two, which would put a whole column into one cache set.
COLUMNS = 2016
# With more columns than this, masking the row is faster than collecting the survivors.
FEW_COLUMNS = 250
FEW_VALUES = 160
# Sums are float32 within a block, for speed, and float64 across blocks, for precision.
_BLOCK = 1024

f32 = np.float32
MASKED = f32(-np.inf)
LEAST_LIVE = np.nextafter(f32(MASKED_FROM), f32(0))
_ZERO = f32(0)
_NEGLIGIBLE_GAP = f32(-70)
_LOG2_E = f32(1 / math.log(2))
_C1, _C2, _C3, _C4, _C5, _C6 = (f32(math.log(2) ** n / math.factorial(n)) for n in range(1, 7))


@inline
def weight_of(gap: Real) -> np.float32:
    """exp(gap) for a gap up to 0, within 2e-7 near 0. libm's would not vectorise."""
    counts = gap > _NEGLIGIBLE_GAP
    power = select(counts, gap, _ZERO) * _LOG2_E
    whole = np.floor(power + f32(0.5))
    x = power - whole
    series = f32(1) + x * (_C1 + x * (_C2 + x * (_C3 + x * (_C4 + x * (_C5 + x * _C6)))))
    return select(counts, series * power_of_two(whole), _ZERO)


@inline
def _larger(value: Real, peak: Real) -> np.float32:
    """Passes over a value that is NaN."""
    return select(value > peak, value, peak)


@inline
def _fold(values: Floats, width: int) -> Floats:
    # Two buffers in turn, because LLVM would update a single one with slow masked stores.
    peaks, spare = np.full(width, MASKED), np.empty(width, np.float32)
    whole = len(values) // (4 * width) * (4 * width)
    for start in range(0, whole, 4 * width):
        a, b = values[start:], values[start + width :]
        c, d = values[start + 2 * width :], values[start + 3 * width :]
        for i in range(width):
            spare[i] = _larger(d[i], _larger(c[i], _larger(b[i], _larger(a[i], peaks[i]))))
        peaks, spare = spare, peaks
    for start in range(whole, len(values), width):
        line = values[start : start + width]
        for i in range(len(line)):
            spare[i] = _larger(line[i], peaks[i])
        for i in range(len(line), width):
            spare[np.uint64(i)] = peaks[np.uint64(i)]
        peaks, spare = spare, peaks
    return peaks


@kernel((LOGITS,))
def column_peaks(values: Floats) -> tuple[Floats, float]:
    """The best value of each column, and the row's best live one or else minus infinity."""
    peaks, best = _fold(values, min(len(values), COLUMNS)), MASKED
    for peak in _fold(peaks, 128) if len(peaks) > 128 else peaks:
        best = _larger(peak, best)
    return peaks, float(best if best >= LEAST_LIVE else MASKED)


@kernel((LOGITS, LOGITS, FLOAT32))
def survivors(values: Floats, peaks: Floats, floor: float) -> tuple[Ids, Floats]:
    """The places and values from `floor` up; or nothing, if there may be many."""
    columns = np.empty(len(peaks), np.uint32)
    count = 0
    for column in range(len(peaks)):
        if peaks[column] >= floor:
            columns[count] = column
            count += 1
    if count > FEW_COLUMNS:
        count = 0
    lines = -(-len(values) // COLUMNS)
    places = np.empty(count * lines, np.int64)
    found = 0
    for column in columns[:count]:
        for place in range(np.uint64(column), np.uint64(len(values)), np.uint64(COLUMNS)):
            # Without a branch, so that the loads, which miss the cache, overlap.
            places[np.uint64(found)] = place
            found += values[place] >= floor
    return places[:found], values[places[:found]]


@kernel((LOGITS, FLOAT32))
def places_from(values: Floats, floor: Real) -> Ids:
    """The places of the values from `floor` up, however many."""
    places = np.empty(len(values) + 1, np.int64)
    found = 0
    for start in range(0, len(values), 128):
        block = values[start : start + 128]
        reaching = _ZERO
        for i in range(len(block)):
            reaching += select(block[i] >= floor, 1, _ZERO)
        if reaching:
            for i in range(len(block)):
                places[np.uint64(found)] = start + i
                found += block[i] >= floor
    return places[:found]


@kernel((LOGITS, INT))
def kth_of_few(values: Floats, k: int) -> float:
    """The k-th largest, by comparing all pairs: for few values, faster than any branching."""
    kth = MASKED
    for value in values:
        reaching = _ZERO
        for i in range(len(values)):
            reaching += select(values[i] >= value, 1, _ZERO)
        kth = select((reaching >= k) & (value > kth), value, kth)
    return float(kth)


@kernel((LOGITS, INT))
def floor_for_best(peaks: Floats, count: int) -> float:
    """A floor that at least `count` values reach, and seldom many more."""
    return kth_of_few(_fold(peaks, 2 * count), count)


@inline
def masked_unless(kept: bool, value: Real) -> np.float32:
    return smaller(value, select(kept, np.inf, MASKED))


@kernel((LOGITS, FLOAT32, FLOAT32))
def mask_outside(values: Floats, floor: float, ceiling: float) -> None:
    for i in range(len(values)):
        values[i] = masked_unless((values[i] >= floor) & (values[i] <= ceiling), values[i])


@kernel((LOGITS, LOGITS, FLOAT32))
def mask_low_scores(values: Floats, scores: Floats, floor: float) -> None:
    for i in range(len(values)):
        values[i] = masked_unless(scores[i] >= floor, values[i])


@kernel((LOGITS, INDICES, LOGITS))
def expand(logits: Floats, ids: Ids, values: Floats) -> None:
    for i in range(len(logits)):
        logits[i] = MASKED
    for i in range(len(ids)):
        logits[ids[i]] = values[i]


@kernel((LOGITS, FLOAT32))
def softmax_moments(values: Floats, best: Real) -> tuple[float, float]:
    """The log of the sum of exp(value - best), and the entropy."""
    total = moment = 0.0
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        block_total = block_moment = _ZERO
        for i in range(len(block)):
            gap = block[i] - best
            weight = weight_of(gap)
            block_total += weight
            block_moment += weight * select(gap > _NEGLIGIBLE_GAP, gap, _ZERO)
        total += float(block_total)
        moment += float(block_moment)
    return math.log(total), math.log(total) - moment / total


@kernel((LOGITS, FLOAT))
def spread(values: Floats, best: float) -> tuple[int, float]:
    """The number of live values and their population standard deviation."""
    count = total = squares = 0.0
    for i in range(len(values)):
        live = values[i] >= LEAST_LIVE
        gap = np.float64(values[i]) - best if live else 0.0
        count += 1.0 if live else 0.0
        total += gap
        squares += gap * gap
    return int(count), math.sqrt(max(squares / count - (total / count) ** 2, 0.0))


@kernel((LOGITS, LOGITS, FLOAT32))
def _mass_from(scores: Floats, weights: Floats, floor: Real) -> tuple[float, int]:
    mass, count = 0.0, 0
    for start in range(0, len(scores), _BLOCK):
        block, block_weights = scores[start : start + _BLOCK], weights[start : start + _BLOCK]
        block_mass = block_count = _ZERO
        for i in range(len(block)):
            block_mass += select(block[i] >= floor, block_weights[i], _ZERO)
            block_count += select(block[i] >= floor, 1, _ZERO)
        mass += float(block_mass)
        count += int(block_count)
    return mass, count


@kernel((LOGITS, LOGITS, FLOAT32, FLOAT32, FLOAT))
def crossing(values: Floats, scores: Floats, best: Real, top_score: Real, share: float) -> float:
    """Going down the scores, the one at which the probability mass reaches `share`.

    Bisection narrows the band that holds it, and only that band is sorted.
    """
    weights = np.empty_like(values)
    for i in range(len(values)):
        weights[i] = weight_of(values[i] - best)
    # Whatever has any weight scores within this of the top.
    low, high = np.nextafter(f32(top_score + 2 * _NEGLIGIBLE_GAP), MASKED), f32(np.inf)
    total, through_low = _mass_from(scores, weights, low)
    target = total * share * (1 - SLACK)
    mass, above_high, depth = 0.0, 0, f32(4)
    for _ in range(24):
        if through_low - above_high <= 256:
            break
        # Most cuts are near the top, so deepen by doubling before halving the band.
        probe = max(f32(top_score - depth), f32(low / 2 + min(high, top_score) / 2))
        depth += depth
        probe_mass, count = _mass_from(scores, weights, probe)
        if probe_mass >= target:
            low, through_low = probe, count
        else:
            high, above_high, mass = probe, count, probe_mass

    band = np.empty(through_low - above_high, np.int64)
    found = 0
    for start in range(0, len(scores), 128):
        block = scores[start : start + 128]
        inside = _ZERO
        for i in range(len(block)):
            inside += select((block[i] >= low) & (block[i] < high), 1, _ZERO)
        if inside:
            for i in range(len(block)):
                if low <= block[i] < high and found < len(band):
                    band[found] = start + i
                    found += 1
    band = band[:found]
    score = low
    for i in np.argsort(scores[band], kind="mergesort")[::-1]:
        score = scores[band[i]]
        mass += weights[band[i]]
        if mass >= target:
            break
    return float(score)
