"""Confirm TensorRT-LLM's processor faults, and their repair, on your own GPU.

    python examples/trtllm_confirm.py [MODEL]                          # every line says "right"
    SAMPLERKIT_PATCHES=none python examples/trtllm_confirm.py [MODEL]  # the engine as it is

The processors here are ordinary ones, not samplerkit's. The exit status is 1 if a line is wrong.
"""

import sys

from tensorrt_llm import LLM, SamplingParams
from tensorrt_llm.llmapi import KvCacheConfig

import samplerkit_patches.auto  # noqa: F401

PROMPTS = ["1, 2, 3, 4,", "A B C A B C A B C", "The cat sat. The cat sat."]


class Force:
    def __init__(self, token):
        self.token = token

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        logits.fill_(float("-inf"))[..., self.token] = 0


class Count:
    """Forces the id after the newest one, so a history that lags shows in the output."""

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        logits.fill_(float("-inf"))[..., token_ids[0][-1] + 1] = 0


def greedy(length, **fields):
    return SamplingParams(max_tokens=length, ignore_eos=True, **fields)


def tokens(request):
    return list(request.result().outputs[0].token_ids)


def cases(llm):
    """Yield each case's name, what the engine gave and what is right."""
    z = llm.tokenizer.encode("Z", add_special_tokens=False)[0]
    forced = greedy(3, logits_processor=Force(z), return_context_logits=True)
    yield "context logits, alone", tokens(llm.generate_async("Say a letter:", forced)), [z] * 3

    # The first request must be generating when the others arrive.
    lengths = [8, 3, 3]
    alone = [
        tokens(llm.generate_async(p, greedy(n))) for p, n in zip(PROMPTS, lengths, strict=True)
    ]
    running = llm.generate_async(PROMPTS[0], greedy(lengths[0]), streaming=True)
    next(running)
    asker = llm.generate_async("Say a letter:", forced)
    others = [llm.generate_async(prompt, greedy(3)) for prompt in PROMPTS[1:]]
    yield "context logits, in company", [*map(tokens, [asker, running, *others])], [[z] * 3, *alone]

    counted = llm.generate_async([100, 101], greedy(4, logits_processor=Count()))
    yield "the newest token under overlap", tokens(counted), [102, 103, 104, 105]


def main(model="HuggingFaceTB/SmolLM2-135M-Instruct"):
    wrong = 0
    # A reused prefix would leave the prompt too few rows to go astray in.
    with LLM(model=model, kv_cache_config=KvCacheConfig(enable_block_reuse=False)) as llm:
        for name, got, right in cases(llm):
            print(f"{name}: right" if got == right else f"{name}: WRONG, {got} for {right}")
            wrong += got != right
    return 1 if wrong else 0


# The engine's workers import this file too.
if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
