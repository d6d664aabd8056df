"""Only the names that users call. The engine's behaviour is in the modules that this uses."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

from tensorrt_llm import models
from tensorrt_llm.executor import GenerationExecutorProxy, GenerationExecutorWorker, RemoteWorker
from tensorrt_llm.llmapi import mpi_session
from tensorrt_llm.llmapi.llm_args import MIXED_FLAGS
from tensorrt_llm.llmapi.thinking_budget import with_thinking_budget
from tensorrt_llm.llmapi.tokenizer import TransformersTokenizer


class RequestError(RuntimeError):
    pass


class RequestOutput:
    def __init__(self, llm):
        self.llm, self.length, self.finished, self.error = llm, 0, False, None
        self._sequences = {}

    def __next__(self):
        known = self.length
        return self._wait(lambda: self.finished or self.length > known)

    def result(self):
        return self._wait(lambda: self.finished)

    def _wait(self, until):
        while not until():
            self.llm.proxy.dispatch_result_task()
        if self.error:
            raise RequestError(self.error)
        tokenizer = self.llm.tokenizer
        self.context_logits = self._sequences[0].context_logits
        self.outputs = [
            SimpleNamespace(
                token_ids=ids,
                text=tokenizer and tokenizer.decode(ids),
                finish_reason=result.finish_reason and result.finish_reason.name.lower(),
            )
            for _, result in sorted(self._sequences.items())
            for ids in result.output_token_ids
        ]
        return self

    def handle_response(self, response):
        if response.error_msg is not None:
            self.error, self.finished = response.error_msg, True
            return
        result = self._sequences[response.result.sequence_index] = response.result
        self.finished, self.length = result.is_final, len(result.output_token_ids[0])


class LLM:
    """The executors run only while a result is awaited."""

    def __init__(
        self,
        model,
        *,
        disable_overlap_scheduler=False,
        speculative_config=None,
        kv_cache_config=None,
        tensor_parallel_size=1,
        pipeline_parallel_size=1,
        enable_attention_dp=False,
        enable_mixed_sampler=False,
        num_postprocess_workers=0,
        # The rest are the stand-in's own.
        era="1.2",
        padding=(),
        pickles=False,
        **scheduling,
    ):
        self.args = SimpleNamespace(
            disable_overlap_scheduler=disable_overlap_scheduler,
            speculative_config=speculative_config,
            tensor_parallel_size=tensor_parallel_size,
            pipeline_parallel_size=pipeline_parallel_size,
            enable_attention_dp=enable_attention_dp,
            num_postprocess_workers=num_postprocess_workers,
        )
        if era in MIXED_FLAGS:
            setattr(self.args, MIXED_FLAGS[era], enable_mixed_sampler)
        arguments = (model, self.args, era, padding, scheduling)
        if mpi_session.ENABLE_MULTI_DEVICE:
            self.ranks = RemoteWorker(mpi_session.MpiPoolSession(1), *arguments)
            self.executor = None
        else:
            self.ranks = GenerationExecutorWorker(*arguments)
            self.executor = self.ranks.executors[0]
        self.proxy = GenerationExecutorProxy(self.ranks)
        tokenizer = models.load(model)[1]
        self.tokenizer = tokenizer and TransformersTokenizer(tokenizer)
        self._generation_config = None
        self._pickles, self._requests = pickles, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shutdown()

    def shutdown(self):
        if isinstance(self.ranks, RemoteWorker):
            self.ranks.session.shutdown()

    def generate_async(self, inputs, sampling_params, streaming=False):
        prompt = self.tokenizer.encode(inputs) if isinstance(inputs, str) else inputs
        params = pickle.loads(pickle.dumps(sampling_params)) if self._pickles else sampling_params
        if params.end_id is None and self.tokenizer:
            params = replace(params, end_id=self.tokenizer.eos_token_id)
        if params.thinking_token_budget is not None:
            params = replace(params, logits_processor=with_thinking_budget(params.logits_processor))
        self._requests += 1
        output = RequestOutput(self)
        self.proxy.submit(self._requests, prompt, params, output)
        if self.executor and not self.args.enable_attention_dp:
            output.request = self.executor.active_requests[-1]  # For tests to look into.
        return output

    def generate(self, inputs, sampling_params):
        return self.generate_async(inputs, sampling_params).result()
