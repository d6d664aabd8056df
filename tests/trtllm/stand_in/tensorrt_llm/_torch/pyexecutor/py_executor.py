from types import SimpleNamespace

from tensorrt_llm._torch.pyexecutor.llm_request import LlmRequestState
from tensorrt_llm._torch.pyexecutor.sampler import GuidedDecoder, TorchSampler


class PyExecutor:
    def __init__(self, model_engine, scheduler, disable_overlap_scheduler):
        self.model_engine, self.scheduler = model_engine, scheduler
        self.disable_overlap_scheduler = disable_overlap_scheduler
        self.sampler, self.guided_decoder = TorchSampler(model_engine.era), GuidedDecoder()
        self.dist = SimpleNamespace(is_last_pp_rank=True)
        self.active_requests, self.previous_batch = [], None
        if model_engine.era == "1.0":
            handle_errors = self._handle_errors
            self._handle_errors = lambda error_msg=None: handle_errors(error_msg)

    def _executor_loop(self, until):
        while not until():
            batch = self.scheduler.schedule(self.active_requests)
            self._pause_requests(batch.paused_requests)
            if spec_config := self.model_engine.spec_config:
                for request in batch.generation_requests:
                    request.py_draft_tokens = spec_config.propose(request.get_tokens(0))
            if batch.all_requests() and (outputs := self._forward_step(batch)):
                self.guided_decoder.execute(batch, outputs["logits"])
                sample_state = self._sample_async(batch, outputs)
                self._update_request_states(batch)
                self._update_requests(sample_state)
            self._handle_responses()

    def _executor_loop_overlap(self, until):
        while not until():
            batch = self.scheduler.schedule(self.active_requests)
            previous, self.previous_batch = self.previous_batch, None
            outputs = None
            if batch.all_requests():
                outputs = self._forward_step(batch, previous and previous.tokens)
            self._update_requests(previous)
            self._pause_requests(batch.paused_requests)
            if outputs:
                self.guided_decoder.execute(batch, outputs["logits"])
                self.previous_batch = self._sample_async(batch, outputs)
                self._update_request_states(batch)
            self._handle_responses()

    def _forward_step(self, scheduled_requests, new_tensors_device=None):
        gather = any(r.py_return_context_logits for r in scheduled_requests.context_requests)
        try:
            return self.model_engine.forward(scheduled_requests, new_tensors_device or {}, gather)
        except Exception as error:
            self._handle_errors(str(error))

    def _sample_async(self, scheduled_batch, batch_outputs):
        try:
            return self.sampler.sample_async(scheduled_batch, batch_outputs)
        except Exception as error:
            self._handle_errors(str(error))

    def _update_request_states(self, batch):
        for request in batch.context_requests:
            if not request.is_finished:
                request.context_current_position += request.context_chunk_size
                if request.context_current_position == request.prompt_len:
                    request.state = LlmRequestState.GENERATION_IN_PROGRESS

    def _update_requests(self, sample_state):
        if sample_state is not None:
            self.sampler.update_requests(sample_state)

    def _pause_requests(self, requests):
        for request in requests:
            if not request.is_finished:
                request.pause()

    def _handle_errors(self, error_msg=None, *, requests=None):
        for request in self.active_requests if requests is None else requests:
            request.state, request.error = LlmRequestState.GENERATION_COMPLETE, error_msg
        self._handle_responses()

    def _handle_responses(self):
        self.active_requests = [r for r in self.active_requests if not r.is_finished]
