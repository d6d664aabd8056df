"""The fused Triton kernel: a program per row runs that row's cuts and temperature in its order."""

import triton.language as tl

from samplerkit import randomness
from samplerkit.device import table
from samplerkit.device.logits_passes import (
    INFINITY,
    bend,
    count_up_to,
    crossing,
    divide,
    find_best,
    keep_between,
    least_likely,
    statistics,
    sum_of_squares,
)
from samplerkit.device.records import (
    LAYOUT_WIDTH,
    LENGTH,
    column,
    jit,
    kernel,
    load_float,
    record_of,
)
from samplerkit.steps import STEP_NAMES, base, epsilon, temperature


def _step(name: str) -> tl.constexpr:
    return tl.constexpr(STEP_NAMES.index(name))


_TOP_N_SIGMA, _SIGMAS = _step("top_n_sigma"), column("top_n_sigma")
_TEMPERATURE, _FIXED_TEMPERATURE = _step("temperature"), column("temperature")
_LOW, _HIGH, _EXPONENT = (column(f"dynatemp_{part}") for part in ("low", "high", "exponent"))
_SMOOTHING = _step("smoothing")
_FACTOR, _CURVE = column("smoothing_factor"), column("smoothing_curve")
_TOP_K, _K = _step("top_k"), column("top_k")
_TOP_P, _TOP_MASS = _step("top_p"), column("top_p")
_TYPICAL, _TYPICAL_MASS = _step("typical"), column("typical_p")
_EPSILON, _EPSILON_CUTOFF = _step("epsilon"), column("epsilon_cutoff")
_ETA, _ETA_CUTOFF = _step("eta"), column("eta_cutoff")
_A = column("top_a")
_MIN_P, _MIN_SHARE = _step("min_p"), column("min_p")
_XTC, _PROBABILITY, _THRESHOLD = _step("xtc"), column("xtc_probability"), column("xtc_threshold")
_MIN_KEEP, _RULES = column("min_keep"), column("rules")
_KEY_LOW, _KEY_HIGH = column("key_low"), column("key_high")

_STAGES, _SEQUENCE = tl.constexpr(table.STAGES), tl.constexpr(table.SEQUENCE)
_STEP_COUNT = tl.constexpr(len(STEP_NAMES))
_SLACK = tl.constexpr(base.SLACK)
_CUTOFF_UNIT = tl.constexpr(epsilon.CUTOFF_UNIT)
_LARGEST_SCALED = tl.constexpr(temperature.LARGEST_SCALED)
_SMALLEST_TEMPERATURE = tl.constexpr(temperature.SMALLEST_TEMPERATURE)
_MULTIPLIER_0, _MULTIPLIER_1 = map(tl.constexpr, randomness.MULTIPLIERS)


@jit
def _mix(word: tl.tensor) -> tl.tensor:
    word = (word ^ (word >> 16)) * _MULTIPLIER_0
    word = (word ^ (word >> 13)) * _MULTIPLIER_1
    return word ^ (word >> 16)


@jit
def _uniform(record: tl.tensor, position: tl.tensor) -> tl.tensor:
    low, high = tl.load(record + _KEY_LOW).to(tl.uint32), tl.load(record + _KEY_HIGH).to(tl.uint32)
    return (_mix(_mix(position.to(tl.uint32) ^ low) ^ high) >> 8).to(tl.float32) * (1 / 16777216)


