"""A set of tokens as int32 words: the number of words that follow, then one bit per token."""

import numpy as np

from samplerkit.arrays import Ids

# No vocabulary is this large, so a larger id is no token.
LARGEST_VOCABULARY = 1 << 22


def token_set(*groups: Ids | tuple[int, ...]) -> Ids:
    ids = np.concatenate([np.array(group, np.int64) for group in groups])
    ids = ids[(ids >= 0) & (ids < LARGEST_VOCABULARY)]
    words = int(ids.max(initial=0)) // 32 + 1
    flags = np.zeros(32 * words, bool)
    flags[ids] = True
    bits = np.packbits(flags, bitorder="little").view(np.int32)
    return np.concatenate([[words], bits], dtype=np.int32)
