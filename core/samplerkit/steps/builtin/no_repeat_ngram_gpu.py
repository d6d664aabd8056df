import triton.language as tl

from samplerkit.backends.gpu.history_passes import history_kernel, mark_repeats, window
from samplerkit.backends.gpu.records import INFINITY, STAGE, parameter, record_of
from samplerkit.steps.builtin.no_repeat_ngram import STEP

_NGRAM_SIZE = parameter(STEP, "no_repeat_ngram_size")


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
            history, size, _ = window(tokens, layout, record, row, 0)
            length = tl.load(block + _NGRAM_SIZE) - 1
            mark_repeats(history, size, length, tl.minimum(length, size), marks, vocab_size, BLOCK)

            # Usually the first block has a live token that stays, and the search ends there.
            line = logits + tl.cast(row, tl.int64) * vocab_size
            searched = 0
            spared = 0
            while (searched < vocab_size) & (spared == 0):
                other = searched + tl.arange(0, BLOCK)
                live = tl.load(line + other, mask=other < vocab_size, other=-INFINITY) > -INFINITY
                free = tl.load(marks + other, mask=live, other=1, volatile=True) == 0
                spared = tl.sum(free.to(tl.int32), 0)
                searched += BLOCK
            tl.debug_barrier()

            for start in range(0, size, BLOCK):
                at = start + tl.arange(0, BLOCK)
                token = tl.load(history + at, mask=at < size, other=-1)
                hit = (token >= 0) & (token < vocab_size)
                hit &= tl.atomic_xchg(marks + token, 0, mask=hit, sem="relaxed") > 0
                if spared > 0:
                    tl.store(line + token, -INFINITY, mask=hit)
            tl.debug_barrier()
