"""The engine's HTTP routes that generate text, and how each is to be treated."""

from typing import Any, NamedTuple


class Route(NamedTuple):
    # False where a policy gives only its loop guard.
    is_covered: bool = True
    # Its handler makes a chat request of its own, and leaves unknown fields behind.
    converts: bool = False
    # It returns the parameters for another server, and does not generate.
    renders: bool = False
    # Its client sends `SamplingParams`.
    takes_params: bool = False


# By the name of the request's class, or else of its handler's class or a base of that.
ROUTES = {
    "TranscriptionRequest": Route(is_covered=False),
    "TranslationRequest": Route(is_covered=False),
    "ServingTokens": Route(is_covered=False, takes_params=True),
    "AnthropicServingMessages": Route(converts=True),
    "CohereServingChatV2": Route(converts=True),
    "ServingRender": Route(renders=True),
    "OpenAIServingChat": Route(),
    "OpenAIServingCompletion": Route(),
    "OpenAIServingResponses": Route(),
}
# The paths whose bodies are read before the engine validates them.
TRANSLATED_PATHS = ("/completions", "/completions/batch", "/responses", "/invocations")
CONVERTED_PATHS = ("/messages", "/v2/chat")


def route_of(handler: Any, request: Any) -> Route | None:
    """None for a request that generates no text. One that a later release adds is covered."""
    for kind in (type(request), *type(handler).__mro__):
        if route := ROUTES.get(kind.__name__):
            return route
    return Route() if hasattr(request, "to_sampling_params") else None
