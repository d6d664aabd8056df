"""Requests to an offline vLLM or a fork. `params_of` makes that engine's `SamplingParams`."""

from functools import partial

from tests.conformance import Adapter
from tests.support import reference
from tests.vllm.scenes import prompt_of


def limits_of(request):
    allowed = request.allowed and list(request.allowed)
    return {"max_tokens": request.length, "ignore_eos": True, "allowed_token_ids": allowed}


def outputs(params_of, llm, requests, **more):
    params = [params_of(request, **more) for request in requests]
    return llm.generate([*map(prompt_of, requests)], params, use_tqdm=False)


def generate(params_of, llm, requests):
    return [list(result.outputs[0].token_ids) for result in outputs(params_of, llm, requests)]


def adapter_of(params_of, llm, tokenizer):
    return Adapter(partial(generate, params_of, llm), reference.load_model(), tokenizer)
