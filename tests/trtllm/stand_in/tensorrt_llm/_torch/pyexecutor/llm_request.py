"""The requests and responses that pyexecutor/py_executor.py uses at fef56e83."""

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


class LlmRequest:
    def __init__(self, request_id, prompt, params):
        beams = params.best_of if params.use_beam_search else 1
        processors = params.logits_processor
        if processors is not None and not isinstance(processors, list):
            processors = [processors]
        self.params = params
        self.py_request_id = request_id
        self.py_logits_post_processors = processors
        self.py_return_context_logits = params.return_context_logits
        self.py_orig_prompt_len = self.prompt_len = len(prompt)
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
        result = SimpleNamespace(
            output_token_ids=[slot[self.py_orig_prompt_len :] for slot in self.slots],
            context_logits=self.py_result.context_logits,
            finish_reason=self.finish_reason,
            is_final=self.is_finished,
        )
        return LlmResponse(self.py_request_id, result=result)

    def pause(self):
        """The cache is dropped, and all the tokens so far become the prompt."""
        self.state, self.prompt_len = LlmRequestState.CONTEXT_INIT, len(self.slots[0])
        self.context_current_position, self.py_draft_tokens = 0, []
