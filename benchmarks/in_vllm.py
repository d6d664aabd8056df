"""The plugin's host time per step in a real vLLM, on the GPU's path with the kernels left out.

Within one engine step, the plugin's `apply` is called many times with that step's arguments.
"""

import statistics
from unittest.mock import patch

from benchmarks import workloads

# isort: split
from triton.runtime.interpreter import InterpretedFunction
from vllm import SamplingParams

from benchmarks.against_llama_cpp import timed
from tests.support import vllm_engine
from tests.vllm import offline

POPULAR = workloads.POPULAR | {"dry_multiplier": 0.8, "temperature_last": True}


def measure(llm, requests, users):
    """Seconds for the step that admits the requests, and for a later one."""
    processor, times = offline.processors(llm)[0], []
    apply = processor.apply

    def repeated(logits, context):
        assert len(logits) == requests
        with patch.object(InterpretedFunction, "run", lambda *_, **__: None):
            times.extend(timed(apply, logits, context) for _ in range(500))
        return logits

    # Without a penalty or the like, the engine would not call the plugin at all.
    params = [
        SamplingParams(max_tokens=1, logit_bias={0: 1}, extra_args=POPULAR if at < users else None)
        for at in range(requests)
    ]
    with patch.object(processor, "apply", repeated):
        llm.generate([{"prompt_token_ids": [100]}] * requests, params, use_tqdm=False)
    return times[0], statistics.median(times[1:])


def main():
    options = {"max_num_seqs": 256, "block_size": 32, "kv_cache_memory_bytes": 512 << 20}
    with vllm_engine.offline(**options) as llm, offline.on_triton_kernels(llm):
        cases = [(1, 0), (1, 1), (256, 0), (256, 32), (256, 256)]
        results = [(*case, *measure(llm, *case)) for case in cases]
    print("| Requests | Using the plugin | µs a step | µs in a step that admits them |")
    print("|--:|--:|--:|--:|")
    for requests, users, first, later in results:
        print(f"| {requests} | {users} | {later * 1e6:.1f} | {first * 1e6:.0f} |")


if __name__ == "__main__":
    main()
