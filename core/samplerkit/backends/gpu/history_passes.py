"""What the Triton kernels of the steps that read a history share.

One program handles a row. It first notes what it finds in `marks`, a word per token, and then
takes each note back with an exchange: one lane wins each token, and the marks end up zero again.

Helpers' results are assigned before they are used, which older releases of Triton need in a loop.
"""

import triton.language as tl

from samplerkit.backends.gpu.records import (
    IGNORE_PROMPT,
    LAYOUT_WIDTH,
    LENGTH,
    PROMPT_LENGTH,
    START,
    jit,
    kernel,
)

history_kernel = kernel(
    "tokens", "layout", "records", "tables", "record_width", "block_start", "rows", "stage"
)


@jit
def window(
    tokens: tl.tensor, layout: tl.tensor, record: tl.tensor, row: tl.tensor, reach: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The part of the row's history that a step reads: its start, length and first position."""
    length = tl.load(layout + row * LAYOUT_WIDTH + LENGTH).to(tl.int32)
    first = tl.minimum(tl.load(record + PROMPT_LENGTH) * tl.load(record + IGNORE_PROMPT), length)
    first = tl.where(reach > 0, tl.maximum(first, length - reach), first)
    return tokens + tl.load(layout + row * LAYOUT_WIDTH + START) + first, length - first, first


@jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32), 0) > 0


@jit
def mark_repeats(
    history: tl.tensor,
    size: tl.tensor,
    shortest: tl.tensor,
    longest: tl.tensor,
    marks: tl.tensor,
    vocab_size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Mark each token with 1 + the longest copy of the history's end that it followed."""
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        token = tl.load(history + at, mask=at < size, other=-1)
        wanted = (token >= 0) & (token < vocab_size)
        matching = wanted
        length = tl.zeros([BLOCK], tl.int32)
        depth = 0
        going = longest > 0
        while going:
            matching &= at > depth
            earlier = tl.load(history + at - 1 - depth, mask=matching, other=-1)
            matching &= earlier == tl.load(history + size - 1 - depth)
            length += matching.to(tl.int32)
            depth += 1
            going = (depth < longest) & any_of(matching)
        tl.atomic_max(marks + token, length + 1, mask=wanted & (length >= shortest), sem="relaxed")
    tl.debug_barrier()
