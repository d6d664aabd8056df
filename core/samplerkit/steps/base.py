"""The step interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from collections.abc import Callable

    from torch import Tensor

    from samplerkit.arrays import Floats, Ids
    from samplerkit.chain import Chain
    from samplerkit.device.rows import Hits, Rows
    from samplerkit.host.row import Row
    from samplerkit.settings import Settings

# Relative allowance for float32 rounding, so that a token exactly at a limit counts as within it.
SLACK = 1e-6


class Step(ABC):
    """One sampler. It holds nothing of any request."""

    name: ClassVar[str]
    # The settings that turn it on, and those that matter only once it is on.
    switches: ClassVar[tuple[str, ...]]
    tuning: ClassVar[tuple[str, ...]] = ()
    reads_history: ClassVar[bool] = False
    stateful: ClassVar[bool] = False
    # Whether the fused Triton kernel has a version of it.
    fused: ClassVar[bool] = False

    def __reduce__(self) -> tuple[Callable[[str], Step], tuple[str]]:
        from samplerkit.steps import step_named

        return step_named, (self.name,)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.switches + self.tuning

    def is_active(self, settings: Settings) -> bool:
        defaults = type(settings).model_fields
        return any(getattr(settings, name) != defaults[name].default for name in self.switches)

    def uses_tuning(self, settings: Settings) -> bool:
        return self.is_active(settings)

    @abstractmethod
    def apply_to_row(self, row: Row) -> None:
        """Run on one row in host memory."""


class LogitsStep(Step):
    """A step that reads the distribution. It needs `apply` alone; the rest is for speed."""

    @abstractmethod
    def apply(self, rows: Rows) -> Tensor:
        """The new logits, in plain torch on any device, with no host synchronisation."""

    def apply_to_row(self, row: Row) -> None:
        row.run_in_torch(self)


class HistoryStep(Step):
    """A step that edits the few tokens which it finds in the history."""

    reads_history = True

    @abstractmethod
    def find(self, history: Ids, chain: Chain, vocab_size: int) -> tuple[Ids, Floats]:
        """Distinct tokens in a history on the host, and an amount for each."""

    @abstractmethod
    def scatter(self, logits: Tensor, hits: Hits) -> None:
        """Apply what `find` gave for all rows to logits on any device, in place."""

    @staticmethod
    def window_start(length: int, chain: Chain, reach: int = 0) -> int:
        start = min(chain.prompt_length, length) if chain.settings.ignore_prompt else 0
        return max(start, length - reach) if reach else start


class StatefulStep(LogitsStep):
    """A last step with one number of state, which follows the tokens that were drawn."""

    stateful = True

    @abstractmethod
    def initial(self, rows: Rows) -> Tensor:
        """The state at the first generated token."""

    @abstractmethod
    def reshape(self, rows: Rows, state: Tensor) -> tuple[Tensor, Tensor]:
        """The new logits, and for each token what `advance` gets if that token is drawn."""

    @abstractmethod
    def advance(self, rows: Rows, state: Tensor, log_p: Tensor) -> Tensor:
        """The state after a draw."""

    def apply(self, rows: Rows) -> Tensor:
        state, drawn = rows.memory.recall(rows)
        state = state.where(state.isfinite(), self.initial(rows))
        state = self.advance(rows, state, drawn).where(drawn.isfinite(), state)
        logits, log_p = self.reshape(rows, state)
        rows.memory.remember(rows, state, log_p)
        return logits
