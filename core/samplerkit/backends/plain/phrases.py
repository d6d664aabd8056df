"""Reading a table of `text/phrases.py` in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from samplerkit.backends.plain.rows import Rows
from samplerkit.text import phrases as at

_LAST = torch.iinfo(torch.int64).max


def completing_tokens(rows: Rows) -> Tensor:
    """[rows, vocab]: whether each token would complete a phrase."""
    keys = _hashes_of_endings(rows).sort(1).values
    numbers, exists = _numbers(rows, at.ENTRY_COUNT)
    entries = rows.table(at.ENTRIES) + at.ENTRY_WIDTH * numbers
    holds = exists & _search(keys, _wide(rows, entries))[1]

    numbers, exists = _numbers(rows, at.BAN_COUNT)
    edges = keys.new_zeros((len(keys), numbers.shape[1] + 1))
    for word, sign in ((at.FIRST, 1), (at.END, -1)):
        edges.scatter_add_(1, rows.table(entries + word).long() * holds, sign * holds.long())
    in_a_run = edges.cumsum(1).narrow(1, 0, numbers.shape[1]) > 0
    tokens = rows.table(rows.table(at.BANS) + numbers).long()
    banned = exists & (in_a_run | (numbers < rows.table(at.ALWAYS)))
    banned &= (tokens >= 0) & (tokens < rows.logits.shape[1])
    return rows.per_token(tokens.where(banned, -1), banned.int(), "amax") > 0


def _hashes_of_endings(rows: Rows) -> Tensor:
    pieces = _recent_pieces(rows)
    lengths = _word(rows, pieces, at.LENGTH)
    # Too far back the power is 0, which only repeats the hash of a shorter ending.
    later_bytes = (lengths.cumsum(1) - lengths).minimum(rows.table(at.LONGEST) + 1)
    powers = _wide(rows, rows.table(at.POWERS) + 2 * later_bytes)
    terms = []
    for _ in range(_most(rows, at.DEPTH)):
        terms.append(_wide(rows, rows.table(at.PIECES) + at.PIECE_WIDTH * pieces) * powers)
        pieces = _word(rows, pieces, at.SHORTER)
    later = terms[0].cumsum(1) - terms[0]
    return torch.cat([later + term for term in terms], 1)


def _recent_pieces(rows: Rows) -> Tensor:
    """Newest first: the seam after each generated token, then its body."""
    generated = rows.among_last(rows.history, rows.positions - rows.setting("prompt_length"))
    # Folding may leave one byte of three.
    size = min(3 * _most(rows, at.LONGEST), rows.history.shape[1])
    recent = pad(rows.history.where(generated, -1), (at.LONGEST_CHARACTER, 0), value=-1)
    recent = recent.flip(1).narrow(1, 0, size + at.LONGEST_CHARACTER)
    packed = rows.table(at.PACKED)
    words = rows.table(rows.table(at.TOKEN_PIECES) + (recent >> packed)).long()
    bodies = (words >> 16 * (recent & packed) & 0xFFFF).where(packed > 0, words)
    bodies = bodies.where((recent >= 0) & (recent < rows.table(at.TOKEN_COUNT)), 0)

    endings = _word(rows, bodies, at.ENDING)
    is_middle = endings & 0xC0 == 0x80
    widths = 8 * ((endings > 0).long() + (endings > 0xFF) + (endings > 0xFFFF))
    seams = pad(_word(rows, bodies, at.OPENING), (1, 0)).narrow(1, 0, size)
    goes_on = pad(is_middle, (1, 0)).narrow(1, 0, size).logical_not()
    for back in range(at.LONGEST_CHARACTER):
        longer = seams << widths.narrow(1, back, size) | endings.narrow(1, back, size)
        seams, goes_on = longer.where(goes_on, seams), goes_on & is_middle.narrow(1, back, size)
    return torch.stack([_pieces_of(rows, seams), bodies.narrow(1, 0, size)], 2).flatten(1)


def _pieces_of(rows: Rows, seams: Tensor) -> Tensor:
    numbers, exists = _numbers(rows, at.SEAM_COUNT)
    known = rows.table(rows.table(at.SEAMS) + numbers).long() & 0xFFFFFFFF
    places, found = _search(known.where(exists, _LAST), seams)
    return rows.table(rows.table(at.SEAMS) + rows.table(at.SEAM_COUNT) + places).long() * found


def _search(ranked: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    places = torch.searchsorted(ranked, wanted.contiguous()).clamp(max=ranked.shape[1] - 1)
    return places, ranked.gather(1, places) == wanted


def _most(rows: Rows, word: int) -> int:
    return max(1, *(int(table[word]) for table in rows.records.tables_on_host()))


def _numbers(rows: Rows, count: int) -> tuple[Tensor, Tensor]:
    """As many as any row has, and whether each row has them."""
    numbers = torch.arange(_most(rows, count), device=rows.logits.device).unsqueeze(0)
    return numbers, numbers < rows.table(count)


def _word(rows: Rows, pieces: Tensor, word: int) -> Tensor:
    return rows.table(rows.table(at.PIECES) + at.PIECE_WIDTH * pieces + word).long()


def _wide(rows: Rows, index: Tensor) -> Tensor:
    return rows.table(index + 1).long() << 32 | rows.table(index).long() & 0xFFFFFFFF
