"""Each loop here runs one iteration, so that ranks can take turns."""

from tensorrt_llm._torch.pyexecutor.llm_request import LlmRequestState, LlmResponse
from tensorrt_llm._torch.pyexecutor.sampler import GuidedDecoder, SampleState


class PyExecutor:
    def __init__(
        self, model_engine, sampler, scheduler, dist, disable_overlap_scheduler, attention_dp
    ):
        self.model_engine, self.sampler, self.scheduler = model_engine, sampler, scheduler
        self.dist, self.enable_attention_dp = dist, attention_dp
        self.disable_overlap_scheduler = disable_overlap_scheduler
        self.guided_decoder = GuidedDecoder()
        self.active_requests, self.inflight_req_ids, self.previous_batch = [], set(), None
        self.responses, self._pending_transfer_responses = [], []
        self.is_late = model_engine.era in ("1.3", "fixed")
        if model_engine.era.startswith("1.0"):
            # 04ff217b: an error fails every request.
            handle_errors = self._handle_errors
            self._handle_errors = lambda error_msg=None: handle_errors(error_msg)

    def event_loop(self):
        if self.dist.pp_size > 1:
            self._executor_loop_pp()
        elif self.disable_overlap_scheduler:
            self._executor_loop()
        elif self.model_engine.era == "1.0rc":
            self._executor_loop_early_overlap()
        else:
            self._executor_loop_overlap()

    def _executor_loop(self):
        """fef56e83."""
        batch = self._schedule()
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

    def _executor_loop_overlap(self):
        """11790e7d: the previous step's tokens are appended between forward and sampling."""
        batch = self._schedule()
        previous, self.previous_batch = self.previous_batch, None
        outputs = None
        if batch.all_requests():
            outputs = self._forward_step(batch, previous and previous.tokens)
        if previous:
            self._update_requests(previous)
        self._pause_requests(batch.paused_requests)
        if outputs:
            self.guided_decoder.execute(batch, outputs["logits"])
            self.previous_batch = self._sample_async(batch, outputs)
            self._update_request_states(batch)
        self._handle_responses()

    def _executor_loop_early_overlap(self):
        """Before upstream's pull request 6000, those tokens were appended after sampling."""
        batch = self._schedule()
        previous, self.previous_batch = self.previous_batch, None
        if batch.all_requests():
            outputs = self._forward_step(batch, previous and previous.tokens)
            self.previous_batch = self._sample_async(batch, outputs)
            self._update_request_states(batch)
        self._update_requests(previous)
        self._handle_responses()

    def _executor_loop_pp(self):
        """11790e7d: only the last stage samples, and the others hear of it an iteration later."""
        batch = self._schedule()
        self._pause_requests(batch.paused_requests)
        previous, self.previous_batch = self.previous_batch, None
        sampling = [r for r in batch.context_requests if r.is_last_context_chunk]
        sampling += batch.generation_requests
        self.inflight_req_ids |= {request.py_request_id for request in sampling}
        if batch.all_requests():
            outputs = self._forward_step(batch)
            if not self.dist.is_last_pp_rank:
                self.previous_batch = SampleState(sampling)
            else:
                self.guided_decoder.execute(batch, outputs["logits"])
                if self.is_late:  # pp_multi_stream_sample. fef56e83 passes the dict itself.
                    outputs = {name: tensor.clone() for name, tensor in outputs.items()}
                self.previous_batch = self._sample_async(batch, outputs)
                assert self.previous_batch is not None, "Sampling failed"
            self._update_request_states(batch)
        if previous:
            self._ring_broadcast_sample_state(previous)
            self._update_requests(previous)
            self.inflight_req_ids -= {request.py_request_id for request in previous.requests}
        self._handle_responses()

    def _ring_broadcast_sample_state(self, state):
        """11790e7d: the host's tensors and the requests' results are pickled to every stage."""
        dist = self.dist
        stages = range(dist.tp_rank, dist.world_size, dist.tp_size)
        if dist.is_last_pp_rank:
            for rank in stages[:-1]:
                dist.isend_object((state.host, [r.py_result for r in state.requests]), rank)
        else:
            state.host, results = dist.recv_object(stages[-1])
            for request, result in zip(state.requests, results, strict=False):
                request.py_result = result

    def _schedule(self):
        """fef56e83: each rank schedules its own copy of the requests."""
        idle = [r for r in self.active_requests if r.py_request_id not in self.inflight_req_ids]
        return self.scheduler.schedule(idle)

    def _forward_step(self, scheduled_requests, new_tensors_device=None):
        """04ff217b."""
        if not self.dist.is_last_pp_rank:
            return self.model_engine.forward_hidden_states()
        gather = any(r.py_return_context_logits for r in scheduled_requests.context_requests)
        try:
            return self.model_engine.forward(scheduled_requests, new_tensors_device or {}, gather)
        except Exception as error:
            self._handle_errors(str(error))

    def _sample_async(self, scheduled_batch, batch_outputs):
        """04ff217b."""
        try:
            return self.sampler.sample_async(scheduled_batch, batch_outputs)
        except Exception as error:
            self._handle_errors(str(error))

    def _update_request_states(self, scheduled_requests):
        """11790e7d, `_update_request_states_tp`."""
        for request in scheduled_requests.context_requests:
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
        """fef56e83. Under attention data parallelism, 11790e7d saves the responses for later."""
        failed = self.active_requests if requests is None else requests
        self.active_requests = [r for r in self.active_requests if r not in failed]
        for request in failed:
            request.state = LlmRequestState.GENERATION_COMPLETE
        responses = [
            (r.py_request_id, LlmResponse(r.py_request_id, error_msg, client_id=r.py_client_id))
            for r in failed
        ]
        if self.enable_attention_dp and self.is_late:
            self._pending_transfer_responses += responses
        else:
            self._respond(responses)

    def _handle_responses(self):
        """fef56e83."""
        responses, self._pending_transfer_responses = self._pending_transfer_responses, []
        responses += [(r.py_request_id, r.create_response()) for r in self.active_requests]
        self.active_requests = [r for r in self.active_requests if not r.is_finished]
        self._respond(responses)

    def _respond(self, pairs):
        """Responses are a dict at 04ff217b, and a list of pairs at fef56e83."""
        is_early = self.model_engine.era.startswith("1.0")
        self._enqueue_responses(dict(pairs) if is_early else pairs)

    def _enqueue_responses(self, responses):
        """fef56e83: only the first stage answers, and all of its ranks must come here together."""
        if 0 not in self.dist.tp_group:
            return
        gathered = [list(dict(responses).values())]
        if self.enable_attention_dp:
            gathered = self.dist.tp_gather(gathered[0])
        if self.dist.rank == 0:
            self.responses += [response for each in gathered for response in each]
