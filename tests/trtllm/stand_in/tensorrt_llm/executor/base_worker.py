"""What rank 0 does with its executor's responses. Follows 09367718.

The engine does this in one thread for all requests, so an exception here stops every one.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tensorrt_llm.executor import postproc_worker


class ErrorResponse(NamedTuple):
    """An error leaves the worker in this form, which has no `result`."""

    client_id: int
    error_msg: str


@dataclass
class GenerationResult:
    """result.py. Of the worker's record of a client's request, only what logprobs need."""

    _logprob_params: object

    def clear_logprob_params(self):
        self._logprob_params = None


class BaseWorker:
    def __init__(self, num_postprocess_workers):
        self.enable_postprocess_parallel = num_postprocess_workers > 0
        self._results = {}

    def _engine_response_callback(self, response):
        return response

    def send(self, responses):
        responses = [self._engine_response_callback(response) for response in responses]
        return [self._send(response) for response in responses]

    def _send(self, response):
        if response.error_msg is not None:
            response = ErrorResponse(response.client_id, response.error_msg)
        else:
            self._add_prompt_logprobs(response)
        if self.enable_postprocess_parallel:
            postproc_worker.handle_input(response)
        if isinstance(response, ErrorResponse) or response.result.is_final:
            self._results.pop(response.client_id, None)
        return response

    def _add_prompt_logprobs(self, response):
        """They end with that of the reply's first token. The engine sends no reply earlier."""
        params = getattr(self._results.get(response.client_id), "_logprob_params", None)
        if params is None or params.prompt_logprobs is None:
            return
        result = response.result
        if result.finish_reason is not None:
            assert result.context_logits is not None, "prompt logprobs need context logits"
            assert result.output_token_ids[0], "prompt logprobs need a first token"
        response.clear_context_logits()
