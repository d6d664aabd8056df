"""Requests to an offline engine, in the terms of the conformance suite."""

from functools import partial

from vllm import SamplingParams

from tests.support.vllm_engine import model_runner
from tests.vllm import scenes, sending

ENGINE_FIELDS = {"temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed"}


def params_of(request, **more):
    own = {name: value for name, value in request.settings.items() if name in ENGINE_FIELDS}
    # At temperature 0, SamplingParams itself discards the cuts.
    if own.get("temperature") == 0:
        own = {name: own[name] for name in own.keys() - {"top_k", "top_p", "min_p"}}
    extra_args = {name: value for name, value in request.settings.items() if name not in own}
    return SamplingParams(**own, **more, **sending.limits_of(request), extra_args=extra_args)


outputs = partial(sending.outputs, params_of)
generate = partial(sending.generate, params_of)
adapter_of = partial(sending.adapter_of, params_of)


def processors(llm):
    loaded = model_runner(llm).sampler.logits_processors
    return [each for each in loaded if type(each).__module__.startswith("samplerkit")]


def on_triton_kernels(llm, **options):
    runner = model_runner(llm)
    return scenes.on_triton_kernels(
        runner, runner.vllm_config, processors(llm)[0], "_slots", **options
    )
