"""The stretch of a reply in which no token is new. The quick rule is about that.

A token is new if the 8 tokens that end with it have not occurred together before. A reply is read
backwards, and only to its last new token. In most text that takes one search.
"""

GRAM = 8
TOKENS_PER_GRAM = 3
# An 8-gram is forgotten after so many tokens, which bounds the time of a search.
MEMORY = 32_768


class Stretch:
    """The tokens from `start` to `end` of a string of ids, which may only grow."""

    def __init__(self) -> None:
        self.end = 0
        self._restart(0)

    def _restart(self, start: int) -> None:
        self.start = start
        self._grams: set[str] = set()
        self._counted_to = start
        # Its first `_copied` tokens stand in the prompt at `_place`, and nowhere before.
        self._place = self._copied = 0

    def __len__(self) -> int:
        return self.end - self.start

    def follow(self, string: str) -> None:
        if (start := _after_last_new(string, self.end)) > self.end:
            self._restart(start)
        self.end = len(string)

    def goes_round(self, string: str) -> bool:
        """Whether it has three tokens for each distinct 8-gram that ends in it."""
        ends = range(self._counted_to + 1, self.end + 1)
        self._grams.update([string[end - GRAM : end] for end in ends])
        self._counted_to = self.end
        return len(self) >= self.least_length

    @property
    def least_length(self) -> int:
        """It cannot go round while it is shorter."""
        return TOKENS_PER_GRAM * len(self._grams)

    def stands_in(self, prompt: str, string: str) -> bool:
        """A copy that goes on costs only its new tokens, and no second search."""
        added = string[self.start + self._copied : self.end]
        if not prompt.startswith(added, self._place + self._copied):
            place = prompt.find(string[self.start : self.end], self._place)
            if place < 0:
                return False
            self._place = place
        self._copied = len(self)
        return True


def _after_last_new(string: str, known: int) -> int:
    """The length of the string up to its last new token, but at least `known`."""
    end = len(string)
    while end > known:
        if end <= GRAM:
            return end
        begin = end - GRAM
        earlier = string.rfind(string[begin:end], max(begin - MEMORY, 0), end - 1)
        if earlier < 0:
            return end
        # For as long as the two places agree further back, the tokens are old too.
        agreeing, most = 1, min(end - known, earlier + 1)
        if string.endswith(string[earlier + 1 - most : earlier], 0, begin):
            agreeing = most
        while agreeing < most and string[begin - agreeing] == string[earlier - agreeing]:
            agreeing += 1
        end -= agreeing
    return known
