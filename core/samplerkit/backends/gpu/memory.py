"""A stateful step's memory in Triton. `backends/layout.py` has its format."""

import triton.language as tl

from samplerkit.backends import layout
from samplerkit.backends.gpu.history import History, read
from samplerkit.backends.gpu.records import INFINITY, Row, jit, load_float

_MEMORY, _STATES, _POSITIONS, _DRAWN_AT, _PENDING, _LOG_P = (
    tl.constexpr(getattr(layout, name))
    for name in ("MEMORY", "STATES", "POSITIONS", "DRAWN_AT", "PENDING", "LOG_P")
)
_DRAWN, _NEWEST, _BLANK = map(tl.constexpr, (layout.DRAWN, layout.NEWEST, layout.BLANK))
_RING, _IN_RING = tl.constexpr(layout.RING), tl.constexpr(layout.RING - 1)


@jit
def follow(row: Row, history: History) -> None:
    """After a rewind or written tokens, go back to the latest state that the history still has."""
    memory, previous = row.memory + tl.load(row.place + _MEMORY), row.length - 1
    newest, before = read(history, previous, True), read(history, previous - 1, True)
    now, drawn = row.length & _IN_RING, tl.load(memory + _DRAWN)
    is_next = tl.load(memory + _DRAWN_AT) == previous
    is_resumed = drawn != _BLANK
    # Usually the history has only grown by the token that was drawn.
    if is_resumed | ~is_next | (tl.load(memory + _NEWEST + (previous & _IN_RING)) != before):
        # The states count up to the first whose token the history no longer has.
        entries = tl.arange(0, _RING)
        positions = tl.load(memory + _POSITIONS + entries)
        differs = read(history, positions - 1, True) != tl.load(memory + _NEWEST + entries)
        end = tl.min(tl.where(differs & (positions > 0), positions, row.length + 1), 0)
        positions = tl.where(positions < tl.minimum(end, row.length + 1), positions, _BLANK)
        latest = tl.max(positions, 0)
        follows = is_next & (latest == previous)
        # With no draw to count, the latest state becomes this position's.
        state = tl.load(memory + _STATES + (latest & _IN_RING))
        takes_over = (entries == now) & (latest >= 0) & ~follows
        tl.debug_barrier()
        tl.store(memory + _POSITIONS + entries, tl.where(takes_over, row.length, positions))
        tl.store(memory + _STATES + now, state)
        tl.store(memory + _DRAWN_AT, _BLANK, mask=~follows)
        tl.store(memory + _PENDING, _BLANK, mask=drawn != newest)
        tl.store(memory + _DRAWN, _BLANK)
    tl.debug_barrier()
    tl.store(memory + _NEWEST + now, newest)


@jit
def recall(row: Row, initial: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The state, and the newest token's log-probability if it is still to be counted, or -inf."""
    memory, previous = row.memory + tl.load(row.place + _MEMORY), row.length - 1
    follows = tl.load(memory + _DRAWN_AT) == previous
    position = tl.where(follows, previous, row.length)
    state = load_float(memory + _STATES + (position & _IN_RING))
    known = tl.load(memory + _POSITIONS + (position & _IN_RING)) == position
    token = tl.load(row.fed)
    is_token = (token >= 0) & (token < row.vocab_size)
    entry = memory + _LOG_P + tl.where(is_token, token, 0)
    listed = is_token & (tl.load(entry + row.vocab_size) == previous)
    log_p = tl.where(listed, load_float(entry), load_float(memory + _PENDING))
    state = tl.where(known & (tl.abs(state) < INFINITY), state, initial)
    return state, tl.where(follows & (log_p > -INFINITY), log_p, -INFINITY)


@jit
def remember_state(row: Row, state: tl.tensor) -> None:
    memory = row.memory + tl.load(row.place + _MEMORY)
    # Every warp has to have recalled first.
    tl.debug_barrier()
    tl.store(memory + _STATES + (row.length & _IN_RING), state.to(tl.int32, bitcast=True))
    tl.store(memory + _POSITIONS + (row.length & _IN_RING), row.length)
    tl.store(memory + _DRAWN_AT, row.length)
    tl.store(memory + _PENDING, tl.full([], -INFINITY, tl.float32).to(tl.int32, bitcast=True))


@jit
def remember_log_p(row: Row, tokens: tl.tensor, log_p: tl.tensor, live: tl.tensor) -> None:
    """Of the live tokens only, since the memory may lie across PCIe."""
    entries = row.memory + tl.load(row.place + _MEMORY) + _LOG_P + tokens
    tl.store(entries, log_p.to(tl.int32, bitcast=True), mask=live)
    tl.store(entries + row.vocab_size, row.length, mask=live)
