import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

from tensorrt_llm import models


class RequestError(RuntimeError):
    pass


@dataclass
class KvCacheConfig:
    enable_block_reuse: bool = True


@dataclass
class SpeculativeConfig:
    propose: Callable = lambda ids: []
    one_model: bool = False
    eagle_choices: list | None = None

    @property
    def spec_dec_mode(self):
        return SimpleNamespace(use_one_engine=lambda: self.one_model)


class TransformersTokenizer:
    """The engine's own wrapper, which passes on only a few methods."""

    def __init__(self, tokenizer):
        self.tokenizer, self.eos_token_id = tokenizer, tokenizer.eos_token_id
        self.encode, self.decode = tokenizer.encode, tokenizer.decode


class RequestOutput:
    def __init__(self, llm, request):
        self.llm, self.request = llm, request

    def __next__(self):
        known = len(self.request.slots[0])
        return self._wait(lambda: self.request.is_finished or len(self.request.slots[0]) > known)

    def result(self):
        return self._wait(lambda: self.request.is_finished)

    def _wait(self, until):
        executor, request, tokenizer = self.llm.executor, self.request, self.llm.tokenizer
        plain = executor.disable_overlap_scheduler
        (executor._executor_loop if plain else executor._executor_loop_overlap)(until)
        if request.error:
            raise RequestError(request.error)
        self.context_logits = request.py_result.context_logits
        self.outputs = [
            SimpleNamespace(
                token_ids=(ids := slot[request.py_orig_prompt_len :]),
                text=tokenizer and tokenizer.decode(ids),
                finish_reason=request.finish_reason and request.finish_reason.name.lower(),
            )
            for slot in request.slots
        ]
        return self


class LLM:
    """The executor runs in the caller's thread, for as long as a result is awaited."""

    def __init__(
        self,
        model,
        *,
        disable_overlap_scheduler=False,
        speculative_config=None,
        kv_cache_config=None,
        # The rest are the stand-in's own.
        era="1.2",
        padding=(),
        pickles=False,
        **scheduling,
    ):
        # As in the engine, a program that only talks to workers never imports the executor.
        from tensorrt_llm._torch.pyexecutor.model_engine import PyTorchModelEngine
        from tensorrt_llm._torch.pyexecutor.py_executor import PyExecutor
        from tensorrt_llm._torch.pyexecutor.scheduler import Scheduler

        model, tokenizer = models.load(model)
        engine = PyTorchModelEngine(model, era, speculative_config, padding)
        self.executor = PyExecutor(engine, Scheduler(**scheduling), disable_overlap_scheduler)
        self.tokenizer = tokenizer and TransformersTokenizer(tokenizer)
        self.args = SimpleNamespace(speculative_config=speculative_config)
        self._generation_config = None
        self._pickles, self._requests = pickles, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.executor = None

    def generate_async(self, inputs, sampling_params, streaming=False):
        from tensorrt_llm._torch.pyexecutor.llm_request import LlmRequest

        prompt = self.tokenizer.encode(inputs) if isinstance(inputs, str) else inputs
        params = pickle.loads(pickle.dumps(sampling_params)) if self._pickles else sampling_params
        if params.end_id is None and self.tokenizer:
            params = replace(params, end_id=self.tokenizer.eos_token_id)
        self._requests += 1
        request = LlmRequest(self._requests, prompt, params)
        self.executor.active_requests.append(request)
        return RequestOutput(self, request)

    def generate(self, inputs, sampling_params):
        return self.generate_async(inputs, sampling_params).result()
