"""Calling logits processors just before sampling, instead of at the end of the forward pass.

By then the overlap loop has appended the previous token and guided decoding has set its mask.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from samplerkit_patches.trtllm import executor as engine
from samplerkit_patches.trtllm import failures
from samplerkit_patches.trtllm.processor_input import Step, TokenIds


class Placeholder:
    """What the engine calls in place of a request's processors.

    An empty list would not do: the engine looks for processors to decide whether it may sample
    inside a CUDA graph, and whether it needs logits at all.
    """

    def __init__(self, request: Any) -> None:
        self.request, self.processors = request, request.py_logits_post_processors
        self.token_ids: list[list[int]] = []

    def __call__(self, req_id: int, logits: Any, token_ids: Any, stream: Any, client: Any) -> None:
        self.token_ids = token_ids


@contextmanager
def defer(executor: Any, batch: Any) -> Iterator[dict[int, Placeholder]]:
    """Keep the engine from calling the processors. Yields the placeholders by request id."""
    # With one-model speculation the tokens are chosen by then, so deferring would gain nothing.
    too_late = engine.samples_in_forward(engine.speculation(executor))
    deferred = {}
    for request in engine.requests_of(batch):
        if getattr(request, "py_logits_post_processors", None):
            _check_mode(executor, request)
            if not too_late or failures.has_failed(request):
                deferred[request.py_request_id] = placeholder = Placeholder(request)
                request.py_logits_post_processors = [placeholder]
    try:
        yield deferred
    finally:
        for placeholder in deferred.values():
            placeholder.request.py_logits_post_processors = placeholder.processors


def _check_mode(executor: Any, request: Any) -> None:
    overlap = not executor.disable_overlap_scheduler
    try:
        for processor in _with_inner(request.py_logits_post_processors):
            if hasattr(processor, "check_mode"):
                processor.check_mode(engine.beams(request), engine.speculation(executor), overlap)
    except Exception as error:
        failures.fail(request, error)


def _with_inner(processors: list[Any]) -> Iterator[Any]:
    """For `thinking_token_budget`, the engine wraps a processor in one of its own."""
    for processor in processors:
        yield processor
        if type(processor).__module__.startswith("tensorrt_llm."):
            yield from getattr(processor, "processors", ())


def run(
    executor: Any, batch: Any, deferred: dict[int, Placeholder], logits: Any, compact: bool
) -> None:
    """Call the processors of each request that gets a token from this step, on its own rows."""
    import torch

    try:
        layout = engine.layout_of(batch, logits, compact)
    except ValueError as error:
        for placeholder in deferred.values():
            failures.fail(placeholder.request, error)
        return
    spans = [rows[-1:] for rows in layout.context] + layout.generation
    for index, (request, rows) in enumerate(zip(engine.requests_of(batch), spans, strict=True)):
        generating = index >= len(layout.context)
        if request.py_request_id not in deferred or failures.has_failed(request):
            continue
        if not engine.gets_token(request, generating):
            continue
        placeholder = deferred[request.py_request_id]
        try:
            with torch.inference_mode():
                _call(executor, placeholder, logits[rows.start : rows.stop], generating)
        except Exception as error:
            failures.fail(request, error)


def _call(executor: Any, placeholder: Placeholder, logits: Any, generating: bool) -> None:
    request = placeholder.request
    beams = engine.beams(request) if generating else 1
    token_ids = TokenIds(map(request.get_tokens, range(beams)))
    if len(placeholder.token_ids) > 1:
        # `get_tokens` gives a slot's tokens, and beams move between slots. Late releases pass each
        # beam's true history, which lacks only the newest token.
        pairs = zip(placeholder.token_ids, token_ids, strict=False)
        token_ids = TokenIds(history + slot[len(history) :] for history, slot in pairs)
    state = engine.request_state(request)
    drafts = engine.drafts(request) if generating else []
    forced_greedy = engine.is_forced_greedy(executor, request)
    most = request.py_max_new_tokens
    token_ids.step = Step(state["prompt_length"], drafts, logits, state, forced_greedy, most)
    rows = logits[: len(token_ids)].unsqueeze(1)
    for processor in request.py_logits_post_processors:
        processor(request.py_request_id, rows, token_ids, None, None)
