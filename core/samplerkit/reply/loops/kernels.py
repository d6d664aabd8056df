"""The detector's inner loops.

The table of a reply's 8-grams uses linear probing. A slot holds 41 bits of a gram's hash, and below
them the serial number of the last stretch in which the gram ended; an empty slot is 0. So in a
reply of 128k tokens, one new token in 17 million is taken for an old one.
"""

import numpy as np
from numba import types
from numpy.typing import NDArray

from samplerkit.backends.cpu.jit import INDICES, INT, inline, kernel

Int64s = NDArray[np.int64]
PACKED_IDS = types.Bytes(types.uint8, 1, "C", readonly=True)

SERIAL_BITS = 22
SERIAL_MASK = (1 << SERIAL_BITS) - 1
ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inline
def _keys(ids: Int64s, gram: int) -> Int64s:
    hashes = np.ones(len(ids) - gram + 1, np.uint64)
    for offset in range(gram):
        for at in range(len(hashes)):
            mixed = (hashes[at] ^ np.uint64(ids[at + offset])) * ODD_MULTIPLIER
            # Twice, or a change in one id's top bit could be undone by the next id.
            mixed = (mixed ^ (mixed >> np.uint64(32))) * ODD_MULTIPLIER
            hashes[at] = mixed ^ (mixed >> np.uint64(29))
    keys = hashes.view(np.int64)
    for at in range(len(keys)):
        keys[at] = max(hashes[at] >> np.uint64(SERIAL_BITS + 1), np.uint64(1))
    return keys


@inline
def _home(table: Int64s, key: int) -> int:
    """Homes are in the keys' order, so that moving a table reads and writes memory in order."""
    return ((key >> 10) * len(table)) >> 31


@inline
def _slot(table: Int64s, key: int) -> int:
    """The slot that holds the key, or the empty one where it belongs."""
    at = _home(table, key)
    while table[at] and table[at] >> SERIAL_BITS != key:
        at = at + 1 if at + 1 < len(table) else 0
    return at


@inline
def _fetch_homes(table: Int64s, keys: Int64s) -> int:
    """With no branch between them, the cache misses overlap."""
    bits = 0
    for key in keys:
        home = _home(table, key)
        bits |= table[home] | table[min(home + 7, len(table) - 1)]
    return bits


@kernel((PACKED_IDS, INT, INDICES, INDICES, INT, INT, INT))
def extend_stretch(
    ids: bytes, gram: int, table: Int64s, old: Int64s, length: int, distinct: int, serial: int
) -> tuple[int, int, int]:
    """Enters each gram of `ids` in `table`. A gram that it lacks may still be in `old`."""
    keys = _keys(np.frombuffer(ids, np.int64), gram)
    # Slots are never negative; using the result keeps the compiler from dropping the reads.
    assert _fetch_homes(table, keys) >= 0
    assert not len(old) or _fetch_homes(old, keys) >= 0
    for key in keys:
        at = _slot(table, key)
        entry = table[at]
        if not entry and len(old):
            entry = old[_slot(old, key)]
        if entry:
            length += 1
            distinct += entry & SERIAL_MASK != serial
            table[at] = key << SERIAL_BITS | serial
        else:
            if length:
                length, distinct, serial = 0, 0, serial % SERIAL_MASK + 1
            table[at] = key << SERIAL_BITS
    return length, distinct, serial


@kernel((INDICES, INT, INT, INDICES))
def move_slots(old: Int64s, start: int, end: int, table: Int64s) -> None:
    for entry in old[start:end]:
        if entry:
            at = _slot(table, entry >> SERIAL_BITS)
            table[at] = table[at] or entry


@inline
def _advance(pattern: Int64s, borders: NDArray[np.int32], matched: int, token: int) -> int:
    while matched and pattern[matched] != token:
        matched = borders[matched - 1]
    return matched + 1 if pattern[matched] == token else 0


@kernel((PACKED_IDS,))
def borders_of(ids: bytes) -> NDArray[np.int32]:
    """For each prefix, the length of the longest shorter prefix that also ends it."""
    pattern = np.frombuffer(ids, np.int64)
    borders = np.zeros(len(pattern), np.int32)
    for at in range(1, len(pattern)):
        borders[at] = _advance(pattern, borders, int(borders[at - 1]), pattern[at])
    return borders


@kernel((PACKED_IDS, types.int32[::1], INT, PACKED_IDS))
def match(
    wanted: bytes, borders: NDArray[np.int32], matched: int, searched: bytes
) -> tuple[int, int]:
    """Reads until the whole pattern is matched. Gives the tokens read and the tokens matched."""
    pattern, block = np.frombuffer(wanted, np.int64), np.frombuffer(searched, np.int64)
    for at in range(len(block)):
        matched = _advance(pattern, borders, matched, block[at])
        if matched == len(pattern):
            return at + 1, matched
    return len(block), matched
