"""The one Triton kernel that is launched. It finds its row, and hands that to a pass's body."""

import triton
import triton.language as tl

from samplerkit.backends import layout
from samplerkit.backends.gpu.records import SEQUENCE, STAGE, Decorator, Row

_PLACE_WIDTH, _BEFORE_STEPS = map(tl.constexpr, (layout.PLACE_WIDTH, layout.BEFORE_STEPS))

# Triton would compile again whenever one of these is 1 or changes its alignment.
_VARYING = """
    scratch cache memory parts places tokens slots positions input_ids draft_numbers lengths records
    resident_tables spilled_tables records_per_slot record_width resident_size scratch_size
    first_row stage argument
"""
_kernel: Decorator = triton.jit(do_not_specialize=_VARYING.split())


@_kernel
def run_pass(
    logits: tl.tensor,
    scratch: tl.tensor,
    cache: tl.tensor,
    memory: tl.tensor,
    parts: tl.tensor,
    places: tl.tensor,
    tokens: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    input_ids: tl.tensor,
    draft_numbers: tl.tensor,
    lengths: tl.tensor,
    records: tl.tensor,
    resident_tables: tl.tensor,
    spilled_tables: tl.tensor,
    vocab_size: tl.tensor,
    records_per_slot: tl.tensor,
    record_width: tl.tensor,
    resident_size: tl.tensor,
    scratch_size: tl.tensor,
    first_row: tl.tensor,
    stage: tl.tensor,
    argument: tl.tensor,
    BODY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    number = first_row + tl.program_id(1).to(tl.int64)
    slot, drafts = tl.load(slots + number), tl.load(draft_numbers + number)
    length = tl.load(positions + number).to(tl.int32) + 1
    # A chunk of prefill that is not the last one samples nothing.
    samples = length - drafts >= tl.load(lengths + slot)
    part = tl.load(parts + number, mask=stage != _BEFORE_STEPS, other=0)
    record = records + (slot * records_per_slot + part) * record_width
    turn = 0
    start = tl.load(record + SEQUENCE)
    while (start >= 0) & (tl.load(record + tl.maximum(start, 0) + STAGE) != stage):
        turn += 1
        start = tl.load(record + SEQUENCE + turn)
    if ((start >= 0) | (stage == _BEFORE_STEPS)) & samples:
        row = Row(
            logits + number * vocab_size,
            vocab_size,
            record,
            stage,
            turn,
            record + start,
            length,
            drafts,
            input_ids + number,
            parts + number,
            places + slot * _PLACE_WIDTH,
            tokens,
            cache,
            memory,
            resident_tables,
            resident_size,
            spilled_tables,
            scratch + (number - first_row) * scratch_size,
            scratch_size,
            argument,
        )
        BODY(row, BLOCK)
