"""Prompts and checks that suit vLLM and its forks alike. This imports no engine."""

import contextlib
from unittest.mock import patch

import torch

from samplerkit import Chain, apply
from samplerkit_vllm import runner_v2
from tests.conformance import Request
from tests.core.paths import on_kernels
from tests.support import reference, vllm_engine

# With these options `long_prompts` are cut into chunks, and four of them run out of cache.
TIGHT = {
    "max_num_batched_tokens": 48,
    "block_size": 32,
    "num_gpu_blocks_override": 9,
    "enable_prefix_caching": False,
    "enable_prompt_embeds": True,
    "logprobs_mode": "processed_logprobs",
    "max_logprobs": 64,
}


def prompt_of(request):
    if not request.embedded:
        return {"prompt_token_ids": request.prompt}
    embed = reference.load_model().get_input_embeddings()
    prompt = {"prompt_embeds": embed(torch.tensor(request.prompt)).detach()}
    if len(request.embedded) < len(request.prompt):
        prompt["prompt_token_ids"] = request.prompt_with(lambda _: 0)
        prompt["prompt_is_token_ids"] = [t >= 0 for t in request.prompt_with(lambda _: -1)]
    return prompt


@contextlib.contextmanager
def expecting_preemption(llm):
    scheduler = vllm_engine.engine_core(llm).scheduler
    with patch.object(scheduler, "_preempt_request", wraps=scheduler._preempt_request) as preempt:
        yield
    assert any(call.args[0].num_output_tokens > 1 for call in preempt.call_args_list)


@contextlib.contextmanager
def on_triton_kernels(runner, config, owner, attribute, **options):
    """Have a CPU engine take the GPU's path, with the kernels in Triton's interpreter.

    The plugin's slots are at this `attribute` of `owner`.
    """
    with (
        patch.object(runner_v2, "uses_kernels", lambda _: True),
        on_kernels(),
        patch.object(owner, attribute, runner_v2.make_slots(config, runner.req_states, **options)),
    ):
        yield


def long_prompts(tokenizer, count):
    """Longer than a chunk, and about to need a third block, of which there are too few."""
    texts = [" red green blue", " one two three four", " cat dog", " up down left", " a b c d e"]
    return [tokenizer.encode(text * 30)[: 56 + at] for at, text in enumerate(texts[:count])]


def stateful_requests(tokenizer):
    flat = {"temperature": 2, "top_k": 40}
    mirostat = flat | {"mirostat_mode": 2, "mirostat_tau": 2.5, "mirostat_eta": 0.5}
    adaptive = flat | {"adaptive_target": 0.1, "adaptive_decay": 0.5}
    chains = [each | {"seed": seed} for seed, each in enumerate([adaptive, mirostat] * 2)]
    return [*map(Request, long_prompts(tokenizer, 4), chains, [12] * 4)]


def assert_logprobs_are_the_cores(output, request, tokenizer, seed_offset=0, banned=()):
    """`banned` has the place and the token of each rewind."""
    tokens, settings = list(output.token_ids), request.settings
    chain = Chain(
        settings | {"seed": settings["seed"] + seed_offset}, tokenizer, len(request.prompt)
    )
    rows = reference.logits_along(reference.load_model(), request.prompt, tokens)
    for at, token in banned:
        rows[at][token] = -torch.inf
    for at, (row, reported) in enumerate(zip(rows, output.logprobs, strict=True)):
        logits = apply(torch.tensor([row]), [request.prompt + tokens[:at]], [chain])
        expected = logits[0].log_softmax(0)[list(reported)].exp()
        actual = torch.tensor([entry.logprob for entry in reported.values()]).exp()
        torch.testing.assert_close(actual, expected, rtol=5e-3, atol=1e-5)
