"""Tasks for a spawned worker. Nothing here imports samplerkit."""

import os


def count(processor=None):
    """Four tokens under overlap, and the names of the variables that the worker got."""
    from tensorrt_llm import LLM, SamplingParams

    from tests.trtllm.toys import count_up, echo, tokens

    params = SamplingParams(max_tokens=4, logits_processor=processor or count_up)
    return tokens(LLM(echo).generate([10], params)), [n for n in os.environ if "SAMPLERKIT" in n]
