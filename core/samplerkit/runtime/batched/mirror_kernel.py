"""The Triton kernel that brings the mirrored histories up to date and lays out a step's rows."""

import triton.language as tl

from samplerkit.backends.gpu.records import LAYOUT_WIDTH, LENGTH, SEQUENCE, SLOT, START, kernel


@kernel("records", "slots", "positions", "input_ids", "draft_numbers", "record_width")
def mirror_kernel(
    layout: tl.tensor,
    mirror: tl.tensor,
    mirrored: tl.tensor,
    tokens: tl.tensor,
    lengths: tl.tensor,
    records: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    input_ids: tl.tensor,
    draft_numbers: tl.tensor,
    record_width: tl.tensor,
    idle_slot: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    slot, position = tl.load(slots + row), tl.load(positions + row)
    drafts = tl.load(draft_numbers + row)
    committed, start = position + 1 - drafts, slot * width
    # A chunk of prefill that is not the last one samples nothing.
    runs = (tl.load(records + slot * record_width + SEQUENCE) >= 0) & (position < width)
    runs &= committed >= tl.load(lengths + slot)
    if runs:
        if drafts == 0:
            # From wherever the copy ends, since a rank that shares the sampling may miss steps.
            for first in range(tl.load(mirrored + slot), committed, BLOCK):
                at = first + tl.arange(0, BLOCK)
                new = tl.load(tokens + start + at, mask=at < committed)
                tl.store(mirror + start + at, new, mask=at < committed)
            tl.debug_barrier()
            tl.store(mirrored + slot, committed)
        else:
            tl.store(mirror + start + position, tl.load(input_ids + row))
    tl.store(layout + row * LAYOUT_WIDTH + SLOT, tl.where(runs, slot, idle_slot))
    tl.store(layout + row * LAYOUT_WIDTH + LENGTH, tl.where(runs, position + 1, 0))
    tl.store(layout + row * LAYOUT_WIDTH + START, start)
