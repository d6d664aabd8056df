"""Which tokens end a sentence or a line."""

import re
from collections.abc import Sequence

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.text.cache import cached_table
from samplerkit.text.token_set import token_set
from samplerkit.text.vocabulary import Vocabulary

_LINE_END = re.compile(r"\n\s*\Z")
_SENTENCE_END = re.compile(r"""[.!?。！？।؟]["'”’)*」]*\s*\Z""")  # noqa: RUF001
_LINES, _SENTENCES, _DIGITS = range(3)


@cached_table
def sentence_table(vocabulary: Vocabulary) -> Ids:
    """Where three token sets start, and then those: line ends, sentence ends, and digits."""
    tests = (_LINE_END.search, _SENTENCE_END.search, lambda text: text[-1:].isdigit())
    sets = [token_set(np.flatnonzero([*map(bool, map(it, vocabulary.texts))])) for it in tests]
    starts = np.cumsum([len(sets), *map(len, sets[:-1])])
    return np.concatenate([starts, *sets], dtype=np.int32)


def ends_sentence(table: Ids, tokens: Sequence[int], length: int) -> bool:
    """Whether the first `length` tokens do. After a digit, a full stop may be a decimal point."""

    def is_in(which: int, position: int) -> bool:
        start, token = table.item(which), int(tokens[position]) if position >= 0 else -1
        if not 0 <= token >> 5 < table.item(start):
            return False
        return bool(table.item(start + 1 + (token >> 5)) >> (token & 31) & 1)

    last = length - 1
    return is_in(_LINES, last) or (is_in(_SENTENCES, last) and not is_in(_DIGITS, last - 1))
