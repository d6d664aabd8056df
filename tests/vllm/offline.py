"""Requests to an offline engine, in the terms of the conformance suite."""

import contextlib
from functools import partial
from unittest.mock import patch

import numpy as np
from vllm import SamplingParams

from samplerkit.runtime.batched import launches
from samplerkit_vllm import runner_v2
from tests.conformance import Adapter
from tests.support import reference
from tests.support.vllm_engine import model_runner
from tests.vllm.scenes import prompt_of

ENGINE_FIELDS = {"temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed"}


def params_of(request, **more):
    own = {name: value for name, value in request.settings.items() if name in ENGINE_FIELDS}
    # At temperature 0, SamplingParams itself discards the cuts.
    if own.get("temperature") == 0:
        own = {name: own[name] for name in own.keys() - {"top_k", "top_p", "min_p"}}
    return SamplingParams(
        **own,
        extra_args={name: value for name, value in request.settings.items() if name not in own},
        max_tokens=request.length,
        ignore_eos=True,
        allowed_token_ids=request.allowed and list(request.allowed),
        **more,
    )


def outputs(llm, requests, **more):
    params = [params_of(request, **more) for request in requests]
    return llm.generate([*map(prompt_of, requests)], params, use_tqdm=False)


def generate(llm, requests):
    return [list(result.outputs[0].token_ids) for result in outputs(llm, requests)]


def adapter_of(llm, tokenizer):
    return Adapter(partial(generate, llm), reference.load_model(), tokenizer)


def processors(llm):
    loaded = model_runner(llm).sampler.logits_processors
    return [each for each in loaded if type(each).__module__.startswith("samplerkit")]


@contextlib.contextmanager
def on_triton_kernels(llm):
    """Have a CPU engine take the GPU's path, with the kernels in Triton's interpreter."""
    runner = model_runner(llm)
    with (
        patch.object(runner_v2, "uses_kernels", lambda _: True),
        patch.object(launches, "LOGITS_BLOCK", 1 << 16),
        np.errstate(all="ignore"),
    ):
        slots = runner_v2.make_slots(runner.vllm_config, runner.req_states)
        with patch.object(processors(llm)[0], "_slots", slots):
            yield
