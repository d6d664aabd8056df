"""What the processor remembers about each request."""

import warnings
from collections import OrderedDict

import numpy as np

from samplerkit import Chain
from samplerkit.arrays import Ids
from samplerkit_patches import PatchWarning

COMPARED_TOKENS = 32
MOST_REQUESTS = 2048
MOST_BYTES = 256 << 20


class Request:
    """A chain, and the history as an array, to which only new tokens are added."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.length = 0
        self._buffer: Ids = np.empty(0, np.int64)

    def continues_as(self, tokens: list[int]) -> bool:
        """Compares both ends only: the engine's list is new at every call, and can be long."""
        head = slice(0, min(COMPARED_TOKENS, self.length))
        tail = slice(max(self.length - COMPARED_TOKENS, 0), self.length)
        return all(self._buffer[part].tolist() == tokens[part] for part in (head, tail))

    def histories(self, tokens: list[int], drafts: list[int]) -> list[Ids]:
        """The history for the next token, and one after each draft."""
        end = len(tokens) + len(drafts)
        if end > len(self._buffer):
            self._buffer = np.resize(self._buffer, end + end // 8 + 64)
        self._buffer[self.length : end] = tokens[self.length :] + drafts
        self.length = len(tokens)
        return [self._buffer[:stop] for stop in range(len(tokens), end + 1)]


class RecentRequests:
    """Stands in for the end-of-request call that the engine lacks."""

    def __init__(self) -> None:
        self._requests: OrderedDict[int, Request] = OrderedDict()
        self._newest_dropped = -1

    def get(self, request_id: int) -> Request | None:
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

    def add(self, request_id: int, request: Request, vocab_size: int) -> None:
        self._requests[request_id] = request
        # A stateful chain holds up to three float32 rows, on the logits' device.
        fitting = MOST_BYTES // (12 * vocab_size) if request.chain.stateful else MOST_REQUESTS
        while len(self._requests) > min(fitting, MOST_REQUESTS):
            self._newest_dropped = max(self._newest_dropped, self._requests.popitem(last=False)[0])
