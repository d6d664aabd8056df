"""What a step may read of its request."""

from collections.abc import Mapping
from typing import Any, Protocol

from samplerkit.arrays import Ids
from samplerkit.backends.threshold import Threshold


class StepMemory(Protocol):
    """See `runtime/state.py`."""

    def follow(self, history: Ids) -> None: ...
    def recall(self, position: int) -> tuple[Any, Any]: ...
    def remember(self, position: int, state: Any, distribution: Any) -> None: ...


class ChainData(Protocol):
    prompt_length: int
    key: tuple[int, int]

    @property
    def settings(self) -> Any: ...
    @property
    def state(self) -> StepMemory: ...

    # These two go by the step's name.
    @property
    def tables(self) -> Mapping[str, Ids]: ...
    @property
    def thresholds(self) -> Mapping[str, tuple[Threshold, ...]]: ...


def window_start(length: int, chain: ChainData, reach: int = 0) -> int:
    """Where a step starts to read a history, if it reads the last `reach` tokens or, at 0, all."""
    start = min(chain.prompt_length, length) if chain.settings.ignore_prompt else 0
    return max(start, length - reach) if reach else start
