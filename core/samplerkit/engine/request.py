"""What admission must know of a request besides its fields."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from samplerkit.config.presets.request_fields import as_switch
from samplerkit.settings import Settings

_BUDGET_FIELDS = {
    "max_tokens": ("max_completion_tokens", "max_output_tokens", "max_tokens"),
    "thinking_token_budget": ("thinking_token_budget",),
}
_GRAMMAR_FIELDS = ("json_schema", "regex", "ebnf", "structural_tag")
_STOP_FIELDS = ("stop", "stop_sequences", "stop_regex")
_HOLDING_EFFORT = ("reasoning", "output_config", "thinking")


@dataclass(frozen=True, kw_only=True)
class Request:
    # Settings that were addressed to samplerkit, such as `vllm_xargs`. They win over the fields.
    extra: Settings | Mapping[str, Any] = field(default_factory=dict)
    # What the engine would take from the model's generation_config.json.
    model_defaults: Mapping[str, Any] = field(default_factory=dict)
    # The served name that it asks for.
    model: str | None = None
    # For a server that takes any name: its own, whose rules a made-up one must not escape.
    served_name: str | None = None
    # The `max_tokens` and `thinking_token_budget` that it has sent.
    budgets: Mapping[str, int] = field(default_factory=dict)
    calls_tools: bool = False
    must_call: bool = False
    # The engine's own cap on `max_tokens`, which a policy does not lift.
    most_tokens: int | None = None
    # Whether a schema or a grammar constrains it.
    has_grammar: bool = False
    # False on a route that a server's policy does not cover, but for the loop guard.
    takes_defaults: bool = True
    has_stop_strings: bool = False
    # The reasoning effort that it asks for, such as "low".
    effort: str | None = None
    beams: bool = False
    ignores_eos: bool = False
    # Whether part of its prompt came as embeddings.
    has_embeddings: bool = False

    @property
    def must_copy(self) -> bool:
        """Tool calls and structured output repeat names and punctuation, and must be free to."""
        return self.calls_tools or self.has_grammar

    @property
    def calls(self) -> Literal["none", "auto", "forced"]:
        """ "forced" where a grammar makes the whole answer a call."""
        return ("forced" if self.must_call else "auto") if self.calls_tools else "none"

    @staticmethod
    def of(body: Mapping[str, Any], **facts: Any) -> Request:
        """From the body of a request in OpenAI's or Anthropic's style."""
        choice, model = body.get("tool_choice"), body.get("model")
        if _part(choice, "type") in ("auto", "none"):
            choice = _part(choice, "type")
        calls_tools = bool(body.get("tools")) and choice != "none"
        shapes = (_part(body.get(name), "format") for name in ("text", "output_config"))
        shape = body.get("response_format") or next(filter(None, shapes), None)
        must_call = calls_tools and choice not in (None, "auto")
        has_grammar = (
            must_call
            or _part(shape, "type") not in (None, "text")
            or body.get("structured_outputs") is not None
            or any(body.get(name) for name in _GRAMMAR_FIELDS)
        )
        # Of a budget's names, the first that was sent counts.
        budgets = {
            name: body[key]
            for name, keys in _BUDGET_FIELDS.items()
            for key in reversed(keys)
            if body.get(key) is not None
        }
        efforts = (_part(body.get(name), "effort") for name in _HOLDING_EFFORT)
        effort = body.get("reasoning_effort") or next(filter(None, efforts), None)
        has_beam_width = body.get("beam_width") not in (None, 1)
        return Request(
            model=model if isinstance(model, str) else None,
            budgets=budgets,
            calls_tools=calls_tools,
            must_call=must_call,
            has_grammar=has_grammar,
            has_stop_strings=any(body.get(name) for name in _STOP_FIELDS),
            effort=effort if isinstance(effort, str) else None,
            beams=bool(as_switch(body.get("use_beam_search"))) or has_beam_width,
            ignores_eos=bool(as_switch(body.get("ignore_eos"))),
            **facts,
        )


def _part(value: Any, name: str) -> Any:
    """An engine may have made the body's objects into instances of its own classes."""
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
