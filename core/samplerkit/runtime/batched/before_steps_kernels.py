"""`runtime/before_steps.py` in Triton, for histories that only the device can read.

It is one launch for a batch, with one warp for each row. The rows of a request's drafts read
PARTS_READ while its first row writes it. Both the old word and the new are right, and a single
warp cannot see both.
"""

import triton.language as tl

from samplerkit.backends import layout
from samplerkit.backends.gpu.history import History, history_from, read
from samplerkit.backends.gpu.memory import follow
from samplerkit.backends.gpu.passes import Kernels, Pass, Split
from samplerkit.backends.gpu.records import (
    INFINITY,
    MASKED_FROM,
    PROMPT_LENGTH,
    Row,
    jit,
    table_at,
)
from samplerkit.reply import parts as at

_PARTS, _ENDS, _RETRY = map(tl.constexpr, (layout.PARTS, layout.ENDS, layout.RETRY))
_ENDS_LENGTH, _RETRY_LENGTH = map(tl.constexpr, (layout.ENDS_LENGTH, layout.RETRY_LENGTH))
_RECORD_COUNT = tl.constexpr(layout.RECORD_COUNT)
_MEMORY, _PARTS_READ = map(tl.constexpr, (layout.MEMORY, layout.PARTS_READ))
_TOKEN_COUNT, _CLASS_COUNT = map(tl.constexpr, (at.TOKEN_COUNT, at.CLASS_COUNT))
_CLASSES, _TURN_FLAGS, _TEXT = map(tl.constexpr, (at.CLASSES, at.TURN_FLAGS, at.TEXT))
_MOVES, _STATES, _STATE_WIDTH = map(tl.constexpr, (at.MOVES, at.STATES, at.STATE_WIDTH))
_PART, _AFTER_PROMPT, _END_TOKEN = map(tl.constexpr, (at.PART, at.AFTER_PROMPT, at.END_TOKEN))
_BLOCK = tl.constexpr(256)


@jit
def prepare(row: Row, TILE: tl.constexpr) -> None:
    history, part = history_from(row, tl.zeros((), tl.int32)), 0
    retry, retry_length = table_at(row, row.record + _RETRY), tl.load(row.record + _RETRY_LENGTH)
    if (retry_length > 1) & (tl.load(retry) == row.length):
        _ban(row, retry + 1, retry_length - 1)
    if tl.load(row.record + _PARTS) != 0:
        table = table_at(row, row.record + _PARTS)
        words = _words_of(table, _state_after(row, history, table))
        part = tl.where(tl.load(row.record + _RECORD_COUNT) > 1, tl.load(words + _PART), 0)
        ends = table_at(row, row.record + _ENDS)
        _give_to(row, ends, tl.load(row.record + _ENDS_LENGTH), tl.load(words + _END_TOKEN))
    tl.store(row.part, part)
    if tl.load(row.place + _MEMORY) != 0:
        follow(row, history)


@jit
def _words_of(table: tl.tensor, state: tl.tensor) -> tl.tensor:
    return table + tl.load(table + _STATES) + state * _STATE_WIDTH


@jit
def _state_after(row: Row, history: History, table: tl.tensor) -> tl.tensor:
    word = tl.load(row.place + _PARTS_READ)
    start, state = (word >> 32).to(tl.int32) - 1, word.to(tl.int32)
    if (start < 0) | (start > history.committed):
        start = tl.minimum(tl.load(row.record + PROMPT_LENGTH), history.committed)
        turn = _last_turn(history, table, start)
        state = _advance(history, table, tl.zeros((), tl.int32), turn, start)
        state = tl.load(_words_of(table, state) + _AFTER_PROMPT)
    state = _advance(history, table, state, start, history.committed)
    word = (history.committed + 1).to(tl.int64) << 32 | state.to(tl.int64)
    tl.store(row.place + _PARTS_READ, word, mask=row.drafts == 0)
    return _advance(history, table, state, history.committed, history.length)


