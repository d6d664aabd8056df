"""The steps, and the order in which a request runs them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerkit.steps.adaptive_p import AdaptiveP
from samplerkit.steps.base import HistoryStep, StatefulStep, Step
from samplerkit.steps.dry import Dry
from samplerkit.steps.epsilon import Epsilon
from samplerkit.steps.eta import Eta
from samplerkit.steps.min_p import MinP
from samplerkit.steps.mirostat import Mirostat
from samplerkit.steps.no_repeat_ngram import NoRepeatNgram
from samplerkit.steps.penalties import Penalties
from samplerkit.steps.smoothing import Smoothing
from samplerkit.steps.temperature import Temperature
from samplerkit.steps.tfs import TailFree
from samplerkit.steps.top_a import TopA
from samplerkit.steps.top_k import TopK
from samplerkit.steps.top_n_sigma import TopNSigma
from samplerkit.steps.top_p import TopP
from samplerkit.steps.typical import Typical
from samplerkit.steps.xtc import Xtc

if TYPE_CHECKING:
    from samplerkit.settings import Settings

__all__ = ["STEPS", "STEP_NAMES", "HistoryStep", "StatefulStep", "Step", "active_steps"]

# In default order.
STEPS: tuple[Step, ...] = (
    Penalties(),
    Dry(),
    NoRepeatNgram(),
    TopNSigma(),
    Temperature(),
    Smoothing(),
    TopK(),
    TopP(),
    Typical(),
    Epsilon(),
    Eta(),
    TailFree(),
    TopA(),
    MinP(),
    Xtc(),
    AdaptiveP(),
    Mirostat(),
)
STEP_NAMES = tuple(step.name for step in STEPS)


def step_named(name: str) -> Step:
    return STEPS[STEP_NAMES.index(name)]


def active_steps(settings: Settings) -> tuple[Step, ...]:
    """The steps that are on, in running order."""

    def place(step: Step) -> tuple[bool, bool, int]:
        delayed = settings.temperature_last and step.name in ("temperature", "smoothing")
        if step.name in settings.order:
            rank = settings.order.index(step.name)
        else:
            rank = -1 if step.reads_history else len(STEPS)
        return step.stateful, delayed, rank

    return tuple(sorted((step for step in STEPS if step.is_active(settings)), key=place))
