"""What becomes of a setting for a whole reply that this model or engine cannot carry out.

A request's own is refused. A policy's or preset's has to serve any request, so it is left out, and
the reply's header says so.
"""

from typing import NamedTuple

from samplerkit.config.fields import Layer
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.request import Request
from samplerkit.errors import SettingsError
from samplerkit.reply.markers import Markers, models_markers
from samplerkit.reply.rules import without_markers
from samplerkit.reply.settings import is_set
from samplerkit.runtime.fitting import leave_out, markers_of, vocabulary_for
from samplerkit.settings import Settings

THINKING_BUDGET = "thinking_token_budget"


class Fitted(NamedTuple):
    settings: Settings
    markers: Markers
    # The settings that were left out: the guard's, and those for thoughts and tool calls.
    ignored: tuple[str, ...]
    idle: tuple[str, ...]
    # A thinking budget for the engine's own, hard cut, where ours cannot work.
    engines_budget: int | None


def fit(settings: Settings, sent: Layer, engine: Capabilities, request: Request) -> Fitted:
    vocabulary, models = vocabulary_for(settings, engine.tokenizer), Markers()
    if vocabulary is not None:
        models = models_markers(vocabulary, *engine.parsers, engine.thinking_markers)
    markers = markers_of(settings, vocabulary, models)

    of_guard = _guards_faults(settings, engine)
    of_parts = _budgets_faults(settings, engine) | without_markers(settings, markers)
    engines_budget = None
    if THINKING_BUDGET in of_parts and THINKING_BUDGET in engine.budgets:
        engines_budget = settings.thinking_token_budget
        settings = leave_out(settings, {THINKING_BUDGET: of_parts.pop(THINKING_BUDGET)}, ())
    required = () if sent.get("parts_optional") else [*sent]
    settings = leave_out(leave_out(settings, of_guard, sent), of_parts, required)

    idle = [*of_parts]
    if settings.ensure_answer and request.has_stop_strings and not engine.defers_stops:
        if "ensure_answer" in required:
            raise SettingsError("ensure_answer cannot be used with stop strings in this engine")
        idle.append("ensure_answer_at_stop_strings")
    return Fitted(settings, markers, tuple(of_guard), tuple(idle), engines_budget)


def _guards_faults(settings: Settings, engine: Capabilities) -> dict[str, str]:
    if settings.loop_guard and engine.no_guard:
        return {"loop_guard": f"cannot be used with {engine.no_guard}"}
    if settings.loop_guard is True and settings.loop_finish == "error" and not engine.fails_alone:
        return {"loop_finish": '"error" cannot be used with this engine'}
    return {}


def _budgets_faults(settings: Settings, engine: Capabilities) -> dict[str, str]:
    faults = {}
    if settings.answer_tokens and not engine.knows_max_tokens:
        faults["answer_tokens"] = "cannot be used where the reply's max_tokens is not known"
    for name in (THINKING_BUDGET, "answer_tokens"):
        if is_set(settings, name) and (mode := engine.no_guard or engine.no_writing):
            faults[name] = f"cannot be used with {mode}"
    return faults