@jit
def _classes(history: History, table: tl.tensor, places: tl.tensor, end: tl.tensor) -> tl.tensor:
    tokens = read(history, places, places < end)
    is_listed = (tokens >= 0) & (tokens < tl.load(table + _TOKEN_COUNT))
    return tl.load(table + tl.load(table + _CLASSES) + tokens, mask=is_listed, other=_TEXT)


@jit
def _last_turn(history: History, table: tl.tensor, end: tl.tensor) -> tl.tensor:
    turn = tl.zeros((), tl.int32)
    while (turn == 0) & (end > 0):
        places = end - _BLOCK + tl.arange(0, _BLOCK)
        flags = table + tl.load(table + _TURN_FLAGS) + _classes(history, table, places, end)
        turn = tl.max(tl.where(tl.load(flags) != 0, places, 0), 0)
        end -= _BLOCK
    return turn


@jit
def _advance(
    history: History, table: tl.tensor, state: tl.tensor, start: tl.tensor, end: tl.tensor
) -> tl.tensor:
    """Most tokens leave the state alone, so it jumps from one that moves it to the next."""
    moves, width = table + tl.load(table + _MOVES), tl.load(table + _CLASS_COUNT)
    while start < end:
        places, until = start + tl.arange(0, _BLOCK), tl.minimum(start + _BLOCK, end)
        classes = _classes(history, table, places, end)
        while start < until:
            changes = (tl.load(moves + state * width + classes) >> 1) - state
            changes = tl.where((places >= start) & (places < until), changes, 0)
            first = tl.min(tl.where(changes != 0, places, until - 1), 0)
            state += tl.sum(tl.where(places == first, changes, 0), 0)
            start = first + 1
    return state


@jit
def _listed(
    row: Row, tokens: tl.tensor, start: tl.tensor, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A block of the listed tokens and their logits. An id that is no token has -inf."""
    places = start + tl.arange(0, _BLOCK)
    ids = tl.load(tokens + places, mask=places < count, other=-1)
    inside = (ids >= 0) & (ids < row.vocab_size)
    return ids, tl.load(row.logits + ids, mask=inside, other=-INFINITY)


@jit
def _mask(row: Row, tokens: tl.tensor, count: tl.tensor) -> None:
    for start in range(0, count, _BLOCK):
        ids, logits = _listed(row, tokens, start, count)
        tl.debug_barrier()
        tl.store(row.logits + ids, -INFINITY, mask=logits != -INFINITY)
    tl.debug_barrier()


@jit
def _ban(row: Row, tokens: tl.tensor, count: tl.tensor) -> None:
    """`tokens` has no duplicates. A row in which no live token would stay is left alone."""
    live_banned, live_found, searched = 0, 0, 0
    for start in range(0, count, _BLOCK):
        _, logits = _listed(row, tokens, start, count)
        live_banned += tl.sum((logits > MASKED_FROM).to(tl.int32), 0)
    while (live_found <= live_banned) & (searched < row.vocab_size):
        ids = searched + tl.arange(0, _BLOCK)
        logits = tl.load(row.logits + ids, mask=ids < row.vocab_size, other=-INFINITY)
        live_found += tl.sum((logits > MASKED_FROM).to(tl.int32), 0)
        searched += _BLOCK
    if live_found > live_banned:
        _mask(row, tokens, count)


@jit
def _give_to(row: Row, ends: tl.tensor, count: tl.tensor, marker: tl.tensor) -> None:
    is_due = (count > 0) & (marker >= 0) & (marker < row.vocab_size)
    best, total = tl.load(row.logits + marker, mask=is_due, other=-INFINITY), 1.0
    if best > MASKED_FROM:
        for start in range(0, count, _BLOCK):
            _, logits = _listed(row, ends, start, count)
            new_best = tl.maximum(best, tl.max(logits, 0))
            total = total * tl.exp(best - new_best) + tl.sum(tl.exp(logits - new_best), 0)
            best = new_best
        _mask(row, ends, count)
        tl.store(row.logits + marker, tl.where(best < INFINITY, best + tl.log(total), best))


KERNELS = Kernels((Pass(prepare, Split.NONE, warps=1, registers=255),), lambda *_: 0)
