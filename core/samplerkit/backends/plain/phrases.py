"""Reading a table of `text/phrases.py` in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from samplerkit.backends.plain.rows import Rows
from samplerkit.text import phrases as at
from samplerkit.text.folded import LONGEST_CHARACTER

_LAST = torch.iinfo(torch.int64).max


def completing_tokens(rows: Rows) -> Tensor:
    """[rows, vocab]: whether each token would complete a phrase."""
    keys = _hashes_of_endings(rows).sort(1).values
    numbers, exists = _numbers(rows, at.ENTRY_COUNT)
    entries = rows.table(at.ENTRIES) + at.ENTRY_WIDTH * numbers
    holds = exists & _is_among(keys, _wide(rows, entries))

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
    # Folding may leave one byte of three. The start of the history is read as one more token.
    size = min(3 * _most(rows, at.LONGEST), rows.history.shape[1] + 1)
    recent = pad(rows.history.where(generated, -1), (LONGEST_CHARACTER + 1, 0), value=-1)
    recent = recent.flip(1).narrow(1, 0, size + LONGEST_CHARACTER)
    packed, count = rows.table(at.PACKED), rows.table(at.TOKEN_COUNT).long()
    recent = recent.where((recent >= 0) & (recent < count), count)
    words = rows.table(rows.table(at.TOKEN_PIECES) + (recent >> packed)).long()
    bodies = (words >> 16 * (recent & packed) & 0xFFFF).where(packed > 0, words)

    endings = _word(rows, bodies, at.ENDING)
    is_middle = (endings != 0) & (endings & at.FIRST_BYTE == 0)
    seams = pad(_word(rows, bodies, at.OPENING), (1, 0)).narrow(1, 0, size)
    goes_on = pad(is_middle, (1, 0)).narrow(1, 0, size).logical_not()
    for back in range(LONGEST_CHARACTER):
        widths = (seams > 0).long() + (seams > 0xFF) + (seams > 0xFFFF) + (seams > 0xFFFFFF)
        longer = endings.narrow(1, back, size) << 8 * widths | seams
        seams, goes_on = longer.where(goes_on, seams), goes_on & is_middle.narrow(1, back, size)
    return torch.stack([_pieces_of(rows, seams), bodies.narrow(1, 0, size)], 2).flatten(1)


def _pieces_of(rows: Rows, seams: Tensor) -> Tensor:
    numbers, exists = _numbers(rows, at.SEAM_COUNT)
    lasts = rows.table(rows.table(at.SEAMS) + numbers).long() & 0xFFFFFFFF
    places = torch.searchsorted(lasts.where(exists, _LAST), seams.clamp(max=0xFFFFFFFF))
    return rows.table(rows.table(at.SEAMS) + rows.table(at.SEAM_COUNT) + places).long()


def _is_among(ranked: Tensor, wanted: Tensor) -> Tensor:
    places = torch.searchsorted(ranked, wanted.contiguous()).clamp(max=ranked.shape[1] - 1)
    return ranked.gather(1, places) == wanted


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
