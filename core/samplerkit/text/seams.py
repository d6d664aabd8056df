"""What a list of phrases needs to know of a character that is split over tokens.

A *seam* is the bytes of such a character, or as many as there are, read as one number.
"""

import numpy as np

from samplerkit.arrays import Ids
from samplerkit.text.folded import FoldedVocabulary, as_word
from samplerkit.text.folding import BREAK, NO_TEXT, WORD_START, fold, foldings, simplify

# A character that no phrase has matters only for whether a word can start after it.
_OTHER_TEXTS = [BREAK, NO_TEXT]
_LAST = 0xFFFFFFFF


class Seams:
    """`texts` has what the seams fold to: those that no phrase has, and then each of the rest."""

    def __init__(self, tokens: FoldedVocabulary, phrases: tuple[str, ...]) -> None:
        characters = set(simplify("".join(set("".join(phrases)))))
        wanted = {it for it in characters if not it.isascii()}
        wanted |= {it for it, text in foldings().items() if not characters.isdisjoint(text)}
        texts = {0: b""}
        for character in wanted:
            data = character.encode()
            texts |= {as_word(data[:cut]): data[:cut] + WORD_START for cut in range(1, len(data))}
            texts[as_word(data)] = fold(character)
        known = sorted(texts)
        self._known, self._word_edges = np.array(known, np.int64), tokens.word_edges
        self.texts = _OTHER_TEXTS + [texts[seam] for seam in known]

    def ranges(self, pieces: Ids) -> tuple[Ids, Ids]:
        """Given the piece of each text: the last seam of each range that has one piece, and it."""
        known, edges = self._known, self._word_edges
        lasts = np.unique(np.concatenate([known, known[1:] - 1, edges - 1, [_LAST]]))
        places = known.searchsorted(lasts).clip(max=len(known) - 1)
        is_in_word = edges.searchsorted(lasts, "right") % 2
        found = pieces[np.where(known[places] == lasts, len(_OTHER_TEXTS) + places, is_in_word)]
        kept = np.append(found[:-1] != found[1:], True)
        return lasts[kept], found[kept]
