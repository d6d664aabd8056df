"""Whether a stretch of a reply is a copy from its prompt."""

from samplerkit.reply.loops.compiled import kernels
from samplerkit.reply.loops.ids import Tokens, packed

# The prompt is converted this many tokens at a time, and no copy of it is kept.
_BLOCK = 2048


class PromptSearch:
    """Remembers the last match, so that a copy that goes on costs only its new tokens."""

    __slots__ = ("_end", "_place", "_prompt", "_start")

    def __init__(self, prompt: Tokens) -> None:
        self._prompt = prompt
        # generated[_start:_end] stands in the prompt at _place.
        self._start = self._end = -1
        self._place = 0

    def holds(self, generated: Tokens, start: int, end: int) -> bool:
        if end - start > len(self._prompt):
            return False
        if start != self._start or not self._match_goes_on(generated, end):
            place = self._find(packed(generated[start:end]))
            if place is None:
                return False
            self._place = place
        self._start, self._end = start, end
        return True

    def _match_goes_on(self, generated: Tokens, end: int) -> bool:
        shift = self._place - self._start
        expected = self._prompt[self._end + shift : end + shift]
        return packed(expected) == packed(generated[self._end : end])

    def _find(self, stretch: bytes) -> int | None:
        """Knuth-Morris-Pratt, from the last match on first, since copying mostly goes forward."""
        borders = kernels().borders_of(stretch)
        for first, last in (self._place, len(self._prompt)), (0, self._place + len(borders) - 1):
            matched = 0
            for at in range(first, last, _BLOCK):
                block = packed(self._prompt[at : min(at + _BLOCK, last)])
                read, matched = kernels().match(stretch, borders, matched, block)
                if matched == len(borders):
                    return int(at + read - matched)
        return None
