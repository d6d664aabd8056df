"""The requests and responses that pyexecutor/py_executor.py uses at fef56e83.

Children follow a llm_request.py of about 1.2.
"""

import copy
from dataclasses import dataclass
from enum import Enum
from types import SimpleNamespace

import torch

from tensorrt_llm.bindings.executor import FinishReason

LlmRequestState = Enum(
    "LlmRequestState", ["CONTEXT_INIT", "GENERATION_IN_PROGRESS", "GENERATION_COMPLETE"]
)


class PyResult:
    def __init__(self, prompt_len):
        self.room, self.context_logits = prompt_len, None

    def append_context_logits(self, logits):
        earlier = [] if self.context_logits is None else [self.context_logits]
        self.context_logits = torch.cat([*earlier, logits])
        if len(self.context_logits) > self.room:
            raise ValueError("more context logits than the prompt has tokens")


@dataclass
class LlmResponse:
    request_id: int
    error_msg: str | None = None
    result: SimpleNamespace | None = None
    client_id: int | None = None

    def clear_context_logits(self):
        self.result.context_logits = None


class LlmRequest:
    def __init__(self, request_id, prompt, params):
        beams = params.best_of if params.use_beam_search else 1
        processors = params.logits_processor
        if processors is not None and not isinstance(processors, list):
            processors = [processors]
        self.params = params
        self.py_request_id = self.py_client_id = request_id
        self.py_logits_post_processors = processors
        self.py_return_context_logits = (
            params.return_context_logits or params.prompt_logprobs is not None
        )
        self.py_orig_prompt_len = self.prompt_len = len(prompt)
        self.py_max_new_tokens = params.max_tokens
        self.py_draft_tokens = []
        self.py_result = PyResult(len(prompt))
        # sampler.py at 0a299cbd: each value is None or a list of one.
        values = {name: getattr(params, name) for name in ("temperature", "top_k", "top_p")}
        lists = {name: None if value is None else [value] for name, value in values.items()}
        self.sampling_config = SimpleNamespace(beam_width=beams, **lists)
        self.state = LlmRequestState.CONTEXT_INIT
        self.context_current_position, self.chunk = 0, len(prompt)
        self.slots = [list(prompt) for _ in range(beams)]
        self.finish_reason = None
        self.is_child, self.child_requests, self._sequence_index = False, [], 0
        # The sequences that have sent their last response. A request and its children share it.
        self._sequence_done = [False]

    def create_child_request(self, child_id):
        """It has the same client, and its own copies of the processors."""
        child = LlmRequest(child_id, self.slots[0], copy.deepcopy(self.params))
        child.is_child, child.py_client_id = True, self.py_client_id
        child._sequence_index, child._sequence_done = len(self._sequence_done), self._sequence_done
        self._sequence_done.append(False)
        self.child_requests.append(child)

    def get_tokens(self, beam):
        return list(self.slots[beam])

    def add_new_token(self, token, beam):
        self.slots[beam].append(token)
        if token == self.params.end_id and not self.params.ignore_eos:
            self.finish_by_reason(FinishReason.END_ID)
        elif len(self.slots[-1]) - self.py_orig_prompt_len >= self.params.max_tokens:
            self.finish_by_reason(FinishReason.LENGTH)

    @property
    def context_chunk_size(self):
        if self.state != LlmRequestState.CONTEXT_INIT:
            raise RuntimeError("a chunk size exists only in the context phase")
        return self.chunk

    @property
    def is_last_context_chunk(self):
        return self.context_current_position + self.context_chunk_size == self.prompt_len

    @property
    def is_finished(self):
        return self.state == LlmRequestState.GENERATION_COMPLETE

    def finish_by_reason(self, reason):
        self.state, self.finish_reason = LlmRequestState.GENERATION_COMPLETE, reason

    def create_response(self):
        self._sequence_done[self._sequence_index] = self.is_finished
        result = SimpleNamespace(
            sequence_index=self._sequence_index,
            output_token_ids=[slot[self.py_orig_prompt_len :] for slot in self.slots],
            context_logits=self.py_result.context_logits,
            finish_reason=self.finish_reason,
            is_final=all(self._sequence_done),
        )
        return LlmResponse(self.py_request_id, result=result, client_id=self.py_client_id)

    def pause(self):
        """The cache is dropped, and all the tokens so far become the prompt."""
        self.state, self.prompt_len = LlmRequestState.CONTEXT_INIT, len(self.slots[0])
        self.context_current_position, self.py_draft_tokens = 0, []
