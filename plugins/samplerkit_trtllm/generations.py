"""What the processor remembers about each request."""

import warnings
from collections import OrderedDict
from typing import Any

from samplerkit import Chain
from samplerkit.engine import TokenBuffer
from samplerkit_patches import PatchWarning

MOST_REQUESTS = 2048
MOST_BYTES = 256 << 20


class Generation:
    def __init__(self, chain: Chain) -> None:
        self.chain, self.history = chain, TokenBuffer()

    def histories(self, tokens: list[int], drafts: list[int]) -> list[Any]:
        """The history for the next token, and one after each draft."""
        known = self.history.length
        ids = self.history.write(known, tokens[known:] + drafts)
        self.history.length = len(tokens)
        return [ids[:end] for end in range(len(tokens), len(ids) + 1)]


class RecentGenerations:
    """Stands in for the end-of-request call that the engine lacks."""

    def __init__(self) -> None:
        self._requests: OrderedDict[int, Generation] = OrderedDict()
        self._newest_dropped = -1

    def get(self, request_id: int) -> Generation | None:
        if request_id in self._requests:
            self._requests.move_to_end(request_id)
        elif request_id <= self._newest_dropped:
            warnings.warn(
                "One samplerkit LogitsProcessor serves more requests at once than it can remember, "
                "so some lose their prompt length and state. Give each request its own.",
                PatchWarning,
                stacklevel=1,
            )
        return self._requests.get(request_id)

    def add(self, request_id: int, request: Generation, vocab_size: int) -> None:
        self._requests[request_id] = request
        # A stateful chain holds up to three float32 rows, on the logits' device.
        fitting = MOST_BYTES // (12 * vocab_size) if request.chain.stateful else MOST_REQUESTS
        while len(self._requests) > min(fitting, MOST_REQUESTS):
            self._newest_dropped = max(self._newest_dropped, self._requests.popitem(last=False)[0])
