import triton.language as tl

from samplerkit.backends.gpu.history_passes import history_kernel, window
from samplerkit.backends.gpu.records import (
    INFINITY,
    PROMPT_LENGTH,
    STAGE,
    jit,
    load_float,
    parameter,
    record_of,
)
from samplerkit.steps.builtin.penalties import LARGEST_LOGIT, STEP

_REPETITION = parameter(STEP, "repetition_penalty")
_FREQUENCY = parameter(STEP, "frequency_penalty")
_PRESENCE = parameter(STEP, "presence_penalty")
_PENALTY_RANGE = parameter(STEP, "penalty_range")
_LARGEST_LOGIT = tl.constexpr(LARGEST_LOGIT)
# The bit of a mark that says a token is in the prompt. The lower ones count it in the output.
_SEEN = tl.constexpr(1 << 30)


@history_kernel
def kernel(
    logits: tl.tensor,
    marks: tl.tensor,
    tokens: tl.tensor,
    layout: tl.tensor,
    records: tl.tensor,
    tables: tl.tensor,
    record_width: tl.tensor,
    block_start: tl.tensor,
    rows: tl.tensor,
    vocab_size: tl.tensor,
    stage: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    marks += tl.program_id(0).to(tl.int64) * vocab_size
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        record = record_of(layout, records, record_width, row)
        block = record + block_start
        if tl.load(block + STAGE) == stage:
            reach = tl.load(block + _PENALTY_RANGE)
            history, size, first = window(tokens, layout, record, row, reach)
            generated_from = tl.load(record + PROMPT_LENGTH) - first
            for start in range(0, size, BLOCK):
                at = start + tl.arange(0, BLOCK)
                token = tl.load(history + at, mask=at < size, other=-1)
                inside = (token >= 0) & (token < vocab_size)
                generated = at >= generated_from
                tl.atomic_or(marks + token, _SEEN, mask=inside & ~generated, sem="relaxed")
                tl.atomic_add(marks + token, 1, mask=inside & generated, sem="relaxed")
            tl.debug_barrier()

            line = logits + tl.cast(row, tl.int64) * vocab_size
            repetition = load_float(block + _REPETITION)
            frequency, presence = load_float(block + _FREQUENCY), load_float(block + _PRESENCE)
            for start in range(0, size, BLOCK):
                at = start + tl.arange(0, BLOCK)
                token = tl.load(history + at, mask=at < size, other=-1)
                hit = (token >= 0) & (token < vocab_size)
                mark = tl.atomic_xchg(marks + token, 0, mask=hit, sem="relaxed")
                hit &= mark > 0
                count = tl.where(hit, mark & (_SEEN - 1), 0)
                amount = _within_bounds(count * frequency + tl.where(count > 0, presence, 0))
                old = tl.load(line + token, mask=hit, other=0)
                new = tl.where(old > 0, old / repetition, old * repetition) - amount
                new = _within_bounds(new)
                tl.store(line + token, new, mask=hit & (tl.abs(old) < INFINITY))
            tl.debug_barrier()


@jit
def _within_bounds(values: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values, -_LARGEST_LOGIT), _LARGEST_LOGIT)
