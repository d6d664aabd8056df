"""Each program hashes the reply's endings, a piece to a lane, and takes a share of the entries."""

import triton.language as tl

from samplerkit.backends.gpu.bans import ban, banning
from samplerkit.backends.gpu.history import History, any_of, history_of, read
from samplerkit.backends.gpu.passes import Split
from samplerkit.backends.gpu.records import TABLE, Row, jit, table_at
from samplerkit.text import phrases as at
from samplerkit.text.folded import LONGEST_CHARACTER

_LONGEST, _POWERS, _ALWAYS, _BANS = map(tl.constexpr, (at.LONGEST, at.POWERS, at.ALWAYS, at.BANS))
_TOKEN_PIECES, _TOKEN_COUNT = map(tl.constexpr, (at.TOKEN_PIECES, at.TOKEN_COUNT))
_PACKED, _SEAMS, _SEAM_COUNT = map(tl.constexpr, (at.PACKED, at.SEAMS, at.SEAM_COUNT))
_PIECES, _PIECE_WIDTH, _LENGTH = map(tl.constexpr, (at.PIECES, at.PIECE_WIDTH, at.LENGTH))
_SHORTER, _OPENING, _ENDING = map(tl.constexpr, (at.SHORTER, at.OPENING, at.ENDING))
_BUCKETS, _SHIFT, _ENTRIES = map(tl.constexpr, (at.BUCKETS, at.SHIFT, at.ENTRIES))
_ENTRY_WIDTH, _FIRST, _END = map(tl.constexpr, (at.ENTRY_WIDTH, at.FIRST, at.END))
_LONGEST_CHARACTER, _FIRST_BYTE = map(tl.constexpr, (LONGEST_CHARACTER, at.FIRST_BYTE))
# How many tokens of the reply are read at a time, and how many are banned.
_READ, _BANNED = tl.constexpr(16), tl.constexpr(1024)


@jit
def ban_completions(row: Row, BLOCK: tl.constexpr) -> None:
    table, reply = table_at(row, row.block + TABLE), history_of(row, 0, 1)
    stride = tl.num_programs(0) * _BANNED
    _ban_run(row, table, tl.program_id(0) * _BANNED, tl.load(table + _ALWAYS), stride)

    lanes, longest = tl.arange(0, 2 * _READ), tl.load(table + _LONGEST)
    positions = row.length - 1 - lanes // 2
    read_hash, read_bytes = tl.zeros((), tl.int64), tl.zeros((), tl.int32)
    while read_bytes <= longest:
        pieces = _seams_and_bodies(reply, table, positions, lanes % 2 == 0)
        lengths = _word(table, pieces, _LENGTH)
        later_bytes = read_bytes + tl.cumsum(lengths, 0) - lengths
        going = (later_bytes <= longest) & (lengths > 0)
        powers = _wide(table + tl.load(table + _POWERS) + 2 * later_bytes, going)
        terms = _wide(_piece(table, pieces), going) * powers
        later_hashes = read_hash + tl.cumsum(terms, 0) - terms
        while any_of(going):
            _ban_after(
                row, table, later_hashes + _wide(_piece(table, pieces), going) * powers, going
            )
            pieces = _word(table, pieces, _SHORTER)
            going &= pieces != 0
        read_hash += tl.sum(terms, 0)
        read_bytes += tl.sum(lengths, 0)
        positions -= _READ


@jit
def _ban_after(row: Row, table: tl.tensor, keys: tl.tensor, mask: tl.tensor) -> None:
    buckets = table + tl.load(table + _BUCKETS) + (keys >> tl.load(table + _SHIFT))
    first, end = tl.load(buckets, mask=mask, other=0), tl.load(buckets + 1, mask=mask, other=0)
    entries, programs = table + tl.load(table + _ENTRIES), tl.num_programs(0)
    numbers = first + (tl.program_id(0) + programs - first % programs) % programs
    while any_of(numbers < end):
        is_hit = _wide(entries + _ENTRY_WIDTH * numbers, numbers < end) == keys
        hits = tl.where(is_hit & (numbers < end), numbers, -1)
        hit = tl.max(hits, 0)
        while hit >= 0:
            entry = entries + _ENTRY_WIDTH * hit
            _ban_run(row, table, tl.load(entry + _FIRST), tl.load(entry + _END), _BANNED)
            hit = tl.max(tl.where(hits < hit, hits, -1), 0)
        numbers += programs


