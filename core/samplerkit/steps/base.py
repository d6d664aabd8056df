"""The step interface. It is imported while Python starts, so it loads no heavy library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property, reduce
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, final

from samplerkit.backends.threshold import MOST_THRESHOLDS, Threshold

if TYPE_CHECKING:
    from torch import Tensor

    from samplerkit.arrays import Ids
    from samplerkit.backends.cpu.row import Row
    from samplerkit.backends.plain.rows import Rows
    from samplerkit.text.vocabulary import Tokens


@dataclass(frozen=True)
class Setting:
    """The default's type, a bool, an int or a float, is the setting's. The limits are inclusive."""

    default: Any
    _: KW_ONLY
    minimum: float | None = None
    maximum: float | None = None
    # What other programs call it.
    aliases: tuple[str, ...] = ()
    # A pydantic type from `values.py`, for a setting that limits cannot describe.
    annotation: Any = None
    # Whether the step's table holds all that it says, so that workers need not be sent it.
    in_table: bool = False


class Feature:
    """Something that settings turn on: a step, or one of the features in `reply/settings.py`."""

    name: ClassVar[str]
    # The settings that turn it on by leaving their defaults, and those that matter only then.
    switches: ClassVar[Mapping[str, Setting]]
    tuning: ClassVar[Mapping[str, Setting]] = {}

    def is_active(self, settings: Any) -> bool:
        return any(getattr(settings, name) != it.default for name, it in self.switches.items())

    def uses_tuning(self, settings: Any) -> bool:
        return self.is_active(settings)

    @cached_property
    def settings(self) -> dict[str, Setting]:
        return {**self.switches, **self.tuning}

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(self.settings)


class Step(Feature, ABC):
    """One sampler. An instance serves every request, so it holds nothing of any."""

    # Its place in the default order: lower runs first.
    place: ClassVar[float]
    # Settings with which it plainly acts. Warm-up, `check` and `samplerkit.testing` use them.
    example: ClassVar[Mapping[str, Any]]
    # What other programs call it in an order.
    aliases: ClassVar[tuple[str, ...]] = ()

    reads_history: ClassVar[bool] = False
    uses_randomness: ClassVar[bool] = False
    stateful: ClassVar[bool] = False
    # False for a step that leaves every live token live.
    may_mask: ClassVar[bool] = True
    # Whether it runs before the others, wherever an `order` has it.
    runs_first: ClassVar[bool] = False
    # Whether `temperature_last` moves it to the end.
    moves_with_temperature: ClassVar[bool] = False

    @abstractmethod
    def apply(self, rows: Rows) -> Tensor:
        """The new logits, in plain torch on any device, without waiting for that device."""

    def is_extended(self, settings: Any) -> bool:
        """Whether it is asked for in a form that engines' own versions of it lack."""
        return bool(settings.min_keep > 1)

    def check(self, settings: Any, has_tokenizer: bool) -> None:
        """Raise `SettingsError` for settings that cannot work."""

    def make_table(self, settings: Any, tokens: Tokens) -> Ids | None:
        """What it needs to know of the tokens, as int32 words that any kernel can read."""
        return None

    @cached_property
    def parameters(self) -> dict[str, type]:
        """The numbers that a device holds for it, with their types."""
        kinds = {name: type(setting.default) for name, setting in self.settings.items()}
        return {name: kind for name, kind in kinds.items() if kind in (bool, int, float)}

    @cached_property
    def is_builtin(self) -> bool:
        return type(self).__module__.startswith("samplerkit.steps.builtin.")

    @cached_property
    def cpu_kernel(self) -> Callable[[Row], None] | None:
        return getattr(self.kernels("cpu"), "apply", None)

    def kernels(self, device: str) -> ModuleType | None:
        """The file of tuned kernels beside a built-in step's own, such as dry_cpu.py, if any."""
        return _optional_module(f"{type(self).__module__}_{device}") if self.is_builtin else None


@cache
def _optional_module(name: str) -> ModuleType | None:
    return import_module(name) if find_spec(name) else None


class HistoryStep(Step):
    """A step that reads `rows.history`."""

    reads_history = True


class ThresholdCut(Step):
    """A cut that only states its threshold. Every backend has tuned code for that."""

    @abstractmethod
    def threshold(self, settings: Any) -> Threshold | Sequence[Threshold]:
        """One threshold; or two, of which a token must reach either."""

    def thresholds(self, settings: Any) -> tuple[Threshold, ...]:
        given = self.threshold(settings)
        thresholds = (given,) if isinstance(given, Threshold) else tuple(given)
        if not 0 < len(thresholds) <= MOST_THRESHOLDS:
            raise TypeError(f"a cut has 1 to {MOST_THRESHOLDS} thresholds")
        return thresholds

    @cached_property
    def parameters(self) -> dict[str, type]:
        return {f"{term}_{n}": float for n in range(MOST_THRESHOLDS) for term in Threshold._fields}

    @final
    def apply(self, rows: Rows) -> Tensor:
        floors = []
        for n in range(MOST_THRESHOLDS):
            gap = rows.setting(f"offset_{n}")
            for statistic in Threshold._fields[1:]:
                if rows.records.on_host(f"{statistic}_{n}").any():
                    gap = gap + rows.setting(f"{statistic}_{n}") * getattr(rows, statistic)
            floors.append(rows.best + gap)
        return rows.keep_from(reduce(lambda one, other: one.minimum(other), floors))

    @cached_property
    def cpu_kernel(self) -> Callable[[Row], None]:
        name = self.name
        return lambda row: row.keep_within(row.chain.thresholds[name])


class StatefulStep(Step):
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

    @final
    def apply(self, rows: Rows) -> Tensor:
        state, drawn = rows.memory.recall(rows)
        state = state.where(state.isfinite(), self.initial(rows))
        state = self.advance(rows, state, drawn).where(drawn.isfinite(), state)
        logits, log_p = self.reshape(rows, state)
        rows.memory.remember(rows, state, log_p)
        return logits
