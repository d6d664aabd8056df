"""What admission must know of a request besides its fields."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from samplerkit.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Request:
    # Settings that were addressed to samplerkit, such as `vllm_xargs`. They win over the fields.
    extra: Settings | Mapping[str, Any] = field(default_factory=dict)
    # What the engine would take from the model's generation_config.json.
    model_defaults: Mapping[str, Any] = field(default_factory=dict)
    # Whether it calls tools or has structured output, and so must be free to repeat itself.
    must_copy: bool = False
    # False on a route that a server's defaults do not cover, but for the loop guard.
    takes_defaults: bool = True
    beams: bool = False
    ignores_eos: bool = False
    # Whether part of its prompt came as embeddings.
    has_embeddings: bool = False

    @staticmethod
    def of(body: Mapping[str, Any], **facts: Any) -> Request:
        """From the body of an OpenAI-style request."""
        calls_tools = bool(body.get("tools")) and body.get("tool_choice") != "none"
        shape = body.get("response_format")
        is_structured = isinstance(shape, Mapping) and shape.get("type") != "text"
        must_copy = calls_tools or is_structured or body.get("structured_outputs") is not None
        beams, ignores_eos = bool(body.get("use_beam_search")), bool(body.get("ignore_eos"))
        return Request(must_copy=must_copy, beams=beams, ignores_eos=ignores_eos, **facts)