@jit
def _temperature(
    line: tl.tensor, size: tl.tensor, best: tl.tensor, record: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    divisor = load_float(record + _FIXED_TEMPERATURE)
    low, high = load_float(record + _LOW), load_float(record + _HIGH)
    if high > low:
        _, entropy, count, _ = statistics(line, size, best, BLOCK)
        share = tl.minimum(tl.maximum(entropy / tl.log(tl.maximum(count, 2)), 0), 1)
        exponent = load_float(record + _EXPONENT)
        share = tl.where(exponent > 0, tl.exp(exponent * tl.log(share)), 1)
        divisor = tl.where(count > 1, low + (high - low) * share, 1)
    if divisor < _SMALLEST_TEMPERATURE:
        best = keep_between(line, size, best, INFINITY, best, INFINITY, BLOCK)
    else:
        shift = tl.where(tl.abs(best) > divisor * _LARGEST_SCALED, best, 0)
        best = divide(line, size, shift, divisor, BLOCK)
    return best


@jit
def _xtc(
    line: tl.tensor,
    size: tl.tensor,
    best: tl.tensor,
    record: tl.tensor,
    rules: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    total, _, _, _ = statistics(line, size, best, BLOCK)
    floor = best + (tl.log(total) + tl.log(load_float(record + _THRESHOLD)) - _SLACK)
    ceiling, protected = least_likely(line, size, floor, rules + tl.load(record + _RULES), BLOCK)
    if (ceiling < best) & (protected <= ceiling):
        min_keep = tl.load(record + _MIN_KEEP)
        left = min_keep
        if min_keep > 1:
            left = count_up_to(line, size, ceiling, BLOCK)
        if left >= min_keep:
            best = keep_between(line, size, best, INFINITY, -INFINITY, ceiling, BLOCK)
    return best


@jit
def _cut(
    line: tl.tensor,
    size: tl.tensor,
    best: tl.tensor,
    record: tl.tensor,
    step: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Every cut is a floor on the score, lowered until min_keep tokens are left."""
    floor = best
    centre = tl.full([], INFINITY, tl.float32)
    least = tl.load(record + _MIN_KEEP)
    if step == _MIN_P:
        floor = best + (tl.log(load_float(record + _MIN_SHARE)) - _SLACK)
    elif step == _TOP_K:
        least = tl.maximum(least, tl.load(record + _K))
    else:
        total, entropy, count, mean_gap = statistics(line, size, best, BLOCK)
        log_total = tl.log(total)
        if step == _TOP_N_SIGMA:
            deviation = tl.sqrt(sum_of_squares(line, size, best, mean_gap, BLOCK) / count)
            floor = best - load_float(record + _SIGMAS) * deviation * (1 + _SLACK)
            floor = tl.where(deviation < INFINITY, floor, -INFINITY)
        elif (step == _TOP_P) | (step == _TYPICAL):
            share = load_float(record + tl.where(step == _TOP_P, _TOP_MASS, _TYPICAL_MASS))
            centre = tl.where(step == _TOP_P, centre, log_total - entropy)
            floor = crossing(line, size, best, centre, total * share * (1 - _SLACK), True, BLOCK)
        else:
            if step == _EPSILON:
                log_p = tl.log(load_float(record + _EPSILON_CUTOFF) * _CUTOFF_UNIT)
            elif step == _ETA:
                log_p = tl.log(load_float(record + _ETA_CUTOFF) * _CUTOFF_UNIT)
                log_p = tl.minimum(log_p, log_p / 2 - entropy)
            else:
                log_p = tl.log(load_float(record + _A)) - 2 * log_total
            floor = tl.minimum(best + (log_total + log_p - _SLACK), best)
    if least > 1:
        kth = crossing(line, size, best, centre, least.to(tl.float32), False, BLOCK)
        floor = tl.minimum(floor, kth)
    return keep_between(line, size, best, centre, floor, INFINITY, BLOCK)


@kernel("layout", "records", "rules", "stage")
def fused_kernel(
    logits: tl.tensor,
    layout: tl.tensor,
    records: tl.tensor,
    rules: tl.tensor,
    vocab_size: tl.tensor,
    stage: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    record = record_of(layout, records, row)
    line = logits + row * vocab_size
    best = tl.full([], 0, tl.float32)
    steps_run = 0
    for turn in range(_STEP_COUNT):
        step = tl.load(record + _SEQUENCE + turn)
        if tl.load(record + _STAGES + step, mask=step >= 0, other=-1) == stage:
            if steps_run == 0:
                best = find_best(line, vocab_size, BLOCK)
            steps_run += 1
            # A row with no live token, or a forced infinite one, has no distribution to work on.
            if tl.abs(best) < INFINITY:
                if step == _TEMPERATURE:
                    best = _temperature(line, vocab_size, best, record, BLOCK)
                elif step == _SMOOTHING:
                    factor, curve = load_float(record + _FACTOR), load_float(record + _CURVE)
                    bend(line, vocab_size, best, factor, curve, BLOCK)
                elif step == _XTC:
                    position = tl.load(layout + row * LAYOUT_WIDTH + LENGTH)
                    fires = _uniform(record, position) < load_float(record + _PROBABILITY)
                    if fires:
                        best = _xtc(line, vocab_size, best, record, rules, BLOCK)
                else:
                    best = _cut(line, vocab_size, best, record, step, BLOCK)