@jit
def _ban_run(
    row: Row, table: tl.tensor, first: tl.tensor, end: tl.tensor, stride: tl.tensor
) -> None:
    for start in range(first, end, stride):
        places = start + tl.arange(0, _BANNED)
        tokens = tl.load(table + tl.load(table + _BANS) + places, mask=places < end, other=-1)
        ban(row, tokens, (tokens >= 0) & (tokens < row.vocab_size))


@jit
def _seams_and_bodies(
    reply: History, table: tl.tensor, positions: tl.tensor, is_seam: tl.tensor
) -> tl.tensor:
    """The piece of each token's body, or of the seam after that token."""
    bodies, following = _bodies(reply, table, positions), _bodies(reply, table, positions + 1)
    seams = _word(table, following, _OPENING).to(tl.int64)
    # A token from the middle of a character is part of the next seam.
    going = is_seam & ~_is_middle(_word(table, following, _ENDING))
    earlier, back = bodies, 0
    while any_of(going):
        endings = _word(table, earlier, _ENDING)
        widths = (seams > 0).to(tl.int64) + (seams > 0xFF) + (seams > 0xFFFF) + (seams > 0xFFFFFF)
        seams = tl.where(going, endings.to(tl.int64) << 8 * widths | seams, seams)
        back += 1
        going &= _is_middle(endings) & (back < _LONGEST_CHARACTER)
        earlier = _bodies(reply, table, tl.where(going, positions - back, -1))

    known, count = table + tl.load(table + _SEAMS), tl.load(table + _SEAM_COUNT)
    # The first is the empty one, which most are.
    low, high = tl.zeros_like(bodies), tl.where(is_seam & (seams != 0), count - 1, 0)
    while any_of(low < high):
        middle = (low + high) // 2
        is_below = (low < high) & (_unsigned(tl.load(known + middle)) < seams)
        low, high = tl.where(is_below, middle + 1, low), tl.where(is_below, high, middle)
    return tl.where(is_seam, tl.load(known + count + low), bodies)


@jit
def _is_middle(endings: tl.tensor) -> tl.tensor:
    return (endings != 0) & (endings & _FIRST_BYTE == 0)


@jit
def _bodies(reply: History, table: tl.tensor, positions: tl.tensor) -> tl.tensor:
    tokens, packed = read(reply, positions, True), tl.load(table + _PACKED)
    count = tl.load(table + _TOKEN_COUNT)
    tokens = tl.where((tokens >= 0) & (tokens < count), tokens, count)
    words = tl.load(table + tl.load(table + _TOKEN_PIECES) + (tokens >> packed))
    return tl.where(packed > 0, (words >> 16 * (tokens & 1)) & 0xFFFF, words)


@jit
def _piece(table: tl.tensor, numbers: tl.tensor) -> tl.tensor:
    return table + tl.load(table + _PIECES) + _PIECE_WIDTH * numbers


@jit
def _word(table: tl.tensor, numbers: tl.tensor, word: tl.constexpr) -> tl.tensor:
    return tl.load(_piece(table, numbers) + word)


@jit
def _unsigned(words: tl.tensor) -> tl.tensor:
    return words.to(tl.uint32, bitcast=True).to(tl.int64)


@jit
def _wide(words: tl.tensor, mask: tl.tensor) -> tl.tensor:
    high = tl.load(words + 1, mask=mask, other=0).to(tl.int64)
    return high << 32 | _unsigned(tl.load(words, mask=mask, other=0))


KERNELS = banning(ban_completions, Split.BY_TILE)
