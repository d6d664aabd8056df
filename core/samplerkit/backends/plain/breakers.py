"""Reading a table of `text/breakers.py` in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from samplerkit.backends.plain.rows import Rows
from samplerkit.text.breakers import HEADS, SEQUENCE_WIDTH, SEQUENCES, TOKENS, tail_lengths


def length_after_breakers(rows: Rows, history: Tensor, longest: int) -> Tensor:
    """How many tokens, up to `longest`, follow the latest breaker of each row."""
    tables = rows.records.tables_on_host()
    widest = max(int(tail_lengths(table).max(initial=0)) for table in tables)
    # Newest first, and far enough back for a sequence that ends among the last `longest`.
    size = longest + widest + 1
    recent = pad(history, (size, 0), value=-1).flip(1).narrow(1, 0, size)
    breaks = ((recent < 0) | rows.in_token_set(recent, TOKENS)).narrow(1, 0, longest)

    if sequences := max(int(table[SEQUENCES]) for table in tables):
        entries = TOKENS + 1 + rows.table(TOKENS)
        ranks = _head_ranks(rows, recent, entries, max(int(table[HEADS]) for table in tables))
        back = torch.arange(longest, device=history.device)
        depth = torch.arange(widest, device=history.device)
        windows = recent.unfold(1, widest, 1).narrow(1, 0, longest)
        for number in range(sequences):
            entry = entries + number * SEQUENCE_WIDTH
            first, end, tail, length = (rows.table(entry + word) for word in range(4))
            expected = rows.table(tail + length - 1 - depth).unsqueeze(1)
            has_tail = ((windows == expected) | (depth >= length).unsqueeze(1)).all(2)
            rank = ranks.gather(1, (back + length).clamp(0, size - 1))
            exists = rows.table(SEQUENCES) > number
            breaks = breaks | (exists & has_tail & (rank >= first) & (rank < end))
    return (breaks.cumsum(1) == 0).sum(1, keepdim=True)


def _head_ranks(rows: Rows, tokens: Tensor, entries: Tensor, most_heads: int) -> Tensor:
    """Each token's rank if a sequence can start with it, else -1."""
    start, count = entries + SEQUENCE_WIDTH * rows.table(SEQUENCES), rows.table(HEADS)
    numbers = torch.arange(most_heads, device=tokens.device)
    heads = rows.table(start + numbers).long().where(numbers < count, torch.iinfo(torch.int64).max)
    at = torch.searchsorted(heads, tokens.contiguous()).clamp(max=most_heads - 1)
    return rows.table(start + count + at).where(heads.gather(1, at) == tokens, -1)
