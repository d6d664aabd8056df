"""The settings that concern a reply as a whole. None of them can change within a reply."""

from typing import Any, Literal

from samplerkit.steps import values
from samplerkit.steps.base import Feature, Setting

LOOP_TOKENS, LOOP_DATA_TOKENS = 384, 4096
LOOP_MESSAGE = "\n\nI am repeating myself, so I will answer now.\n"
THINKING_MESSAGE = "\n\nI have thought long enough, so I will answer now.\n"


class Guard(Feature):
    name = "loop_guard"
    switches = {"loop_guard": Setting(False, annotation=values.OnOffOrWatch)}
    tuning = {
        "loop_tokens": Setting(LOOP_TOKENS, minimum=16),
        "loop_data_tokens": Setting(LOOP_DATA_TOKENS, minimum=16),
        "loop_message": Setting(LOOP_MESSAGE, annotation=values.Message),
        "loop_finish": Setting("length", annotation=Literal["length", "error"]),
        "loop_log_text": Setting(False),
    }


class ThinkingBudget(Feature):
    name = "thinking_budget"
    switches = {
        "thinking_token_budget": Setting(None, annotation=values.Budget),
        "answer_tokens": Setting(0, minimum=0),
    }
    tuning = {"thinking_message": Setting(THINKING_MESSAGE, annotation=values.Message)}


class EnsureAnswer(Feature):
    name = "ensure_answer"
    switches = {"ensure_answer": Setting(False)}


GUARD, THINKING_BUDGET, ENSURE_ANSWER = FEATURES = Guard(), ThinkingBudget(), EnsureAnswer()

# None stands for the engine's or the tokenizer's own marker, and "" for no marker.
MARKERS = {
    name: Setting(None, annotation=values.Marker | None)
    for name in ("thinking_start", "thinking_end", "tool_call_start", "tool_call_end")
}
SETTINGS = {
    **{name: setting for feature in FEATURES for name, setting in feature.settings.items()},
    **MARKERS,
    # Whether a setting that needs markers is idle, and not refused, where the model has none.
    # A preset has it on, since it has to serve any model.
    "parts_optional": Setting(False),
}

# The settings that do nothing unless the model has markers for a thought, or for a tool call.
NEED_A_THOUGHT = ("in_thought", "post_thinking", *THINKING_BUDGET.switches, "ensure_answer")
NEED_A_CALL = ("in_tool_call",)


def is_set(settings: Any, name: str) -> bool:
    """For one of the settings that need markers. A budget of 0 is a budget."""
    value = getattr(settings, name)
    return value is not None if name == "thinking_token_budget" else bool(value)


def active_features(settings: Any) -> list[Feature]:
    return [feature for feature in FEATURES if feature.is_active(settings)]
