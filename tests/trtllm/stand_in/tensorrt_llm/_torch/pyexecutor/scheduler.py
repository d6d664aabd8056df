"""The batches that pyexecutor/py_executor.py gets at fef56e83. The policy is the tests' own."""

from dataclasses import dataclass, field

from tensorrt_llm._torch.pyexecutor.llm_request import LlmRequestState


@dataclass
class ScheduledRequests:
    context_requests: list = field(default_factory=list)
    generation_requests: list = field(default_factory=list)
    paused_requests: list = field(default_factory=list)

    def all_requests(self):
        return self.context_requests + self.generation_requests


@dataclass
class Scheduler:
    chunk_size: int = 10**6
    pauses: frozenset = frozenset()  # Pairs of an iteration and a request id.
    iteration: int = 0

    def schedule(self, requests):
        batch = ScheduledRequests()
        for request in requests:
            one_beam = request.sampling_config.beam_width == 1
            if one_beam and (self.iteration, request.py_request_id) in self.pauses:
                batch.paused_requests.append(request)
            elif request.state == LlmRequestState.CONTEXT_INIT:
                unread = request.prompt_len - request.context_current_position
                request.chunk = min(self.chunk_size, unread)
                batch.context_requests.append(request)
            else:
                batch.generation_requests.append(request)
        self.iteration += 1
        return batch
