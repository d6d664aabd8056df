"""The steps that packages have registered through the hook `samplerkit_steps`, ours included."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from samplerkit import hooks
from samplerkit.steps import builtin
from samplerkit.steps.base import Step, ThresholdCut
from samplerkit.steps.reserved import RESERVED


class Registry:
    """Whatever is derived from the steps is cached under this object."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = tuple(sorted(steps, key=lambda step: (step.place, step.name)))
        self.by_name = {step.name: step for step in self.steps}
        self.by_setting = {name: step for step in self.steps for name in step.settings}


_on_trial: list[Registry] = []


def registry() -> Registry:
    return _on_trial[-1] if _on_trial else _installed()


def active_steps(settings: Any) -> tuple[Step, ...]:
    """The steps that are on, in running order."""

    def rank(step: Step) -> tuple[bool, bool, float]:
        delayed = settings.temperature_last and step.moves_with_temperature
        if step.runs_first:
            named = -2
        elif step.name in settings.order:
            named = settings.order.index(step.name)
        else:
            named = -1 if step.reads_history and settings.order else len(settings.order)
        return step.stateful, delayed, named

    return tuple(sorted((step for step in registry().steps if step.is_active(settings)), key=rank))


@contextmanager
def registered(step: Step) -> Iterator[None]:
    """For tests: have a step that no installed package provides, in place of any of its name."""
    others = [other for other in registry().steps if other.is_builtin or other.name != step.name]
    _check_declaration(step, others)
    _on_trial.append(Registry([*others, step]))
    try:
        yield
    finally:
        _on_trial.pop()


@cache
def _installed() -> Registry:
    manager = hooks.plugin_manager()
    # A checkout that is on the path, but not installed, has no entry points.
    if not manager.is_registered(builtin):
        manager.register(builtin)
    accepted: list[Step] = []
    # Ours first, so that no package can take their names.
    for step in sorted(hooks.steps(Step), key=lambda step: not step.is_builtin):
        try:
            _check_declaration(step, accepted)
        except Exception as error:
            hooks.report_problem(f"{type(step).__module__}.{type(step).__name__}", error)
        else:
            accepted.append(step)
    return Registry(accepted)


def _check_declaration(step: Step, others: list[Step]) -> None:
    for attribute in ("name", "place", "switches", "example"):
        if getattr(step, attribute, None) in (None, "", {}):
            raise TypeError(f"a step must declare `{attribute}`")
    if not isinstance(step.place, int | float):
        raise TypeError("a step's place should be a number")
    if any(other.name == step.name for other in others):
        raise TypeError(f"there is a step named {step.name} already")
    taken = RESERVED.union(*map(_field_names, others))
    for name in [step.name, *_field_names(step)]:
        if not re.fullmatch("(?!model_)[a-z][a-z0-9_]*", name):
            raise TypeError(f"{name!r} should be in lower case, and not begin with model_")
    if clash := taken.intersection(_field_names(step)):
        raise TypeError(f"the name {min(clash)} is taken")
    for name, setting in step.settings.items():
        if setting.annotation is None and type(setting.default) not in (bool, int, float):
            raise TypeError(f"the default of {name} should be a bool, an int or a float")
    if not step.switches.keys() & step.example.keys() or step.example.keys() - step.settings.keys():
        raise TypeError("`example` should turn the step on, with its own settings only")
    if isinstance(step, ThresholdCut) and type(step).apply is not ThresholdCut.apply:
        raise TypeError("a ThresholdCut cannot have an apply of its own: kernels would not run it")


def _field_names(step: Step) -> list[str]:
    return [each for name, it in step.settings.items() for each in (name, *it.aliases)]
