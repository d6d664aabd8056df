"""Banned strings on the host, by the table of `text/phrases.py`."""

import math

import numpy as np

from samplerkit.arrays import Floats, Ids
from samplerkit.backends.chain_data import ChainData
from samplerkit.backends.cpu.history_kernels import for_histories
from samplerkit.backends.cpu.jit import IDS32, INT, LOGITS, inline, kernel
from samplerkit.backends.cpu.row import Row
from samplerkit.backends.masking import MASKED_FROM
from samplerkit.backends.plain.hits import mask_hits
from samplerkit.text import phrases as at
from samplerkit.text.folded import LONGEST_CHARACTER


def apply(row: Row) -> None:
    chain = row.chain
    _mask(row.history, chain.prompt_length, chain.tables["banned_strings"], row.edit())


def find(history: Ids, chain: ChainData, vocab_size: int) -> tuple[Ids, Floats]:
    tokens = _completing(history, chain.prompt_length, chain.tables["banned_strings"], vocab_size)
    return tokens, np.full(len(tokens), math.inf, np.float32)


scatter = mask_hits


@inline
def _wide(table: Ids, index: int) -> int:
    return int(np.int64(table[index + 1]) << 32 | np.int64(table[index]) & 0xFFFFFFFF)


@inline
def _piece(table: Ids, number: int) -> int:
    """Where that piece's words are."""
    return int(table[at.PIECES] + at.PIECE_WIDTH * number)


@inline
def _piece_of_token(table: Ids, token: int, vocab_size: int) -> int:
    if not 0 <= token < min(vocab_size, table[at.TOKEN_COUNT]):
        token = table[at.TOKEN_COUNT]
    word = table[table[at.TOKEN_PIECES] + (token >> table[at.PACKED])]
    return _piece(table, word >> 16 * (token & 1) & 0xFFFF if table[at.PACKED] else word)


@inline
def _piece_of_seam(table: Ids, seam: int) -> int:
    count = table[at.SEAM_COUNT]
    low, high = table[at.SEAMS], table[at.SEAMS] + count - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if table[middle] & 0xFFFFFFFF < seam else (low, middle)
    return _piece(table, table[low + count])


@kernel(*for_histories(INT, IDS32, INT))
def _runs(history: Ids, start: int, table: Ids, vocab_size: int) -> list[tuple[np.int64, np.int64]]:
    """The runs of the table's bans that hold after this history, which is read from `start`."""
    runs = [(np.int64(0), np.int64(table[at.ALWAYS]))]
    unread, later_hash, later_bytes, opening, is_seam = len(history), 0, 0, 0, True
    body = _piece(table, 0)
    while later_bytes <= table[at.LONGEST]:
        piece, seam = body, opening
        if is_seam:
            for _ in range(LONGEST_CHARACTER):
                unread -= 1
                body = _piece_of_token(
                    table, history[unread] if unread >= start else -1, vocab_size
                )
                ending, opening = table[body + at.ENDING], table[body + at.OPENING]
                seam_bytes = (seam > 0) + (seam > 0xFF) + (seam > 0xFFFF) + (seam > 0xFFFFFF)
                seam |= int(np.int64(ending) << 8 * seam_bytes)
                if ending == 0 or ending & at.FIRST_BYTE:
                    break
            piece = _piece_of_seam(table, seam) if seam else -1
        is_seam = not is_seam
        if piece < 0:
            continue
        power = _wide(table, table[at.POWERS] + 2 * later_bytes)
        shorter = piece
        while shorter != _piece(table, 0):
            key = later_hash + _wide(table, shorter) * power
            bucket = table[at.BUCKETS] + (key >> table[at.SHIFT])
            for number in range(table[bucket], table[bucket + 1]):
                entry = table[at.ENTRIES] + at.ENTRY_WIDTH * number
                if _wide(table, entry) == key:
                    runs.append(
                        (np.int64(table[entry + at.FIRST]), np.int64(table[entry + at.END]))
                    )
            shorter = _piece(table, table[shorter + at.SHORTER])
        later_hash += _wide(table, piece) * power
        later_bytes += table[piece + at.LENGTH]
    return runs


@kernel(*for_histories(INT, IDS32, INT))
def _completing(history: Ids, start: int, table: Ids, vocab_size: int) -> Ids:
    runs, bans = _runs(history, start, table, vocab_size), table[table[at.BANS] :]
    tokens = np.empty(sum([end - first for first, end in runs]), np.int64)
    # Runs may overlap, and no token may be there twice.
    seen, count = np.zeros(table[at.TOKEN_COUNT] // 64 + 1, np.int64), 0
    for first, end in runs:
        for token in bans[first:end]:
            if 0 <= token < vocab_size and not seen[token >> 6] >> (token & 63) & 1:
                seen[token >> 6] |= 1 << (token & 63)
                tokens[count] = token
                count += 1
    return tokens[:count]


@inline
def _leaves_live(banned: Ids, logits: Floats) -> bool:
    return bool((logits > MASKED_FROM).sum() > (logits[banned] > MASKED_FROM).sum())


@kernel(*for_histories(INT, IDS32, LOGITS))
def _mask(history: Ids, start: int, table: Ids, logits: Floats) -> None:
    # Usually a token that is never banned is live, and nothing may have to be put back.
    is_safe = table[at.SPARED] < len(logits) and logits[table[at.SPARED]] > MASKED_FROM
    if not is_safe and not _leaves_live(_completing(history, start, table, len(logits)), logits):
        return
    bans = table[table[at.BANS] :].view(np.uint32)
    for first, end in _runs(history, start, table, len(logits)):
        for token in bans[first:end]:
            if token < len(logits):
                logits[token] = -np.inf
