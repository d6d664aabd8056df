import triton.language as tl

from samplerkit.backends.gpu.bans import ban, banning
from samplerkit.backends.gpu.history import history_of, match_lengths, read, share_of
from samplerkit.backends.gpu.records import TABLE, Row, in_token_set, jit, parameter, table_at
from samplerkit.steps.builtin.no_repeat_ngram import STEP

_SIZE = parameter(STEP, "no_repeat_ngram_size")
_RANGE = parameter(STEP, "no_repeat_ngram_range")
_IGNORE_PROMPT = parameter(STEP, "no_repeat_ngram_ignore_prompt")


@jit
def ban_repeats(row: Row, BLOCK: tl.constexpr) -> None:
    history = history_of(row, tl.load(row.block + _RANGE), tl.load(row.block + _IGNORE_PROMPT))
    length, exempt = tl.load(row.block + _SIZE) - 1, table_at(row, row.block + TABLE)
    first, end, stride = share_of(history, BLOCK)
    for start in range(first, end, stride):
        at = start + tl.arange(0, BLOCK)
        token = read(history, at, match_lengths(history, at, length) == length)
        ban(row, token, (token >= 0) & ~in_token_set(exempt, token, token >= 0))


KERNELS = banning(ban_repeats)
