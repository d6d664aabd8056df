"""Calls logits processors just before sampling, instead of at the end of the forward pass.

By then the overlap loop has appended the previous token and guided decoding has set its mask.
Both wrappers may be nested in themselves, so that two patches can use them independently.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from samplerkit_patches.trtllm import executor as engine
from samplerkit_patches.trtllm.executor import Outputs
from samplerkit_patches.trtllm.handed import Step, TokenIds


class _Placeholder:
    """Takes the processors' place in the engine's own walk.

    An empty list would not do: the engine looks for processors to decide whether it may sample
    inside a CUDA graph, and whether it needs logits at all.
    """

    def __init__(self, processors: list[Any]) -> None:
        self.processors = processors
        self.token_ids: list[list[int]] = []

    def __call__(self, req_id: int, logits: Any, token_ids: Any, stream: Any, client: Any) -> None:
        self.token_ids = token_ids


def hold_processors(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `_forward_step`."""
    batch = args[0] if args else kwargs["scheduled_requests"]
    held, refused = [], []
    for request in (*batch.context_requests, *batch.generation_requests):
        processors = getattr(request, "py_logits_post_processors", None)
        if not processors or isinstance(processors[0], _Placeholder):
            continue
        if error := _refusal(executor, request, processors):
            refused.append((request, error))
        elif engine.samples_in_forward(engine.speculation(executor)):
            continue  # Later would be too late as well.
        placeholder = _Placeholder(processors)
        request.py_logits_post_processors = [placeholder]
        held.append((request, placeholder))
    try:
        outputs = wrapped(*args, **kwargs)
    finally:
        for request, placeholder in held:
            request.py_logits_post_processors = placeholder.processors
    if not held or not isinstance(outputs, dict):
        return outputs
    outputs = Outputs.of(outputs)
    outputs.held |= {request.py_request_id: seen.token_ids for request, seen in held}
    for request, error in refused:
        outputs.fail(request, error)
    return outputs


def _refusal(executor: Any, request: Any, processors: list[Any]) -> Exception | None:
    overlap = not executor.disable_overlap_scheduler
    try:
        for processor in processors:
            if hasattr(processor, "check_mode"):
                processor.check_mode(engine.beams(request), engine.speculation(executor), overlap)
    except Exception as error:
        return error
    return None


def process_and_sample(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `_sample_async`."""
    batch = args[0] if args else kwargs["scheduled_batch"]
    outputs = args[1] if len(args) > 1 else kwargs["batch_outputs"]
    if not isinstance(outputs, Outputs):
        return wrapped(*args, **kwargs)
    if outputs.held and engine.samples_from(executor, outputs):
        _walk(batch, outputs)
    outputs.held = {}
    with _one_row_each(batch.context_requests if outputs.realigned else []):
        sample_state = wrapped(*args, **kwargs)
    while outputs.failures:
        engine.fail_alone(executor, *outputs.failures.popitem()[1])
    return sample_state


@contextmanager
def _one_row_each(requests: list[Any]) -> Iterator[None]:
    """The sampler expects a whole chunk of rows for a request that wants context logits."""
    askers = [request for request in requests if request.py_return_context_logits]
    for request in askers:
        request.py_return_context_logits = False
    try:
        yield
    finally:
        for request in askers:
            request.py_return_context_logits = True


def _walk(batch: Any, outputs: Outputs) -> None:
    import torch

    try:
        layout = engine.layout_of(batch, outputs)
    except ValueError as error:
        for request in (*batch.context_requests, *batch.generation_requests):
            if request.py_request_id in outputs.held:
                outputs.fail(request, error)
        return
    due = [
        (request, rows[-1:], False)
        for request, rows in zip(batch.context_requests, layout.context, strict=True)
        if request.py_request_id in outputs.held and request.is_last_context_chunk
    ] + [
        (request, rows, True)
        for request, rows in zip(batch.generation_requests, layout.generation, strict=True)
        if request.py_request_id in outputs.held
    ]
    for request, rows, generating in due:
        # The overlap loop runs one more step for a request that has just finished.
        if request.is_finished or request.py_request_id in outputs.failures:
            continue
        try:
            with torch.inference_mode():
                _call(request, outputs, outputs["logits"][rows.start : rows.stop], generating)
        except Exception as error:
            outputs.fail(request, error)


def _call(request: Any, outputs: Outputs, logits: Any, generating: bool) -> None:
    beams = engine.beams(request) if generating else 1
    token_ids = TokenIds(map(request.get_tokens, range(beams)))
    # A beam's slot does not follow its hypothesis. Later releases' own walk does, one step behind.
    if len(hypotheses := outputs.held[request.py_request_id]) > 1:
        pairs = zip(hypotheses, token_ids, strict=False)
        token_ids = TokenIds(known + slot[len(known) :] for known, slot in pairs)
    state = engine.state(request)
    drafts = engine.drafts(request) if generating else []
    token_ids.step = Step(state["prompt_length"], drafts, logits, state)
    rows = logits[: len(token_ids)].unsqueeze(1)
    for processor in request.py_logits_post_processors:
        processor(request.py_request_id, rows, token_ids, None, None)
